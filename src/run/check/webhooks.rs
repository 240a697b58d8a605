//! The check for dead webhooks and APIServices. One whose Service has no backend can hold up any
//! step, so it is removed if the plan allows that, and named if not.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::dead_ends::{Verdict, has_lost_its_hosts, judge, loses_its_backend};
use super::dead_webhooks::DeadWebhooks;
use super::in_the_way::{self, Duty, Obstruction};
use crate::cause::{Cause, Webhook};
use crate::engine::{Class, Failures, Fault, Findings, Pass};
use crate::k8s::{Extension, Meta};
use crate::plan::setting;
use crate::run::read::context::PassContext;
use crate::run::state::Run;
use crate::run::step::Observed;
use crate::run::write::Write;

/// Passes in a row that a webhook may spoil without being found dead.
const MOST_SPOILT_PASSES: u32 = 10;
/// How often a step that is waiting looks for a dead webhook behind that.
const BETWEEN_LOOKS: Duration = Duration::from_secs(3);

/// What one step has learnt of the webhooks and APIServices in its way.
pub struct Webhooks {
    pub allowed: DeadWebhooks,
    /// The dead webhooks that have failed a call of this step, and that it may remove.
    dead: BTreeSet<Webhook>,
    /// The ids of those that it has listed for removal, and has not seen gone.
    taken: BTreeSet<String>,
    next_look: Option<Instant>,
    spoilt_passes: u32,
}

/// What follows from a call that a webhook has failed.
struct WebhookDiagnosis {
    class: Class,
    advice: String,
}

impl WebhookDiagnosis {
    fn amend(&self, fault: Fault) -> Fault {
        fault.with_class(self.class).worded(|fault| format!("{fault}{}", self.advice))
    }
}

/// The removals of one pass. Each changes its holder's version, so there is one for each holder.
#[derive(Default)]
struct Removals {
    findings: Findings<Write>,
    holders: BTreeSet<String>,
}

impl Removals {
    fn add(&mut self, extension: &Extension, reason: String, service: Option<Box<Meta>>) {
        if self.holders.insert(extension.holder.uid.clone()) {
            let write = Write::RemoveExtension(Box::new(extension.clone()), service);
            self.findings.ready(extension.subject(), reason, write);
        }
    }

    fn announce(&mut self, extension: &Extension, reason: &str) {
        if self.holders.insert(extension.holder.uid.clone()) {
            self.findings.queued(extension.subject(), reason);
        }
    }
}

impl Webhooks {
    pub fn new(allowed: DeadWebhooks) -> Self {
        Self {
            allowed,
            dead: BTreeSet::new(),
            taken: BTreeSet::new(),
            next_look: None,
            spoilt_passes: 0,
        }
    }

    pub fn note_clear_pass(&mut self) {
        self.spoilt_passes = 0;
    }

    /// Adds a write that removes each dead webhook or APIService in the way of this pass.
    pub async fn list(
        &mut self,
        ctx: &PassContext<'_>,
        duty: Duty,
        findings: &mut Findings<Write>,
    ) -> Result<(), Fault> {
        if ctx.target.api().is_none()
            || ctx.target.is_deleting()
            || self.allowed == DeadWebhooks::Report
        {
            return Ok(());
        }
        let mut removals = Removals::default();
        for webhook in std::mem::take(&mut self.dead) {
            for extension in webhook.locate(ctx.target.kube()?).await? {
                if let Verdict::Remove { why, service } =
                    judge(ctx, &self.allowed, &extension, true).await?
                {
                    removals.add(&extension, Obstruction::Items.reason(&why), service);
                    self.dead.insert(webhook.clone());
                }
            }
        }
        if self.is_time_to_look(ctx, duty) {
            match self.look(ctx, duty, findings, &mut removals).await {
                Err(fault) if fault.cause == Cause::Denied => {
                    ctx.run.unread.note("dead webhooks and APIServices", &fault);
                }
                looked => looked?,
            }
        }
        findings.include(removals.findings);
        Ok(())
    }

