//! Sends one round of writes, behind the guards.

use std::collections::BTreeMap;

use futures::future::join3;

use super::permit::Permit;
use super::retirement::Act;
use super::{Group, Receipt, Tag, Write};
use crate::aws::{Instance, Owned};
use crate::cluster::Target;
use crate::engine::{Class, Failures, Fault, Task, concurrently, each};
use crate::k8s::{DeleteOptions, Ref};
use crate::leftovers::interface::Unnamed;
use crate::leftovers::{Order, Tagging};
use crate::run::check::cascade::has_an_operator;
use crate::run::state::Run;

pub(super) const UNCONFIRMED: &str = "a second read has not confirmed its tags";

impl Run {
    pub(in crate::run) async fn send(&self, tasks: Vec<Task<Write>>) -> Receipt {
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
            removing_records: ids(|act| matches!(act, Act::RemoveRecords(_))),
            has_marked: !ids(|act| matches!(act, Act::Mark(..))).is_empty(),
            ids: tasks.iter().map(|task| task.id.clone()).collect(),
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

        let (mut moves, mut tags, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for Task { id, work } in tasks {
            let objection =
                instances_lost_by(&work).iter().find_map(|it| doubtful.get_key_value(&it.id));
            match (objection, work) {
                (Some((instance, fault)), _) => {
                    let whose = if *instance == id {
                        String::new()
                    } else {
                        format!("member {instance}: ")
                    };
                    receipt
                        .failures
                        .push((id, fault.clone().worded(|fault| format!("{whose}{fault}"))));
                }
                (None, Write::Retire(retirement)) => moves.push(Task { id, work: retirement.act }),
                (None, Write::Tag(tag)) => tags.push(Task { id, work: tag }),
                (None, work) => others.push(Task { id, work }),
            }
        }
        let others = each(others, async |write| self.send_one(write).await);
        let ((failed_moves, stopped), failed_tags, mut failed) =
            join3(self.send_moves(moves), self.send_tags(tags), others).await;
        failed.extend(failed_tags);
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

    /// The proofs of `losing` may be half a minute old. It returns, by id, why any of them must not end now.
    async fn prepare(
        &self,
        tasks: &[Task<Write>],
        losing: &[&Owned<Instance>],
    ) -> Result<BTreeMap<String, Fault>, Fault> {
        let Target { aws, scope, .. } = &self.target;
        let (allowed, doubtful, unnamed) = futures::join!(
            self.check_before(tasks, losing),
            self.objections_to(losing),
            Unnamed::find(aws, losing)
        );
        let doubtful = allowed.and(doubtful)?;
        self.guards.begin_writing()?;
        let named = async {
            unnamed?
                .without(&doubtful.keys().cloned().collect())
                .name(aws, Permit::GRANTED, scope)
                .await
        };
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

    async fn objections_to(
        &self,
        instances: &[&Owned<Instance>],
    ) -> Result<BTreeMap<String, Fault>, Fault> {
        let Target { aws, scope, .. } = &self.target;
        let proven: BTreeMap<_, _> = instances.iter().map(|it| (it.id.clone(), &it.tags)).collect();
        let mut objections: BTreeMap<_, _> =
            proven.keys().map(|id| (id.clone(), Fault::transient(UNCONFIRMED))).collect();
        let mut confirmed =
            aws.instances_by_id(&proven.keys().cloned().collect::<Vec<_>>()).await?;
        confirmed.retain(|it| {
            // A group's member is proven by more than its tags, so for one, any change counts.
            proven.get(&it.id).is_some_and(|tags| {
                **tags == it.tags || it.is_deleting() || scope.own_instance(it).is_ok()
            })
        });
        let reads = confirmed.iter().map(async |it| {
            if it.is_deleting() { Ok(None) } else { self.objection_to_ending(it).await }
        });
        for (it, objection) in confirmed.iter().zip(concurrently(reads).await) {
            match objection {
                Ok(None) => objections.remove(&it.id),
                Ok(Some(why)) => objections.insert(it.id.clone(), Fault::permanent(why)),
                Err(fault) => objections.insert(it.id.clone(), fault),
            };
        }
        Ok(objections)
    }

    /// EC2 takes many resources in one call.
    async fn send_tags(&self, tasks: Vec<Task<Tag>>) -> Failures {
        let (aws, permit, mut failures) = (&self.target.aws, Permit::GRANTED, Failures::new());
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for Task { id, work: Tag { on, key, value } } in &tasks {
            match on.detail.tag(Tagging { aws, permit, it: on, key, value }) {
                Some(call) => failures.extend(call.await.err().map(|fault| (id.clone(), fault))),
                None => batches.entry((key, value)).or_default().push((id, on.id.clone())),
            }
        }
        for ((key, value), batch) in batches {
            let (items, resources): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            if let Err(fault) = aws.create_tags(permit, &resources, key, value).await {
                failures.extend(items.into_iter().map(|id| (id.clone(), fault.clone())));
            }
        }
        failures
    }

    async fn send_one(&self, write: Write) -> Result<(), Fault> {
        // lastout has done no operator's work, so what the resource stood for may still be there.
        let forced = match &write {
            Write::RemoveFinalizers(object, ..) if has_an_operator(object) => {
                Some(object.to_string())
            }
            _ => None,
        };
        self.outside.borrow_mut().extend(forced);
        send_one(write, &self.target).await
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

async fn send_one(write: Write, target: &Target) -> Result<(), Fault> {
    let (aws, permit) = (&target.aws, Permit::GRANTED);
    match write {
        Write::Delete(object) | Write::DeleteProtected(object) => {
            target.kube()?.delete(permit, &object, DeleteOptions::default()).await.map(drop)
        }
        Write::RemoveFinalizers(object, seen, names) => {
            target.kube()?.remove_finalizers(permit, &object, &seen, &names).await
        }
        Write::Patch(object, version, patch) => {
            target.kube()?.update(permit, &object, &version, patch).await
        }
        Write::RetainVolume(volume) => target.kube()?.retain_volume(permit, &volume).await,
        Write::UnretainVolume(volume) => target.kube()?.unretain_volume(permit, &volume).await,
        Write::DisownFields(object, seen) => {
            target.kube()?.disown_fields(permit, &object, &seen).await
        }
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
        Write::Retire(_) | Write::Tag(_) => Err(Fault::permanent("such writes are sent together")),
    }
}
