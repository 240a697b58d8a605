//! Holds a run to its saved plan, and gives a preview what only a reviewer needs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::ceiling::{Ceiling, Unreviewed};
use super::instance_states::Presence;
use super::look::Look;
use super::state::Run;
use super::write::Write;
use crate::aws::InstanceId;
use crate::cluster::guards;
use crate::engine::{
    Effect, Fault, Findings, Item, Pass, Reason, Status, StepPreview, Subject, Unread,
};
use crate::k8s::{Ref, kind};
use crate::words::counted;

/// That is some 300 instances, at the rate that EC2 allows.
const PROTECTION_WITHIN: Duration = Duration::from_secs(12);
const PROTECTION_AT_ONCE: usize = 16;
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
        if ceiling.objection(subject, &BTreeSet::new()).is_some() {
            let objection = ceiling.objection(subject, &owners_of_job(look, subject).await?);
            found.extend(objection.map(|it| (subject.id.clone(), it)));
        }
    }
    Ok(found)
}

/// A pod that has an owner is no item: it goes with that, or with its machine.
async fn owners_of_job(look: &Look<'_>, subject: &Subject) -> Result<BTreeSet<String>, Fault> {
    let Some(job) = subject.handle().filter(|it: &&Ref| it.kind == kind::JOB) else {
        return Ok(BTreeSet::new());
    };
    match look.workloads().await?.iter().find(|it| it.meta.uid == job.uid) {
        Some(job) => Ok(look.lineage(&job.meta).await?.above),
        None => Ok(BTreeSet::new()),
    }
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

    /// Shows as blocked each instance that is `wanted`, is to go, and has termination protection.
    pub async fn look_for_protection(
        &self,
        previews: &mut [StepPreview],
        wanted: impl Fn(&str) -> bool,
    ) -> Result<(), Fault> {
        let mut asked = BTreeSet::new();
        {
            let states = &self.instances.lock().await.states;
            let going = previews.iter().flat_map(|it| &it.items).filter(|it| it.status.goes());
            for InstanceId(id) in going.filter_map(|it| it.subject.handle()) {
                // A group terminates its members, protected or not.
                let is_open =
                    matches!(states.presence(id), Some(Presence::Owned(it)) if !it.is_going());
                asked.extend((is_open && wanted(id)).then(|| id.clone()));
            }
        }
        let (mut answers, unread) = (BTreeMap::new(), Unread::default());
        let reads = stream::iter(&asked)
            .map(async |id| Ok((id, self.target.aws.has_termination_protection(id).await?)))
            .buffer_unordered(PROTECTION_AT_ONCE)
            .try_for_each(|(id, is_protected)| {
                answers.insert(id, is_protected);
                async { Ok(()) }
            });
        let ended =
            timeout(PROTECTION_WITHIN, unread.attempt("termination protection", reads)).await;
        let mut warnings = unread.warnings();
        if ended.ok().transpose()?.is_none() {
            warnings.push(format!(
                "did not look at termination protection for {}: EC2 allows too few calls for that",
                counted(asked.len() - answers.len(), "instance")
            ));
        }

        for StepPreview { items, warnings: shown, .. } in previews {
            for item in items.iter_mut().filter(|it| asked.contains(&it.subject.id)) {
                // First, so that a folded preview keeps it.
                shown.splice(..0, warnings.drain(..));
                if answers.get(&item.subject.id) == Some(&true) {
                    let (id, region) = (&item.subject.id, &self.target.identity.region);
                    let reason = format!(
                        "it has termination protection. If it is to go: \
                         `aws ec2 modify-instance-attribute --instance-id {id} --no-disable-api-termination --region {region}`"
                    );
                    (item.status, item.reason) = (Status::Blocked, Reason::new(reason));
                }
            }
        }
        Ok(())
    }
}
