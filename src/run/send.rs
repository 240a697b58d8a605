//! Sends one round of writes, behind the guards.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join;

use super::permit::Permit;
use super::retirement::Act;
use super::state::Run;
use super::write::{Group, Receipt, Write};
use crate::aws::{Instance, Owned};
use crate::cluster::Target;
use crate::engine::{Class, Fault, Task, each};
use crate::k8s::{Deletion, Ref};
use crate::leftovers::Order;
use crate::leftovers::interface::Unnamed;

pub(super) const UNCONFIRMED: &str = "a second read has not confirmed its tags";

impl Run {
    pub(super) async fn send(&self, tasks: Vec<Task<Write>>) -> Receipt {
        let is_move = |task: &Task<Write>, test: fn(&Act) -> bool| matches!(&task.work, Write::Retire(it) if test(&it.act));
        let ids = |test| {
            tasks
                .iter()
                .filter(|task| is_move(task, test))
                .map(|task| task.id.clone())
                .collect::<Vec<_>>()
        };
        let mut receipt = Receipt {
            terminating: ids(|act| matches!(act, Act::Terminate(_))),
            releasing: ids(|act| matches!(act, Act::Release(_))),
            has_marked: !ids(|act| matches!(act, Act::Mark(..))).is_empty(),
            has_run_program: tasks.iter().any(|task| matches!(task.work, Write::Run(_))),
            ..Receipt::default()
        };
        let losing: Vec<_> = tasks
            .iter()
            .flat_map(|task| instances_lost_by(&task.work))
            .map(|it| (&it.id, it))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect();
        let doubtful = match self.prepare(&tasks, &losing).await {
            Ok(doubtful) => doubtful,
            Err(fault) => {
                receipt.failures = tasks.into_iter().map(|task| (task.id, fault.clone())).collect();
                return receipt;
            }
        };

        let (mut moves, mut others) = (Vec::new(), Vec::new());
        for Task { id, work } in tasks {
            if let Some(it) = instances_lost_by(&work).iter().find(|it| doubtful.contains(&it.id)) {
                let whose = if it.id == id { String::new() } else { format!("member {}: ", it.id) };
                receipt.failures.push((id, Fault::transient(format!("{whose}{UNCONFIRMED}"))));
            } else if let Write::Retire(retirement) = work {
                moves.push(Task { id, work: retirement.act });
            } else {
                others.push(Task { id, work });
            }
        }
        let others = each(others, async |write| send_one(write, &self.target).await);
        let ((failed_moves, stopped), failed) = join(self.send_moves(moves), others).await;
        receipt.failures.extend(failed_moves.into_iter().chain(failed));
        Receipt { stopped, ..receipt }
    }

    /// Writes an Event, for a machine whose termination or release has been accepted.
    pub async fn announce(
        &self,
        machine: &str,
        record: Option<&Ref>,
        message: &str,
    ) -> Result<(), Fault> {
        self.target.kube()?.announce_retirement(Permit::GRANTED, machine, record, message).await
    }

    /// The proofs of `losing` may be half a minute old. It returns those that EC2 does not confirm.
    async fn prepare(
        &self,
        tasks: &[Task<Write>],
        losing: &[&Owned<Instance>],
    ) -> Result<BTreeSet<String>, Fault> {
        let Target { aws, scope, .. } = &self.target;
        let (allowed, doubtful, unnamed) = futures::join!(
            self.check_before(tasks, losing),
            doubtful_among(losing, &self.target),
            Unnamed::find(aws, losing)
        );
        let doubtful = allowed.and(doubtful)?;
        self.guards.begin_writing()?;
        let named = async { unnamed?.without(&doubtful).name(aws, Permit::GRANTED, scope).await };
        match named.await {
            // Not worth a stranded instance: for an hour yet, the instance itself is the proof.
            Err(fault) if fault.class == Class::Permanent => {
                tracing::warn!("{fault}; interfaces that leak can be swept only within the hour");
            }
            // An interface went meanwhile, and took the rest of its batch with it.
            Err(fault) if fault.class == Class::Gone => {
                return Err(fault.with_class(Class::Transient));
            }
            named => named?,
        }
        Ok(doubtful)
    }
}

fn instances_lost_by(write: &Write) -> &[Owned<Instance>] {
    match write {
        Write::DeleteGroup { members, .. } => members,
        Write::Retire(it) => match &it.act {
            Act::Terminate(instance) => std::slice::from_ref(instance),
            _ => &[],
        },
        _ => &[],
    }
}

async fn doubtful_among(
    instances: &[&Owned<Instance>],
    target: &Target,
) -> Result<BTreeSet<String>, Fault> {
    let mut doubtful: BTreeMap<_, _> =
        instances.iter().map(|it| (it.id.clone(), &it.tags)).collect();
    for it in target.aws.instances_by_id(&doubtful.keys().cloned().collect::<Vec<_>>()).await? {
        // A group's member is proven by more than its tags, so for one, any change counts.
        let is_unchanged = doubtful.get(&it.id).is_some_and(|tags| **tags == it.tags);
        if it.is_going() || is_unchanged || target.scope.own_instance(&it).is_ok() {
            doubtful.remove(&it.id);
        }
    }
    Ok(doubtful.into_keys().collect())
}

async fn send_one(write: Write, target: &Target) -> Result<(), Fault> {
    let (aws, permit) = (&target.aws, Permit::GRANTED);
    match write {
        Write::Delete(object) | Write::Dismantle(object) => {
            target.kube()?.delete(permit, &object, Deletion::default()).await.map(drop)
        }
        Write::Release(object, seen, names) => {
            target.kube()?.remove_finalizers(permit, &object, &seen, &names).await
        }
        Write::Patch(object, version, patch) => {
            target.kube()?.update(permit, &object, &version, patch).await
        }
        Write::SaveVolume(volume) => target.kube()?.save_volume(permit, &volume).await,
        Write::UnsaveVolume(volume) => target.kube()?.unsave_volume(permit, &volume).await,
        Write::RemoveWebhook(hook) => hook.remove(permit, target.kube()?).await,
        Write::DeleteResource(it, named_in) => {
            it.detail.delete(Order { aws, permit, it: &it, named_in: &named_in }).await
        }
        Write::DeleteGroup { group: Group::Scaling(it), .. } => {
            it.detail.delete(Order { aws, permit, it: &it, named_in: &[] }).await
        }
        Write::DeleteGroup { group: Group::Managed(cluster, child), .. } => {
            aws.delete_child(permit, &cluster, &child).await
        }
        Write::DeleteCapability(cluster, name) => {
            aws.delete_capability(permit, &cluster, &name).await
        }
        Write::DeleteCluster(cluster) => aws.delete_cluster(permit, &cluster).await,
        Write::Run(program) => program.run(target).await,
        Write::Retire(_) => Err(Fault::permanent("the moves of machines are sent together")),
    }
}
