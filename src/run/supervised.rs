//! An action as a step of the engine, with the run's rules around each of its passes.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::sleep;

use super::admit::Admission;
use super::dead_webhooks::DeadWebhooks;
use super::follow::Followed;
use super::look::Look;
use super::observer::{Observed, Observer};
use super::peers::{KEEP_UP_EVERY, Peers, Shared};
use super::state::Run;
use super::webhooks::Webhooks;
use super::write::Write;
use super::{review, verdict};
use crate::cause::Cause;
use crate::engine::{Class, Failures, Fault, Findings, Pass, Status, Step, Task};
use crate::plan::Kind;

pub struct Supervised {
    run: Rc<Run>,
    peers: Rc<Peers>,
    observer: Shared,
    pace: Duration,
    delays_verdict: bool,
    admission: Admission,
    followed: Followed,
    webhooks: Webhooks,
    /// The last pass found something undone that an ended step had done.
    is_keeping_up: bool,
    /// It is the last step of a teardown, and has once found its own work done.
    gives_the_verdict: bool,
    /// For this long, the step has nothing to look for but what may come back.
    idles_for: Duration,
}

impl Step for Supervised {
    type Work = Write;

    fn pace(&self) -> Duration {
        self.pace
    }

    async fn observe(&mut self, pass: &Pass) -> Observed {
        let mut findings = match self.look(pass).await {
            Ok(findings) => {
                self.webhooks.note_clear_look();
                findings
            }
            Err(fault) => self.recover(fault, pass).await?,
        };
        self.webhooks.list(&self.run, &mut findings).await?;
        self.run.guards.note(&findings);
        if !pass.preview {
            self.peers.note_warnings(&findings);
            if findings.is_settled() {
                self.peers.finish(&self.observer, self.delays_verdict);
            }
        }
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Write>>) -> Failures {
        self.admission.note_sending(&tasks);
        let receipt = self.run.send(tasks).await;
        self.observer.lock().await.note_sent(&receipt).await;
        self.webhooks.amend(&self.run, receipt.failures).await
    }

    async fn rest(&mut self, longest: Duration) {
        match std::mem::take(&mut self.idles_for) {
            Duration::ZERO => self.observer.lock().await.rest(longest).await,
            idle => sleep(idle.min(KEEP_UP_EVERY)).await,
        }
    }
}

impl Supervised {
    pub fn new<O: Observer + 'static>(
        run: &Rc<Run>,
        peers: &Rc<Peers>,
        observer: O,
        dead_webhooks: DeadWebhooks,
    ) -> Self {
        peers.join(O::DELAYS_VERDICT);
        Self {
            run: Rc::clone(run),
            peers: Rc::clone(peers),
            observer: Rc::new(Mutex::new(observer)),
            pace: O::PACE,
            delays_verdict: O::DELAYS_VERDICT,
            admission: Admission::default(),
            followed: Followed::default(),
            webhooks: Webhooks::new(dead_webhooks),
            is_keeping_up: false,
            gives_the_verdict: false,
            idles_for: Duration::ZERO,
        }
    }

    async fn look(&mut self, pass: &Pass) -> Observed {
        let (run, peers) = (Rc::clone(&self.run), Rc::clone(&self.peers));
        let look = Look::new(&run, pass);
        let mut findings = self.observer.lock().await.observe(&look).await?;
        let is_tearing_down = run.kind == Kind::Teardown && !pass.preview;
        let is_closing_check = self.observer.lock().await.looks_back();
        if !self.gives_the_verdict {
            if is_closing_check {
                findings.merge(peers.observe_again(&look).await?);
            }
            self.vet(&look, &mut findings).await?;
            if is_tearing_down {
                self.keep_up(&look, &mut findings).await;
            }
            self.gives_the_verdict =
                is_tearing_down && findings.is_settled() && peers.is_last(self.delays_verdict);
        }
        if self.gives_the_verdict {
            verdict::give(&look, &peers, is_closing_check, &mut findings).await?;
            self.vet(&look, &mut findings).await?;
        }
        findings.warn_all(look.unread.warnings());
        findings.warn_all(run.target.unread.warnings());
        Ok(findings)
    }

    async fn vet(&mut self, look: &Look<'_>, findings: &mut Findings<Write>) -> Result<(), Fault> {
        self.admission.judge(look, findings).await?;
        review::enforce(look, findings).await?;
        self.followed.follow(look, findings).await?;
        self.await_returns(look, findings).await;
        Ok(())
    }

    /// In a cluster that outlives its teardown, a pool or a Service that came back just after the
    /// closing check or the verdict would make them false.
    async fn await_returns(&mut self, look: &Look<'_>, findings: &mut Findings<Write>) {
        let Look { run, target, pass, began, .. } = look;
        let outlives_it =
            run.kind == Kind::Teardown && target.api().is_some() && !target.scope.is_to_be_deleted;
        let answers_for_all =
            self.peers.is_last(self.delays_verdict) || self.observer.lock().await.looks_back();
        if outlives_it && answers_for_all && !pass.preview && findings.is_settled() {
            self.idles_for = run.returns.wait(findings, *began);
        }
    }

    async fn keep_up(&mut self, look: &Look<'_>, findings: &mut Findings<Write>) {
        let is_failing = findings.has(Status::Blocked)
            && !findings.has(Status::Ready)
            && !findings.has(Status::Waiting);
        if look.target.is_going()
            || !(is_failing || self.is_keeping_up || self.peers.is_due_to_keep_up())
        {
            return;
        }
        let mut undone = self.peers.keep_up(look).await;
        self.is_keeping_up = undone.has(Status::Ready);
        // What cannot be mended may be why this step fails, but must not be what fails it.
        undone.retain(|item| {
            item.status == Status::Ready || (is_failing && item.status == Status::Blocked)
        });
        findings.merge(undone);
    }

    /// From a failed look: a webhook may be dead, or somebody else may have deleted the cluster.
    async fn recover(&mut self, fault: Fault, pass: &Pass) -> Observed {
        if let Cause::Webhook(webhook) = fault.cause.clone() {
            return self.webhooks.look_past(&self.run, &webhook, fault, pass).await;
        }
        let Run { target, kind, .. } = &*self.run;
        let may_go_on = *kind == Kind::Teardown
            && fault.class != Class::Fatal
            && target.api().is_some()
            && !pass.preview;
        if !may_go_on || !target.api_has_gone().await.is_ok_and(|has_gone| has_gone) {
            return Err(fault);
        }
        let mut findings = self.look(pass).await?;
        findings.warn("somebody else has deleted the cluster meanwhile; going on by AWS alone");
        Ok(findings)
    }
}
