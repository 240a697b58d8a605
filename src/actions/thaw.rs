//! `lastout thaw`: undoes what an unfinished run has changed, in the reverse order.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde_json::Value;

use super::shared::action::{Action, Plan};
use crate::engine::{Fault, Findings, RetryLimit};
use crate::k8s::karpenter::Pool;
use crate::k8s::{Crd, Kind, Kube, Meta, Node, Object, balancers, gitops, kind, opt_in};
use crate::run::{Observed, PassContext, Run, Step, Write};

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
                findings.ready(
                    subject,
                    "unmark",
                    Write::Patch(target, version, node.unmark_patch()),
                );
            }
        }
        let (saved, others): (Vec<_>, Vec<_>) =
            ctx.volumes().await?.iter().partition(|(it, _)| it.is_retained_by_lastout());
        for (volume, _) in others {
            disown(&mut findings, &kind::VOLUME, &volume.meta);
        }
        let operator =
            if saved.is_empty() { None } else { resource_being_deleted(&api.kube).await? };
        for (volume, claim) in saved {
            let subject = kind::VOLUME.of(&volume.meta).subject().changing();
            match danger(ctx, claim.as_ref()).await?.or_else(|| operator.clone()) {
                None => findings.ready(
                    subject,
                    "restore the reclaim policy Delete",
                    Write::UnretainVolume(volume.meta.clone()),
                ),
                Some(danger) => findings.kept(
                    subject,
                    format!(
                        "{danger}, so restoring the reclaim policy Delete would delete its data"
                    ),
                ),
            }
        }
        for kind in api.karpenter.iter().filter_map(|it| it.pools.as_ref().map(Crd::kind)) {
            for pool in api.kube.list::<Pool>(&kind).await? {
                if pool.meta.has_finalizer(opt_in::FINALIZER) {
                    let (target, ours) = (kind.of(&pool.meta), vec![opt_in::FINALIZER.to_owned()]);
                    findings.ready(
                        target.subject().changing(),
                        "remove the finalizer of `watch`",
                        Write::RemoveFinalizers(target, Box::new(pool.meta), ours),
                    );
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

/// A deletion that the interrupted run has set off may still be on its way to the claim.
async fn danger(ctx: &PassContext<'_>, claim: Option<&Meta>) -> Result<Option<String>, Fault> {
    let Some(claim) = claim.filter(|claim| !claim.is_deleting()) else {
        return Ok(Some("its claim is gone".to_owned()));
    };
    let lineage = ctx.lineage(claim).await?;
    let going =
        lineage.going.map(|owner| format!("its claim goes with {owner}, which has been deleted"));
    Ok(going.or(lineage
        .unknown
        .map(|owner| format!("its claim may be going with {owner}, which cannot be read"))))
}

/// An operator may delete any claim while it finalizes, whether its resource owns that or not.
async fn resource_being_deleted(kube: &Kube) -> Result<Option<String>, Fault> {
    let crds = kube.list::<Crd>(&kind::CRD).await?;
    for kind in crds
        .iter()
        .map(Crd::kind)
        .filter(|it| !it.group.starts_with("karpenter.") && !balancers::is_source(it))
    {
        let listed = RetryLimit::Bounded.over(kube.list_metadata(&kind)).await;
        let objects = match listed {
            Ok(objects) => objects,
            Err(fault) => {
                return Ok(Some(format!("an operator may be about to delete its claim ({fault})")));
            }
        };
        if let Some(object) = objects.iter().find(|it| it.is_deleting()) {
            return Ok(Some(format!(
                "the operator that finalizes {} may delete its claim",
                kind.of(object)
            )));
        }
    }
    Ok(None)
}

fn list(findings: &mut Findings<Write>, kind: &Kind, object: &Object<Value>, what: &'static str) {
    let target = kind.of(&object.meta);
    let subject = target.subject().changing();
    match object.thaw_patch() {
        Ok(Some(patch)) => findings.ready(
            subject,
            what,
            Write::Patch(target, object.meta.resource_version.clone(), patch),
        ),
        Ok(None) => disown(findings, kind, &object.meta),
        Err(unreadable) => findings.blocked(subject, unreadable.to_string()),
    }
}

/// The patch that restores a field leaves lastout as its manager, and a server-side apply of another
/// value, such as Helm's, would then be refused.
fn disown(findings: &mut Findings<Write>, kind: &Kind, object: &Meta) {
    if object.has_fields_of_lastout() {
        let target = kind.of(object);
        findings.ready(
            target.subject().changing(),
            "hand its fields back",
            Write::DisownFields(target, Box::new(object.clone())),
        );
    }
}