    fn is_time_to_look(&mut self, ctx: &PassContext<'_>, duty: Duty) -> bool {
        if ctx.pass.preview || duty.frees_namespaces || duty.cleans_up || !self.taken.is_empty() {
            return true;
        }
        let now = Instant::now();
        let is_due = *self.next_look.get_or_insert(now + BETWEEN_LOOKS) <= now;
        if is_due {
            self.next_look = Some(now + BETWEEN_LOOKS);
        }
        is_due
    }

    /// Lists those that are in the way though they have failed no call.
    async fn look(
        &mut self,
        ctx: &PassContext<'_>,
        duty: Duty,
        findings: &Findings<Write>,
        removals: &mut Removals,
    ) -> Result<(), Fault> {
        let found = in_the_way::find(ctx, duty, findings).await?;
        // What has been listed is followed until it is gone, or it would count as removed.
        let mut taken = std::mem::take(&mut self.taken);
        let listed = if taken.is_empty() { &[] } else { ctx.extensions().await? };
        let followed = listed.iter().filter(|it| taken.remove(&it.subject().id));
        let followed = followed.map(|it| (it, Obstruction::Items, true));
        for (extension, obstruction, was_taken) in
            found.into_iter().map(|(it, how)| (it, how, false)).chain(followed)
        {
            let subject = extension.subject();
            let verdict = judge(ctx, &self.allowed, extension, false).await?;
            match (verdict, &obstruction) {
                (Verdict::Remove { .. } | Verdict::Undecided, Obstruction::Items)
                    if ctx.pass.preview =>
                {
                    removals.announce(
                        extension,
                        "remove, if it blocks the run and its backend stays dead",
                    );
                }
                (Verdict::Remove { why, service }, _) => {
                    if !ctx.pass.preview && !removals.holders.contains(&extension.holder.uid) {
                        self.taken.insert(subject.id);
                    }
                    removals.add(extension, obstruction.reason(&why), service);
                }
                (_, Obstruction::Orphaned) if ctx.pass.preview && self.allowed.allows_others() => {
                    removals.announce(extension, "remove, once its backend has lost its last node");
                }
                (Verdict::Answers, Obstruction::Items)
                    if self.foresees_its_end(ctx, extension).await? =>
                {
                    removals.announce(
                        extension,
                        "remove, if it blocks the run once its backend has stopped",
                    );
                }
                (Verdict::Undecided, _) if ctx.pass.preview => {
                    removals.announce(
                        extension,
                        &obstruction.reason("its backend is down; it gets a minute to come back"),
                    );
                }
                _ if was_taken => {
                    self.taken.insert(subject.id.clone());
                    removals.findings.kept(subject, "its backend has come back");
                }
                (Verdict::Undecided, Obstruction::Items) => {}
                // Whatever it holds up goes with the cluster.
                (Verdict::Undecided, _) if !ctx.target.scope.options.deletes_cluster => {
                    removals.findings.wait_for(format!(
                        "the backend of {} to come back, or to stay dead for a minute",
                        subject.id
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether this is the preview of a run that deletes the cluster, and stops the extension's backend
    /// in its drain.
    async fn foresees_its_end(
        &self,
        ctx: &PassContext<'_>,
        extension: &Extension,
    ) -> Result<bool, Fault> {
        Ok(ctx.pass.preview
            && ctx.target.scope.options.deletes_cluster
            && self.allowed.allows_others()
            && loses_its_backend(ctx, extension, &ctx.nodes().await?.so_far()).await?)
    }

    /// Gives each write that a webhook has failed its true class, and advice.
    pub async fn amend(&mut self, run: &Run, mut failures: Failures) -> Failures {
        let mut by_webhook = BTreeMap::new();
        for (_, fault) in &mut failures {
            if let Cause::Webhook(webhook) = &fault.cause {
                let diagnosis = match by_webhook.entry(webhook.clone()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(self.diagnose(run, webhook).await),
                };
                *fault = diagnosis.amend(fault.clone());
            }
        }
        failures
    }

    /// Handles a pass whose read a webhook has failed. The step waits if that webhook is being
    /// removed or may yet answer, and else gets the fault with advice.
    pub async fn recover(
        &mut self,
        run: &Run,
        webhook: &Webhook,
        fault: Fault,
        pass: &Pass,
    ) -> Observed {
        let diagnosis = self.diagnose(run, webhook).await;
        self.spoilt_passes += u32::from(diagnosis.class == Class::Transient);
        let is_worth_a_retry = diagnosis.class == Class::Transient
            && !pass.preview
            && self.spoilt_passes <= MOST_SPOILT_PASSES;
        if diagnosis.class != Class::Waiting && !is_worth_a_retry {
            return Err(diagnosis.amend(fault));
        }
        let mut findings = Findings::default();
        findings.go_blind();
        findings.wait_for(format!("the {webhook} to be out of the way"));
        if pass.preview {
            // `max_instances` must count the machines that it hides.
            run.guards.count(run.target.owned_instances().await?.iter().map(|it| it.id.clone()));
            findings.warn(format!(
                "the {webhook} is dead and hides objects, so more may go than is listed here"
            ));
        }
        Ok(findings)
    }

    async fn diagnose(&mut self, run: &Run, webhook: &Webhook) -> WebhookDiagnosis {
        let pass = Pass::default();
        let diagnosis =
            Box::pin(self.try_to_diagnose(&PassContext::new(run, &pass), webhook)).await;
        diagnosis.unwrap_or_else(|fault| WebhookDiagnosis {
            class: fault.class.max(Class::Transient),
            advice: format!("; {fault}"),
        })
    }

    async fn try_to_diagnose(
        &mut self,
        ctx: &PassContext<'_>,
        webhook: &Webhook,
    ) -> Result<WebhookDiagnosis, Fault> {
        // It has a backend, or has just been removed: the next try may get through.
        let (mut class, mut advice) = (Class::Transient, "");
        for extension in webhook.locate(ctx.target.kube()?).await? {
            match judge(ctx, &self.allowed, &extension, true).await? {
                Verdict::Answers if !has_lost_its_hosts(ctx, &extension).await? => {}
                Verdict::Stays => {
                    return Ok(WebhookDiagnosis {
                        class: Class::Permanent,
                        advice: self.advice(&extension),
                    });
                }
                Verdict::Answers | Verdict::Undecided => {
                    (class, advice) =
                        (Class::Waiting, "; its backend is down, and gets a minute to come back");
                }
                Verdict::Remove { .. } => {
                    self.dead.insert(webhook.clone());
                    (class, advice) =
                        (Class::Waiting, "; that webhook is dead, and is being removed");
                }
            }
        }
        Ok(WebhookDiagnosis { class, advice: advice.to_owned() })
    }

    /// What to do about a dead webhook that the plan does not let go.
    fn advice(&self, Extension { holder, service, .. }: &Extension) -> String {
        let name = &holder.name;
        let allow = |others: &[String]| {
            let names: Vec<_> = others.iter().chain([name]).cloned().collect();
            let set = setting(&["defaults", "remove_dead_webhooks"], names);
            format!("set remove_dead_webhooks = [\"{name}\"] in the plan ({set})")
        };
        let next = match &self.allowed {
            DeadWebhooks::OnlyKnown => allow(&[]),
            DeadWebhooks::KnownAnd(others) => allow(others),
            DeadWebhooks::Report | DeadWebhooks::Any => format!("delete {holder}"),
        };
        let service = service.as_ref().map(ToString::to_string).unwrap_or_default();
        format!("; its Service {service} has no backend: restore that, or {next}")
    }
}
