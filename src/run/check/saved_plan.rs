//! Holds a run to its saved plan.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::approved::{ApprovedSet, Unapproved};
use crate::cluster::guards;
use crate::engine::{Fault, Findings, Pass, StepPreview};
use crate::item::{Effect, Item, Reason, Status, Subject};
use crate::k8s::kind;
use crate::run::read::context::PassContext;
use crate::run::read::owners::Lineage;
use crate::run::state::Run;
use crate::run::write::Write;

const NAMED_IN_A_REFUSAL: usize = 20;

/// Blocks each write that would remove what the saved plan does not cover.
pub async fn enforce(ctx: &PassContext<'_>, findings: &mut Findings<Write>) -> Result<(), Fault> {
    let Some(approved) = ctx.run.approved.as_ref().filter(|_| !ctx.pass.preview) else {
        return Ok(());
    };
    let ready = findings.items().filter(|item| item.status == Status::Ready);
    let mut objections = objections(ctx, approved, ready).await?;
    findings.overrule(|subject, write| {
        // No preview can show which webhook is dead. The reviewed plan says which may go.
        let is_exempt =
            subject.effect == Effect::Change || matches!(write, Write::RemoveWebhook(_));
        let objection = objections.remove(&subject.id).filter(|_| !is_exempt)?;
        let reason = Reason::from(objection.to_string());
        if write.deleted_object().is_some() {
            ctx.run.kept.withhold(subject, reason.clone());
        }
        Some((Status::Blocked, reason))
    });

    // A step may be allowed to fail, and the steps after it must not take what it has left.
    let withheld = ctx.run.kept.withheld();
    let (Some(any), Some(api)) = (withheld.values().next(), ctx.target.api()) else {
        return Ok(());
    };
    let mut by_pod = BTreeMap::new();
    if findings.writes().any(|write| matches!(write, Write::Retire(_))) {
        for pod in ctx.run.pods.read(&api.kube).await?.unwrap_or_default() {
            let above = ctx.lineage(&pod.meta()).await?.above;
            let owner = above
                .iter()
                .map(String::as_str)
                .chain([&*pod.uid])
                .find_map(|uid| withheld.get(uid));
            by_pod.extend(owner.map(|owner| (pod.uid.to_string(), owner)));
        }
    }
    findings.overrule(|_, write| {
        let object = match write {
            Write::DeleteCluster(_) | Write::DeleteGroup { .. } => any,
            Write::Retire(_) => *write.deleted_uids().find_map(|uid| by_pod.get(uid))?,
            _ => return None,
        };
        Some((Status::Blocked, Unapproved::TakesAlong(object.clone()).to_string().into()))
    });
    Ok(())
}

/// By id, for those of `items` that are to be removed.
async fn objections(
    ctx: &PassContext<'_>,
    approved: &ApprovedSet,
    items: impl Iterator<Item = &Item>,
) -> Result<BTreeMap<String, Unapproved>, Fault> {
    let mut found = BTreeMap::new();
    for Item { subject, .. } in
        items.filter(|it| it.status.is_planned() && it.subject.effect == Effect::Remove)
    {
        if approved.objection(subject, false).is_some() {
            let objection =
                approved.objection(subject, is_a_covered_job(ctx, approved, subject).await?);
            found.extend(objection.map(|it| (subject.id.clone(), it)));
        }
    }
    Ok(found)
}

/// A pod that has an owner is no item: it goes with that, or with its machine.
async fn is_a_covered_job(
    ctx: &PassContext<'_>,
    approved: &ApprovedSet,
    subject: &Subject,
) -> Result<bool, Fault> {
    let Some(job) = subject.object().filter(|it| it.kind == kind::JOB) else {
        return Ok(false);
    };
    let Some(job) = ctx.workloads().await?.items.iter().find(|it| it.meta.uid == job.uid) else {
        return Ok(false);
    };
    let Lineage { above, top_created, .. } = ctx.lineage(&job.meta).await?;
    let now = ctx.target.clock.now();
    let age = |then: Option<Timestamp>, now: Timestamp| then.map(|then| now.duration_since(then));
    let ages = age(top_created, now.kubernetes).zip(age(approved.reviewed_at, now.aws));
    Ok(approved.covers_jobs_of(&above, ages.is_some_and(|(owner, review)| owner >= review)))
}

impl Run {
    /// Refuses a preview that goes beyond the saved plan, if there is one.
    pub async fn check_saved_plan(&self, previews: &mut [StepPreview]) -> Result<(), Fault> {
        let Some(approved) = &self.approved else { return Ok(()) };
        let pass = Pass { preview: true, ..Pass::default() };
        let ctx = PassContext::new(self, &pass);
        let mut found =
            objections(&ctx, approved, previews.iter().flat_map(|it| &it.items)).await?;
        // What is protected, as it was at the review, would not be removed now either.
        self.look_for_protection(previews, |id| found.get(id) == Some(&Unapproved::Blocked))
            .await?;
        let mut named = Vec::new();
        for item in previews.iter_mut().flat_map(|it| &mut it.items) {
            let is_removal = item.status.is_planned() && item.subject.effect == Effect::Remove;
            if let Some(objection) = is_removal.then(|| found.remove(&item.subject.id)).flatten() {
                named.push(format!("{} ({objection})", item.subject.id));
                (item.status, item.reason) = (Status::Blocked, objection.to_string().into());
            }
        }
        if named.is_empty() {
            return Ok(());
        }
        let more = named.split_off(named.len().min(NAMED_IN_A_REFUSAL)).len();
        named.extend(
            (more > 0).then(|| format!("and {more} more, which the preview lists as blocked")),
        );
        Err(guards::beyond_review(&named.join(", ")))
    }
}
