//! Sends the moves of machines, batching those that EC2 takes in bulk.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join;
use jiff::Timestamp;

use super::permit::Permit;
use super::retirement::{Act, Record, StaleRecords, Stop};
use crate::cause::Cause;
use crate::cluster::Target;
use crate::engine::{Class, Failures, Fault, Task, concurrently, each};
use crate::k8s::{DeleteOptions, Kube, Node, Pod, kind};
use crate::leftovers::volume::EbsVolume;
use crate::leftovers::{Resource, volume};
use crate::run::state::Run;

impl Run {
    /// Also returns the pods whose stop was accepted.
    pub(in crate::run) async fn send_moves(
        &self,
        tasks: Vec<Task<Act>>,
    ) -> (Failures, Vec<Arc<Pod>>) {
        let (terminations, others): (Vec<_>, Vec<_>) =
            tasks.into_iter().partition(|it| matches!(it.work, Act::Terminate(_)));
        let (target, stopped) = (&self.target, RefCell::default());
        let in_kubernetes = async {
            let Some(api) = target.api() else { return Failures::new() };
            let attached = attached_volumes(&others, target).await;
            let writer = Writer {
                kube: &api.kube,
                stopped: &stopped,
                attached,
                now: target.clock.now().kubernetes,
            };
            let others =
                others.into_iter().map(|Task { id, work }| Task { work: (id.clone(), work), id });
            each(others.collect(), async |(id, act)| writer.write(&id, act).await).await
        };
        let (mut failures, more) = join(self.terminate(&terminations), in_kubernetes).await;
        failures.extend(more);
        (failures, stopped.into_inner())
    }

    async fn terminate(&self, tasks: &[Task<Act>]) -> Failures {
        let instances: Vec<_> = (tasks.iter())
            .filter_map(|task| {
                if let Act::Terminate(instance) = &task.work {
                    Some(instance.as_ref())
                } else {
                    None
                }
            })
            .collect();
        if instances.is_empty() {
            return Failures::new();
        }
        let failures = self.target.aws.terminate(Permit::GRANTED, &instances).await;
        let states = &mut self.instances.lock().await.states;
        for instance in instances.iter().filter(|it| !failures.contains_key(&it.id)) {
            states.note_shutdown(&instance.id, &self.target.scope, self.target.clock.now().steady);
        }
        failures.into_iter().collect()
    }
}

/// By instance id, a volume that EC2 still has attached to it.
type Attached = Result<BTreeMap<String, String>, Fault>;

async fn attached_volumes(tasks: &[Task<Act>], target: &Target) -> Attached {
    let has_attachments = |task: &&Task<Act>| matches!(&task.work, Act::RemoveRecords(it) if !it.attachments.is_empty());
    let instances: Vec<_> =
        tasks.iter().filter(has_attachments).map(|task| task.id.clone()).collect();
    let volumes = volume::list_by(&target.aws, "attachment.instance-id", &instances).await?;
    let hosts = |volume: &Resource| {
        volume.detail::<EbsVolume>().map(|it| it.attached_to.clone()).unwrap_or_default()
    };
    Ok(volumes
        .iter()
        .flat_map(|volume| hosts(volume).into_iter().map(|host| (host, volume.id.clone())))
        .collect())
}

struct Writer<'a> {
    kube: &'a Kube,
    stopped: &'a RefCell<Vec<Arc<Pod>>>,
    attached: Attached,
    /// For the clocks that marks start.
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

    async fn update(
        &self,
        Node { meta, .. }: &Node,
        patch: serde_json::Value,
    ) -> Result<(), Fault> {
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

    /// Deletes first: on an object that is not being deleted, a live controller would put its
    /// finalizer back.
    async fn remove(
        &self,
        Record { object, finalizer, unchanged_since }: &Record,
    ) -> Result<(), Fault> {
        let how = DeleteOptions {
            unchanged_since: unchanged_since.as_deref(),
            ..DeleteOptions::default()
        };
        let left = self.kube.delete(Permit::GRANTED, object, how).await?;
        let Some(finalizer) = finalizer else { return Ok(()) };
        self.kube
            .remove_finalizers(Permit::GRANTED, object, &left, &[(*finalizer).to_owned()])
            .await
    }
}
