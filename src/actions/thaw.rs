//! `lastout thaw`: undoes what an unfinished run has changed, in the reverse order.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde_json::Value;

use super::shared::action::{Action, Plan};
use crate::engine::{Fault, Findings, RetryLimit};
use crate::k8s::karpenter::Pool;
use crate::k8s::{Crd, Kind, Kube, Meta, Node, Object, balancers, gitops, kind, opt_in};
use crate::run::{Observed, PassContext, Run, Step, Write};

/// The plan that `lastout thaw` runs, which has this one step.
pub fn plan() -> Plan {
    Plan::single("thaw", Action::new(|_| Thaw))
}

struct Thaw;

#[async_trait(?Send)]
impl Step for Thaw {
    fn is_prerequisite(&self, _: &Run) -> bool {
        true
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let mut findings = Findings::default();
        let Some(api) = ctx.target.api() else { return Ok(findings) };
        for node in api.kube.list::<Node>(&kind::NODE).await? {
            if !node.has_trace_of_mark() {
                disown(&mut findings, &kind::NODE, &node.meta);
                continue;
            }
            let target = kind::NODE.of(&node.meta);
            let subject = target.subject().changing();
            if node.meta.is_deleting() {
                findings.kept(subject, "it is being deleted, so no new pod should land on it");
            } else {
                let version = node.meta.resource_version.clone();
                let write = Write::Patch(target, version, node.unmark_patch());
                findings.ready(subject, "unmark", write);
            }
        }
        let (retained, others): (Vec<_>, Vec<_>) =
            ctx.volumes().await?.iter().partition(|(it, _)| it.is_retained_by_lastout());
        for (volume, _) in others {
            disown(&mut findings, &kind::VOLUME, &volume.meta);
        }
        let operator =
            if retained.is_empty() { None } else { resource_being_deleted(&api.kube).await? };
        for (volume, claim) in retained {
            let subject = kind::VOLUME.subject(&volume.meta).changing();
            if let Some(danger) = danger(ctx, claim.as_ref()).await?.or_else(|| operator.clone()) {
                let reason = format!(
                    "{danger}, so restoring the reclaim policy Delete would delete its data"
                );
                findings.kept(subject, reason);
            } else {
                let write = Write::UnretainVolume(volume.meta.clone());
                findings.ready(subject, "restore the reclaim policy Delete", write);
            }
        }
        for kind in api.karpenter.iter().filter_map(|it| it.pools.as_ref().map(Crd::kind)) {
            for pool in api.kube.list::<Pool>(&kind).await? {
                if pool.meta.has_finalizer(opt_in::FINALIZER) {
                    let target = kind.of(&pool.meta);
                    let subject = target.subject().changing();
                    let ours = vec![opt_in::FINALIZER.to_owned()];
                    let write = Write::RemoveFinalizers(target, Box::new(pool.meta), ours);
                    findings.ready(subject, "remove the finalizer of `watch`", write);
                } else {
                    list(&mut findings, &kind, &pool, "restore its limits");
                }
            }
        }
        // Parents last: one that is resumed would overwrite its children, and their saved originals.
        let reconcilers = ctx.reconcilers().await?;
        let mut levels = BTreeMap::<_, Findings<_>>::new();
        for (reconciler, depth) in reconcilers.iter().zip(gitops::depths(reconcilers)) {
            list(levels.entry(depth).or_default(), &reconciler.kind, &reconciler.object, "resume");
        }
        for level in levels.into_values().rev() {
            findings.then(level, "resume, after what it applies");
        }
        Ok(findings)
    }
}

/// Why a volume's data would be lost under the policy Delete, if its claim is gone or may soon be.
/// A deletion that the interrupted run has set off may still be on its way to the claim.
async fn danger(ctx: &PassContext<'_>, claim: Option<&Meta>) -> Result<Option<String>, Fault> {
    let Some(claim) = claim.filter(|claim| !claim.is_deleting()) else {
        return Ok(Some("its claim is gone".to_owned()));
    };
    let lineage = ctx.lineage(claim).await?;
    let deleted = lineage
        .deleted_owner
        .map(|owner| format!("its claim goes with {owner}, which has been deleted"));
    Ok(deleted.or(lineage
        .unknown
        .map(|owner| format!("its claim may be going with {owner}, which cannot be read"))))
}

/// Why every claim is in danger, if any custom resource is or may be deleting. An operator may
/// delete any claim while it finalizes, whether its resource owns that claim or not.
async fn resource_being_deleted(kube: &Kube) -> Result<Option<String>, Fault> {
    let crds = kube.list::<Crd>(&kind::CRD).await?;
    let kinds = crds.iter().map(Crd::kind);
    for kind in kinds.filter(|it| !it.group.starts_with("karpenter.") && !balancers::is_source(it))
    {
        let objects = match RetryLimit::Bounded.over(kube.list_metadata(&kind)).await {
            Ok(objects) => objects,
            Err(fault) => {
                return Ok(Some(format!("an operator may be about to delete its claim ({fault})")));
            }
        };
        if let Some(object) = objects.iter().find(|it| it.is_deleting()) {
            let object = kind.of(object);
            return Ok(Some(format!("the operator that finalizes {object} may delete its claim")));
        }
    }
    Ok(None)
}

/// Lists a frozen object with the patch that thaws it.
fn list(findings: &mut Findings<Write>, kind: &Kind, object: &Object<Value>, what: &'static str) {
    let target = kind.of(&object.meta);
    let subject = target.subject().changing();
    let version = object.meta.resource_version.clone();
    match object.thaw_patch() {
        Ok(Some(patch)) => findings.ready(subject, what, Write::Patch(target, version, patch)),
        Ok(None) => disown(findings, kind, &object.meta),
        Err(unreadable) => findings.blocked(subject, unreadable.to_string()),
    }
}

/// Gives up lastout's place among an object's field managers. The patch that restores a field
/// leaves lastout as its manager, and a server-side apply of another value, such as Helm's, would
/// then be refused.
fn disown(findings: &mut Findings<Write>, kind: &Kind, object: &Meta) {
    if object.has_fields_of_lastout() {
        let target = kind.of(object);
        let subject = target.subject().changing();
        let write = Write::DisownFields(target, Box::new(object.clone()));
        findings.ready(subject, "hand its fields back", write);
    }
}
