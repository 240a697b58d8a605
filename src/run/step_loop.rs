//! The loop of one step: observe, check, send, and repeat.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::check::dead_webhooks::DeadWebhooks;
use super::check::in_the_way::Duty;
use super::check::{Checks, saved_volumes};
use super::finished_steps::FinishedSteps;
use super::read::context::PassContext;
use super::state::Run;
use super::step::{Observed, SharedStep};
use super::write::Write;
use crate::cause::Cause;
use crate::engine::{
    Class, Directive, Failures, Fault, Findings, Outcome, Pass, RetryLimit, Supervisor, Task,
};

/// A step, with the run's checks around each of its passes. `finish` runs in one too.
pub struct StepLoop {
    name: String,
    /// The name of the step's action. The loops that are no step of the plan have none.
    action: Option<&'static str>,
    pub(super) step: SharedStep,
    pub(super) checks: Checks,
    finished: Rc<FinishedSteps>,
    /// How long the reads of a pass go on trying a service that does not answer.
    pub(super) retry_limit: RetryLimit,
    /// Warnings that have been given already, and that this loop must not repeat.
    pub(super) old_warnings: BTreeSet<String>,
    /// Whether a pass has made all its reads, so that what the step does not list is gone.
    pub(super) has_seen_everything: bool,
}

impl StepLoop {
    pub fn new(
        name: &str,
        step: SharedStep,
        dead_webhooks: DeadWebhooks,
        finished: &Rc<FinishedSteps>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            action: None,
            step,
            checks: Checks::new(dead_webhooks),
            finished: Rc::clone(finished),
            retry_limit: RetryLimit::Full,
            old_warnings: BTreeSet::new(),
            has_seen_everything: false,
        }
    }

    /// Has `Run::running` show this action for as long as the step runs.
    pub fn of_action(self, action: &'static str) -> Self {
        Self { action: Some(action), ..self }
    }

    /// Runs the step until it has ended or failed.
    pub(super) async fn drive(
        &mut self,
        run: &Run,
        supervisor: &mut Supervisor,
    ) -> Result<Outcome, Fault> {
        let _running = self.action.map(|it| run.running.enter(it));
        loop {
            let observe = async |pass: &Pass| {
                let mut findings = self.retry_limit.over(self.pass(run, pass)).await?;
                findings.retain_warnings(|text| !self.old_warnings.contains(text));
                self.finished.note(&self.step, &findings);
                Ok(findings)
            };
            match supervisor.next(observe).await? {
                Directive::End(outcome) => return Ok(outcome),
                Directive::Send(tasks) => supervisor.record(self.send(run, tasks).await).await?,
                Directive::Rest => {
                    let mut step = self.step.lock().await;
                    // The passes of a teardown also renew its freeze, so they do not back off for
                    // as long as the cluster has pools.
                    let has_pools = run.target.api().is_some() && !run.target.is_deleting();
                    let backs_off = !run.plan.freezes || !has_pools;
                    let longest = supervisor.rest(step.pace(), backs_off);
                    step.rest(run, longest).await;
                }
            }
        }
    }

    /// Makes the step's one pass of a preview. A failed read holds up only this step and those
    /// after it, unless the whole run rests on it.
    pub(super) async fn preview(&mut self, run: &Run, pass: &Pass) -> Observed {
        match self.pass(run, pass).await {
            Err(fault)
                if fault.class != Class::Fatal && !self.step.lock().await.is_prerequisite(run) =>
            {
                Ok(unread(&self.name, &fault))
            }
            observed => observed,
        }
    }

    async fn pass(&mut self, run: &Run, pass: &Pass) -> Observed {
        let mut findings = match self.observe_and_check(run, pass).await {
            Ok(findings) => findings,
            Err(fault) => self.recover(run, pass, fault).await?,
        };
        let duty = {
            let step = self.step.lock().await;
            Duty { frees_namespaces: step.frees_namespaces(), cleans_up: step.cleans_up(pass) }
        };
        Box::pin(self.checks.webhooks.list(&PassContext::new(run, pass), duty, &mut findings))
            .await?;
        run.guards.note(&findings, &run.target.scope);
        Ok(findings)
    }

    async fn observe_and_check(&mut self, run: &Run, pass: &Pass) -> Observed {
        let ctx = &PassContext::new(run, pass);
        let mut findings = self.step.lock().await.observe(ctx).await?;
        let is_closing = self.step.lock().await.is_closing();
        if is_closing {
            findings.merge(self.finished.observe_again(ctx).await?);
        }
        Box::pin(self.checks.check(ctx, &mut findings)).await?;
        if is_closing {
            Box::pin(saved_volumes::restore(ctx, &mut findings)).await?;
            run.await_recreation(ctx.began, &mut findings);
        }
        if run.plan.freezes && !pass.preview {
            self.finished.keep_done(ctx, &mut findings).await;
        }
        findings.warn_all(ctx.unread.warnings());
        run.unread.update(&ctx.unread);
        self.checks.webhooks.note_clear_pass();
        self.has_seen_everything = true;
        Ok(findings)
    }

    /// Gets past a failed read if a webhook has failed it, or if somebody else has deleted the
    /// cluster. Any other fault is returned.
    async fn recover(&mut self, run: &Run, pass: &Pass, fault: Fault) -> Observed {
        if let Cause::Webhook(webhook) = fault.cause.clone() {
            return self.checks.webhooks.recover(run, &webhook, fault, pass).await;
        }
        let may_go_on = run.kind.deletes_objects() && fault.class != Class::Fatal && !pass.preview;
        if !(may_go_on && run.target.api().is_some() && run.target.api_has_gone().await == Ok(true))
        {
            return Err(fault);
        }
        let mut findings = self.observe_and_check(run, pass).await?;
        findings.warn("somebody else has deleted the cluster meanwhile; going on by AWS alone");
        Ok(findings)
    }

    async fn send(&mut self, run: &Run, tasks: Vec<Task<Write>>) -> Failures {
        self.checks.deletes.note_sending(&tasks);
        let receipt = run.send(tasks).await;
        self.checks.deletes.dns.note_failures(&receipt.failures);
        self.step.lock().await.note_sent(run, &receipt).await;
        self.checks.webhooks.amend(run, receipt.failures).await
    }
}

/// The findings of a step that could not make its reads.
pub(super) fn unread(step: &str, fault: &Fault) -> Findings<Write> {
    let mut findings = Findings::default();
    findings.unlisted(format!("what step {step} removes"), fault);
    findings
}
