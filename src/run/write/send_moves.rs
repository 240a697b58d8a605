//! Sends the moves that retire machines. Terminations go to EC2 in a batch, and the rest to
//! Kubernetes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join;
use jiff::Timestamp;
use serde_json::Value;

use super::permit::Permit;
use super::retirement::{Act, Record, StaleRecords, Stop};
use crate::cause::Cause;
use crate::cluster::Target;
use crate::engine::{Class, Failures, Fault, Task, concurrently, each};
use crate::k8s::{DeleteOptions, Kube, Node, Pod, kind};
use crate::leftovers::volume::{self, EbsVolume};
use crate::run::state::Run;

impl Run {
    /// Returns the moves that have failed, and the pods whose stop was accepted.
    pub(super) async fn send_moves(&self, tasks: Vec<Task<Act>>) -> (Failures, Vec<Arc<Pod>>) {
        let (terminations, others): (Vec<_>, Vec<_>) =
            tasks.into_iter().partition(|it| matches!(it.work, Act::Terminate(_)));
        let stopped = RefCell::default();
        let in_kubernetes = async {
            let Some(api) = self.target.api() else { return Failures::new() };
            let attached = attached_volumes(&others, &self.target).await;
            let now = self.target.clock.now().kubernetes;
            let writer = Writer { kube: &api.kube, stopped: &stopped, attached, now };
            let others =
                others.into_iter().map(|Task { id, work }| Task { work: (id.clone(), work), id });
            each(others.collect(), async |(id, act)| writer.write(&id, act).await).await
        };
        let (mut failures, more) = join(self.terminate(&terminations), in_kubernetes).await;
        failures.extend(more);
        (failures, stopped.into_inner())
    }

    async fn terminate(&self, tasks: &[Task<Act>]) -> Failures {
        let Target { aws, scope, clock, .. } = &self.target;
        let instances = tasks.iter().filter_map(|task| match &task.work {
            Act::Terminate(instance) => Some(instance.as_ref()),
            _ => None,
        });
        let instances: Vec<_> = instances.collect();
        if instances.is_empty() {
            return Failures::new();
        }
        let failures = aws.terminate(Permit::GRANTED, &instances).await;
        let states = &mut self.instances.lock().await.states;
        for instance in instances.iter().filter(|it| !failures.contains_key(&it.id)) {
            states.note_shutdown(&instance.id, scope, clock.now().steady);
        }
        let advised = |(id, fault): (String, Fault)| {
            let Cause::Protected(protection) = fault.cause else { return (id, fault) };
            let words = protection.words(&id, &scope.cluster.region);
            (id, fault.worded(|_| words))
        };
        failures.into_iter().map(advised).collect()
    }
}

/// A volume that EC2 still has attached to each instance, by instance id.
type Attached = Result<BTreeMap<String, String>, Fault>;

async fn attached_volumes(tasks: &[Task<Act>], target: &Target) -> Attached {
    let has_attachments = |task: &&Task<Act>| matches!(&task.work, Act::RemoveRecords(it) if !it.attachments.is_empty());
    let instances: Vec<_> =
        tasks.iter().filter(has_attachments).map(|task| task.id.clone()).collect();
    let mut attached = BTreeMap::new();
    for volume in volume::list_by(&target.aws, "attachment.instance-id", &instances).await? {
        let hosts = volume.detail::<EbsVolume>().into_iter().flat_map(|it| &it.attached_to);
        attached.extend(hosts.map(|host| (host.clone(), volume.id.clone())));
    }
    Ok(attached)
}

/// The sender of the moves that go to Kubernetes.
struct Writer<'a> {
    kube: &'a Kube,
    stopped: &'a RefCell<Vec<Arc<Pod>>>,
    attached: Attached,
    /// The API server's time, for the clocks that marks start.
    now: Timestamp,
}

impl Writer<'_> {
    async fn write(&self, machine: &str, act: Act) -> Result<(), Fault> {
        match act {
            Act::Mark(node, mark) => {
                self.update(&node, node.mark_patch(&node.starting_clocks_at(self.now, mark))).await
            }
            Act::Unmark(node) => self.update(&node, node.unmark_patch()).await,
            Act::Stop(stops) => {
                Fault::gravest(concurrently(stops.iter().map(|stop| self.stop(stop))).await)
            }
            Act::RemoveRecords(stale) => self.remove_records(machine, &stale).await,
            Act::Terminate(_) => Err(Fault::permanent("terminations go to EC2 in a batch")),
        }
    }

    async fn update(&self, Node { meta, .. }: &Node, patch: Value) -> Result<(), Fault> {
        self.kube.update(Permit::GRANTED, &kind::NODE.of(meta), &meta.resource_version, patch).await
    }

    async fn stop(&self, stop: &Stop) -> Result<(), Fault> {
        let pod = stop.pod.reference();
        let grace_seconds = stop.grace.map(|grace| grace.as_secs().try_into().unwrap_or(u32::MAX));
        let how = DeleteOptions { grace_seconds, ..DeleteOptions::default() };
        let sent = if stop.evict {
            self.kube.evict(Permit::GRANTED, &pod, how).await
        } else {
            self.kube.delete(Permit::GRANTED, &pod, how).await.map(drop)
        };
        match Fault::unless_gone(sent) {
            Ok(_) => {
                self.stopped.borrow_mut().push(Arc::clone(&stop.pod));
                Ok(())
            }
            Err(fault) if fault.cause == Cause::SeveralBudgets && stop.will_be_forced => {
                Err(fault.with_class(Class::Waiting))
            }
            Err(fault) => Err(fault),
        }
    }

    async fn remove_records(&self, machine: &str, stale: &StaleRecords) -> Result<(), Fault> {
        // No kubelet is left to confirm these.
        let at_once = DeleteOptions { grace_seconds: Some(0), ..DeleteOptions::default() };
        let pods = stale
            .pods
            .iter()
            .map(async |pod| self.kube.delete(Permit::GRANTED, pod, at_once).await.map(drop));
        Fault::gravest(concurrently(pods).await)?;
        if !stale.attachments.is_empty()
            && let Some(volume) = self.attached.as_ref().map_err(Fault::clone)?.get(machine)
        {
            return Err(Fault::waiting(format!("EC2 still has {volume} attached to it")));
        }
        for record in stale.attachments.iter().chain(&stale.records) {
            Fault::unless_gone(self.remove(record).await)?;
        }
        Ok(())
    }

    /// Deletes a record, and only then removes its finalizer. On an object that is not being
    /// deleted, a live controller would put the finalizer back.
    async fn remove(&self, record: &Record) -> Result<(), Fault> {
        let unchanged_since = record.unchanged_since.as_deref();
        let how = DeleteOptions { unchanged_since, ..DeleteOptions::default() };
        let left = self.kube.delete(Permit::GRANTED, &record.object, how).await?;
        let Some(finalizer) = record.finalizer else { return Ok(()) };
        let names = [finalizer.to_owned()];
        self.kube.remove_finalizers(Permit::GRANTED, &record.object, &left, &names).await
    }
}
