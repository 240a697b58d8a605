//! Carries out a pass's moves, batching those that EC2 takes in bulk.

use std::cell::RefCell;
use std::collections::HashMap;

use futures::future::join;
use jiff::Timestamp;

use super::release::{Record, Release};
use super::stop::Stop;
use super::{Act, Roster};
use crate::aws::Resource;
use crate::engine::{Class, Failures, Fault, Task, concurrently, each};
use crate::k8s::{Deletion, Kube, SEVERAL_BUDGETS};
use crate::plan::DrainPolicy;
use crate::target::{Target, UNCONFIRMED};

pub async fn carry_out(
    tasks: Vec<Task<Act>>,
    target: &Target,
    policy: &DrainPolicy,
    roster: &RefCell<Roster>,
) -> Failures {
    let (terminations, others): (Vec<_>, Vec<_>) =
        tasks.into_iter().partition(|it| matches!(it.work, Act::Terminate(_)));
    let in_kubernetes = async {
        let Some(api) = target.api() else { return Failures::new() };
        let attached = attached_volumes(&others, target).await;
        let writer = Writer { kube: &api.kube, policy, roster, attached, now: Timestamp::now() };
        let others =
            others.into_iter().map(|Task { id, work }| Task { work: (id.clone(), work), id });
        each(others.collect(), async |(id, act)| writer.write(&id, act).await).await
    };
    let (mut failures, more) = join(terminate(&terminations, target), in_kubernetes).await;
    failures.extend(more);
    failures
}

async fn terminate(tasks: &[Task<Act>], target: &Target) -> Failures {
    let mut instances: Vec<_> = (tasks.iter())
        .filter_map(|task| {
            if let Act::Terminate(instance) = &task.work { Some(instance.as_ref()) } else { None }
        })
        .collect();
    if instances.is_empty() {
        return Failures::new();
    }
    match target.prepare_to_lose(&instances).await {
        Ok(doubtful) => {
            instances.retain(|instance| !doubtful.contains(&instance.id));
            let unconfirmed = doubtful.into_iter().map(|id| (id, Fault::transient(UNCONFIRMED)));
            target.aws.terminate(&instances).await.into_iter().chain(unconfirmed).collect()
        }
        Err(fault) => tasks.iter().map(|task| (task.id.clone(), fault.clone())).collect(),
    }
}

/// By instance id, a volume that EC2 still has attached to it.
type Attached = Result<HashMap<String, String>, Fault>;

async fn attached_volumes(tasks: &[Task<Act>], target: &Target) -> Attached {
    let has_attachments =
        |task: &&Task<Act>| matches!(&task.work, Act::Release(it) if !it.attachments.is_empty());
    let instances: Vec<_> =
        tasks.iter().filter(has_attachments).map(|task| task.id.clone()).collect();
    let volumes = target.aws.volumes_attached_to(&instances).await?;
    let hosts =
        |volume: &Resource| volume.as_volume().map(|it| it.attached_to.clone()).unwrap_or_default();
    Ok(volumes
        .iter()
        .flat_map(|volume| hosts(volume).into_iter().map(|host| (host, volume.id.clone())))
        .collect())
}

struct Writer<'a> {
    kube: &'a Kube,
    policy: &'a DrainPolicy,
    roster: &'a RefCell<Roster>,
    attached: Attached,
    /// For the clocks that marks start.
    now: Timestamp,
}

impl Writer<'_> {
    async fn write(&self, machine: &str, act: Act) -> Result<(), Fault> {
        match act {
            Act::Mark(node, mark) => {
                let patch = node.mark_patch(&node.starting_clocks_at(self.now, mark));
                self.kube.update_node(&node, patch).await
            }
            Act::Unmark(node) => self.kube.update_node(&node, node.unmark_patch()).await,
            Act::Stop(stops) => {
                Fault::gravest(concurrently(stops.iter().map(|stop| self.stop(stop))).await)
            }
            Act::Release(release) => self.release(machine, &release).await,
            Act::Terminate(_) => Err(Fault::permanent("terminations go to EC2 in a batch")),
        }
    }

    async fn stop(&self, stop: &Stop) -> Result<(), Fault> {
        let pod = stop.pod.reference();
        let grace_seconds = stop.grace.map(|grace| grace.as_secs().try_into().unwrap_or(u32::MAX));
        let how = Deletion { grace_seconds, ..Deletion::default() };
        let sent = if stop.evict {
            self.kube.evict(&pod, how).await
        } else {
            self.kube.delete(&pod, how).await.map(drop)
        };
        match Fault::unless_gone(sent) {
            Ok(_) => {
                self.roster.borrow_mut().note_asked(&stop.pod, Timestamp::now());
                Ok(())
            }
            Err(fault)
                if fault.message.contains(SEVERAL_BUDGETS) && self.policy.force_after.is_some() =>
            {
                Err(fault.with_class(Class::Waiting))
            }
            Err(fault) => Err(fault),
        }
    }

    async fn release(&self, machine: &str, release: &Release) -> Result<(), Fault> {
        // No kubelet is left to confirm these.
        let at_once = Deletion { grace_seconds: Some(0), ..Deletion::default() };
        let pods =
            release.pods.iter().map(async |pod| self.kube.delete(pod, at_once).await.map(drop));
        Fault::gravest(concurrently(pods).await)?;
        if !release.attachments.is_empty()
            && let Some(volume) = self.attached.as_ref().map_err(Fault::clone)?.get(machine)
        {
            return Err(Fault::waiting(format!("EC2 still has {volume} attached to it")));
        }
        for record in release.attachments.iter().chain(&release.records) {
            Fault::unless_gone(self.remove(record).await)?;
        }
        Ok(())
    }

    /// Deletes first: on an object that is not being deleted, a live controller would put its
    /// finalizer back.
    async fn remove(&self, record: &Record) -> Result<(), Fault> {
        let Record { object, finalizer, unchanged_since } = record;
        let unchanged_since = unchanged_since.as_deref();
        let left =
            self.kube.delete(object, Deletion { unchanged_since, ..Deletion::default() }).await?;
        self.kube.remove_finalizers(object, &left, &[(*finalizer).to_owned()]).await
    }
}
