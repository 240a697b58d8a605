//! The check for dead admission webhooks. One whose Service has no backend can fail any step's
//! reads and writes, so it is removed if the plan allows that, and named if not.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::dead_webhooks::DeadWebhooks;
use crate::cause::{Cause, Webhook};
use crate::engine::{Class, Failures, Fault, Findings, Pass};
use crate::k8s::webhooks::Hook;
use crate::plan::setting;
use crate::run::state::Run;
use crate::run::step::Observed;
use crate::run::write::Write;

/// The webhooks that any teardown may remove: Karpenter's, and the load balancer controller's.
const KNOWN_DOMAINS: [&str; 3] = [".karpenter.sh", ".karpenter.k8s.aws", ".elbv2.k8s.aws"];
/// Passes in a row that a webhook may spoil without being found dead.
const MOST_SPOILT_PASSES: u32 = 10;

/// What one step has learnt of the webhooks that have failed its calls.
pub struct Webhooks {
    pub allowed: DeadWebhooks,
    /// The dead webhooks that have blocked this step, and that it may remove.
    dead: BTreeSet<Webhook>,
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

impl Webhooks {
    pub fn new(allowed: DeadWebhooks) -> Self {
        Self { allowed, dead: BTreeSet::new(), spoilt_passes: 0 }
    }

    pub fn note_clear_pass(&mut self) {
        self.spoilt_passes = 0;
    }

    /// Adds a write that removes each of those webhooks, if it is still dead.
    pub async fn list(&mut self, run: &Run, findings: &mut Findings<Write>) -> Result<(), Fault> {
        for webhook in std::mem::take(&mut self.dead) {
            for hook in webhook.locate(run.target.kube()?).await? {
                if let Some(service) = &hook.dead_service
                    && self.may_remove(&hook)
                {
                    let reason = format!(
                        "remove: it blocks the run, and its Service {service} has no backend"
                    );
                    findings.ready(hook.subject(), reason, Write::RemoveWebhook(hook));
                    self.dead.insert(webhook.clone());
                }
            }
        }
        Ok(())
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
        let located = async { webhook.locate(run.target.kube()?).await };
        let hooks = match located.await {
            Ok(hooks) => hooks,
            Err(fault) => {
                let class = fault.class.max(Class::Transient);
                return WebhookDiagnosis { class, advice: format!("; {fault}") };
            }
        };
        let dead: Vec<_> =
            hooks.iter().filter_map(|hook| Some((hook, hook.dead_service.as_ref()?))).collect();
        let (class, advice) = match dead.iter().find(|(hook, _)| !self.may_remove(hook)) {
            Some((hook, service)) => {
                let next = match (&self.allowed, hook.names.last()) {
                    (DeadWebhooks::KnownAnd(allowed), Some(name)) => {
                        let names: Vec<_> = allowed.iter().chain([name]).cloned().collect();
                        let set = setting(&["defaults", "remove_dead_webhooks"], names);
                        format!("set remove_dead_webhooks = [\"{name}\"] in the plan ({set})")
                    }
                    _ => format!("delete {}", hook.holder),
                };
                let advice =
                    format!("; its Service {service} has no backend: restore that, or {next}");
                (Class::Permanent, advice)
            }
            // It has a backend, or has just been removed: the next try may get through.
            None if dead.is_empty() => (Class::Transient, String::new()),
            None => {
                self.dead.insert(webhook.clone());
                (Class::Waiting, "; that webhook is dead, and is being removed".to_owned())
            }
        };
        WebhookDiagnosis { class, advice }
    }

    fn may_remove(&self, hook: &Hook) -> bool {
        let is_known = |name: &String| KNOWN_DOMAINS.iter().any(|domain| name.ends_with(domain));
        match &self.allowed {
            DeadWebhooks::Report => false,
            DeadWebhooks::KnownAnd(others) => {
                hook.names.iter().any(|name| is_known(name) || others.contains(name))
            }
            DeadWebhooks::Any => true,
        }
    }
}
