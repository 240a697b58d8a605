//! Holds a run to its saved plan.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::approved::{Ceiling, Unreviewed};
use crate::cluster::guards;
use crate::engine::{Effect, Fault, Findings, Item, Pass, Reason, Status, StepPreview, Subject};
use crate::k8s::{Ref, kind};
use crate::run::read::context::Look;
use crate::run::read::owners::Lineage;
use crate::run::state::Run;
use crate::run::write::Write;

const NAMED_IN_A_REFUSAL: usize = 20;

/// Blocks each write that would remove what the saved plan does not cover.
pub async fn enforce(look: &Look<'_>, findings: &mut Findings<Write>) -> Result<(), Fault> {
    let Some(ceiling) = look.run.ceiling.as_ref().filter(|_| !look.pass.preview) else {
        return Ok(());
    };
    let ready = findings.items().filter(|item| item.status == Status::Ready);
    let mut objections = objections(look, ceiling, ready).await?;
    findings.overrule(|subject, write| {
        // No preview can show which webhook is dead. The reviewed plan says which may go.
        let is_exempt =
            subject.effect == Effect::Change || matches!(write, Write::RemoveWebhook(_));
        let objection = objections.remove(&subject.id).filter(|_| !is_exempt)?;
        let object = write.deleted_object().map(|it| (it.uid.clone(), it.to_string()));
        ceiling.spared.borrow_mut().extend(object);
        Some((Status::Blocked, Reason::new(objection)))
    });

    // A step may be allowed to fail, and the steps after it must not take what it has left.
    let spared = ceiling.spared.borrow().clone();
    let (Some(any), Some(api)) = (spared.values().next(), look.target.api()) else { return Ok(()) };
    let mut by_pod = BTreeMap::new();
    if findings.writes().any(|write| matches!(write, Write::Retire(_))) {
        for pod in look.run.pods.read(&api.kube).await?.unwrap_or_default() {
            let above = look.lineage(&pod.meta()).await?.above;
            let owner =
                above.iter().map(String::as_str).chain([&*pod.uid]).find_map(|uid| spared.get(uid));
            by_pod.extend(owner.map(|owner| (pod.uid.to_string(), owner)));
        }
    }
    findings.overrule(|_, write| {
        let object = match write {
            Write::DeleteCluster(_) | Write::DeleteGroup { .. } => any,
            Write::Retire(_) => *write.deleted_uids().find_map(|uid| by_pod.get(uid))?,
            _ => return None,
        };
        Some((Status::Blocked, Reason::new(Unreviewed::TakesAlong(object.clone()))))
    });
    Ok(())
}

/// By id, for those of `items` that are to be removed.
async fn objections(
    look: &Look<'_>,
    ceiling: &Ceiling,
    items: impl Iterator<Item = &Item>,
) -> Result<BTreeMap<String, Unreviewed>, Fault> {
    let mut found = BTreeMap::new();
    for Item { subject, .. } in
        items.filter(|it| it.status.goes() && it.subject.effect == Effect::Remove)
    {
        if ceiling.objection(subject, false).is_some() {
            let objection =
                ceiling.objection(subject, is_a_covered_job(look, ceiling, subject).await?);
            found.extend(objection.map(|it| (subject.id.clone(), it)));
        }
    }
    Ok(found)
}

/// A pod that has an owner is no item: it goes with that, or with its machine.
async fn is_a_covered_job(
    look: &Look<'_>,
    ceiling: &Ceiling,
    subject: &Subject,
) -> Result<bool, Fault> {
    let Some(job) = subject.handle().filter(|it: &&Ref| it.kind == kind::JOB) else {
        return Ok(false);
    };
    let Some(job) = look.workloads().await?.items.iter().find(|it| it.meta.uid == job.uid) else {
        return Ok(false);
    };
    let Lineage { above, top_created, .. } = look.lineage(&job.meta).await?;
    let now = look.target.clock.now();
    let age = |then: Option<Timestamp>, now: Timestamp| then.map(|then| now.duration_since(then));
    let ages = age(top_created, now.kubernetes).zip(age(ceiling.reviewed_at, now.aws));
    Ok(ceiling.covers_jobs_of(&above, ages.is_some_and(|(owner, review)| owner >= review)))
}

impl Run {
    /// Refuses a preview that goes beyond the saved plan, if there is one.
    pub async fn check_ceiling(&self, previews: &mut [StepPreview]) -> Result<(), Fault> {
        let Some(ceiling) = &self.ceiling else { return Ok(()) };
        let pass = Pass { preview: true, ..Pass::default() };
        let look = Look::new(self, &pass);
        let mut found =
            objections(&look, ceiling, previews.iter().flat_map(|it| &it.items)).await?;
        // What is protected, as it was at the review, would not be removed now either.
        self.look_for_protection(previews, |id| found.get(id) == Some(&Unreviewed::Blocked))
            .await?;
        let mut named = Vec::new();
        for item in previews.iter_mut().flat_map(|it| &mut it.items) {
            let is_removal = item.status.goes() && item.subject.effect == Effect::Remove;
            if let Some(objection) = is_removal.then(|| found.remove(&item.subject.id)).flatten() {
                named.push(format!("{} ({objection})", item.subject.id));
                (item.status, item.reason) = (Status::Blocked, Reason::new(objection));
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
