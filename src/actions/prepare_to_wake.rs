//! The step that the compiler puts first in every sleep plan. It refuses a cluster that could not wake,
//! says what the sleep loses, and leaves the note that `wake` goes by.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;

use super::shared::action::Action;
use super::shared::permissions::{SEEING_GITOPS, WORKLOADS};
use super::shared::{groups, stage, waking};
use crate::cluster::Api;
use crate::engine::{Fault, Findings};
use crate::item::Subject;
use crate::k8s::sleep::{self, Note, NotedSize};
use crate::k8s::{Pod, gitops, karpenter, kind};
use crate::run::{Observed, PassContext, Run, Step, Write, billing};

const LOCAL_DISKS: &str =
    "whatever pods keep on their nodes' own disks, as in an emptyDir, is lost";

/// It has the permissions of `wake` too, so that one role serves both.
pub fn action() -> Action {
    let rules = [
        ("configmaps", "create list"),
        ("configmaps:lastout-sleep", "get patch delete"),
        (WORKLOADS, "list"),
        ("namespaces", "list"),
    ];
    Action::new(|_| PrepareToWake::default()).needing_rbac(&rules).needing_rbac(SEEING_GITOPS)
}

#[derive(Default)]
struct PrepareToWake {
    /// What this run has set out to write. Readiness comes and goes, and the step must end.
    wanted: Option<Note>,
}

#[async_trait(?Send)]
impl Step for PrepareToWake {
    fn is_prerequisite(&self, _: &Run) -> bool {
        true
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let mut findings = Findings::default();
        let Some(api) = ctx.target.api() else { return Ok(findings) };
        let stored = Note::read(&api.kube).await?;
        let wanted = match self.wanted.clone() {
            Some(wanted) => wanted,
            None => updated(ctx, api, stored.clone()).await?,
        };
        if (&wanted.ready, &wanted.sizes) != (&stored.ready, &stored.sizes) {
            let write = match &stored.holder {
                Some(it) => Write::Patch(
                    kind::CONFIG_MAP.of(it),
                    it.resource_version.clone(),
                    wanted.manifest(),
                ),
                None => Write::Create(kind::CONFIG_MAP, sleep::NAMESPACE, wanted.manifest()),
            };
            let subject = Subject::new("ConfigMap", Note::id()).changing();
            findings.ready(subject, "note what `wake` is to bring back", write);
        }
        findings.include(losses(ctx, api).await?);
        findings.include(pools_that_may_launch(ctx, api).await?);
        if !ctx.pass.preview {
            self.wanted = Some(wanted);
            return Ok(findings);
        }
        findings.include(waking::obstacles(ctx).await?);
        if ctx.run.is_attended {
            findings.include(billing(ctx).await?);
        }
        Ok(findings)
    }

    async fn observe_again(&mut self, _: &PassContext<'_>) -> Observed {
        Ok(Findings::default())
    }
}

/// The note for the cluster as it is now. One that sleeps already, if only in part, keeps what an
/// earlier run has noted.
async fn updated(ctx: &PassContext<'_>, api: &Api, mut note: Note) -> Result<Note, Fault> {
    let (pools, workloads, nodes) = futures::try_join!(
        karpenter::pools(&api.kube, &api.karpenter),
        ctx.workloads(),
        ctx.nodes()
    )?;
    let mut pools = pools.iter().filter(|it| !it.pool.is_auto_mode());
    // A thaw alone does not wake it: the node groups may be at zero, or Karpenter may be yet to launch.
    let is_awake = !pools.any(|it| it.pool.is_frozen())
        && nodes
            .all
            .iter()
            .any(|it| it.is_ready() && karpenter::pool_of(&it.meta.labels).is_some());
    if is_awake {
        note.ready.clear();
    }
    for it in workloads.whole()?.iter().filter(|it| it.wants_a_pod() && it.ready_replicas > 0) {
        note.ready.entry(it.kind.of(&it.meta).to_string()).or_insert(it.ready_replicas);
    }
    if ctx.run.plan.has(stage::SCALE_NODE_GROUPS) {
        // A group at zero keeps its entry: `thaw` leaves the groups asleep.
        for (group, size) in groups::sized(ctx).await?.into_iter().filter(|(_, it)| it.desired > 0)
        {
            let (id, size) =
                (group.subject().id, NotedSize { min: size.min, desired: size.desired });
            if is_awake || !note.sizes.contains_key(&id) {
                note.sizes.insert(id, size);
            }
        }
    }
    Ok(note)
}

/// Warns of each pool that may launch machines during the sleep, whatever lastout does.
async fn pools_that_may_launch(ctx: &PassContext<'_>, api: &Api) -> Observed {
    let mut findings = Findings::default();
    let (pools, reconcilers) =
        futures::try_join!(karpenter::pools(&api.kube, &api.karpenter), ctx.reconcilers())?;
    for it in pools {
        let (meta, id) = (&it.pool.meta, it.kind.of(&it.pool.meta));
        if it.pool.is_auto_mode() {
            findings.warn(format!(
                "{id} is EKS Auto Mode's and does not sleep, so it may launch machines for the evicted pods"
            ));
        } else if gitops::is_applied(meta) && !reconcilers.iter().any(|it| it.applies(meta)) {
            findings.warn(format!(
                "{id} seems to be applied by GitOps from another cluster; pause that, or it will undo the sleep"
            ));
        }
    }
    Ok(findings)
}

/// The pods whose work `wake` does not bring back. A preview lists them, and a run warns of them.
async fn losses(ctx: &PassContext<'_>, api: &Api) -> Observed {
    let mut findings = Findings::default();
    let (nodes, pods) = futures::try_join!(ctx.nodes(), ctx.run.pods.read(&api.kube))?;
    let lost: BTreeSet<_> =
        nodes.all.iter().filter(|it| !nodes.outlasts(it)).map(|it| &it.meta.name).collect();
    let is_stopped = |pod: &&Arc<Pod>| {
        lost.contains(&*pod.node_name) && !pod.has_finished() && !pod.is_deleting()
    };
    let mut jobs = BTreeSet::new();
    for pod in pods.iter().flatten().filter(is_stopped).filter(|it| !it.traits.is_static) {
        let (subject, what) = match pod.traits.meta.owner_references.first() {
            None => (
                Subject::new("pod", pod.reference().to_string()),
                "it is lost, since no controller will make it again",
            ),
            Some(job) if job.kind == "Job" && jobs.insert(&job.uid) => (
                Subject::new(
                    "Job",
                    format!("job/{}/{}", pod.namespace().unwrap_or_default(), job.name),
                )
                .changing(),
                "its run is cut off, and starts anew after `wake` if its backoffLimit allows",
            ),
            Some(_) => continue,
        };
        if ctx.pass.preview {
            findings.queued(subject, what);
        } else {
            findings.warn(format!("{}: {what}", subject.id));
        }
    }
    if !lost.is_empty() {
        findings.warn(LOCAL_DISKS);
    }
    Ok(findings)
}
