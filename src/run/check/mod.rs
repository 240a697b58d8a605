//! The run's rules, which stand between what a step wants and what is sent. `finish` passes them too.

pub mod approved;
pub mod blast_radius;
pub mod cascade;
pub mod confirm_gone;
pub mod contents;
pub mod dead_webhooks;
pub mod deletes;
pub mod dns_first;
pub mod guards;
pub mod lost_data;
pub mod not_gone;
pub mod protected;
pub mod rerun_tags;
pub mod saved_plan;
pub mod termination_protection;
pub mod webhooks;

use self::confirm_gone::Followed;
use self::dead_webhooks::DeadWebhooks;
use self::deletes::DeleteChecks;
use self::webhooks::Webhooks;
use super::finished_steps::Shared;
use super::read::context::PassContext;
use super::state::Run;
use super::step::Observed;
use super::write::Write;
use crate::cause::Cause;
use crate::engine::{Class, Failures, Fault, Findings, Pass, Task};
use crate::plan::PlanKind;

/// What the rules remember of one step, from pass to pass.
pub(super) struct Checks {
    deletes: DeleteChecks,
    pub followed: Followed,
    webhooks: Webhooks,
}

impl Checks {
    pub fn new(dead_webhooks: DeadWebhooks) -> Self {
        Self {
            deletes: DeleteChecks::default(),
            followed: Followed::default(),
            webhooks: Webhooks::new(dead_webhooks),
        }
    }

    /// Makes one pass with `ctx`, which must [`check`](Self::vet) what it finds.
    ///
    /// A look that fails is no failure if a webhook is dead, or if somebody else has deleted the cluster.
    pub async fn pass(
        &mut self,
        run: &Run,
        pass: &Pass,
        mut observe: impl AsyncFnMut(&mut Self, &PassContext<'_>) -> Observed,
    ) -> Observed {
        let mut attempt = async |checks: &mut Self| {
            let reads = PassContext::new(run, pass);
            let mut findings = Box::pin(observe(checks, &reads)).await?;
            findings.warn_all(reads.unread.warnings());
            run.unread.update(&reads.unread);
            checks.webhooks.note_clear_look();
            Ok::<_, Fault>(findings)
        };
        let mut findings = match attempt(self).await {
            Ok(findings) => findings,
            Err(fault) => {
                if let Cause::Webhook(webhook) = fault.cause.clone() {
                    self.webhooks.look_past(run, &webhook, fault, pass).await?
                } else if fault.class != Class::Fatal
                    && !pass.preview
                    && has_lost_its_api(run).await
                {
                    let mut findings = attempt(self).await?;
                    findings.warn(
                        "somebody else has deleted the cluster meanwhile; going on by AWS alone",
                    );
                    findings
                } else {
                    return Err(fault);
                }
            }
        };
        self.webhooks.list(run, &mut findings).await?;
        run.guards.note(&findings, &run.target.scope);
        Ok(findings)
    }

    /// Takes out the writes that may not be sent, and puts in what is not yet seen gone.
    pub async fn check(
        &mut self,
        ctx: &PassContext<'_>,
        findings: &mut Findings<Write>,
    ) -> Result<(), Fault> {
        self.deletes.check(ctx, findings).await?;
        saved_plan::enforce(ctx, findings).await?;
        self.followed.follow(ctx, findings).await
    }

    /// Sends one round of writes, and tells `observers` how it has fared.
    pub async fn send(
        &mut self,
        run: &Run,
        tasks: Vec<Task<Write>>,
        observers: &[Shared],
    ) -> Failures {
        self.deletes.note_sending(&tasks);
        let receipt = run.send(tasks).await;
        self.deletes.note_failures(&receipt.failures);
        for observer in observers {
            observer.lock().await.note_sent(&receipt).await;
        }
        self.webhooks.amend(run, receipt.failures).await
    }
}

async fn has_lost_its_api(Run { target, kind, .. }: &Run) -> bool {
    *kind == PlanKind::Teardown
        && target.api().is_some()
        && target.api_has_gone().await.is_ok_and(|has_gone| has_gone)
}
