//! The steps that have ended. Each goes on answering for its kinds of resource: the steps that
//! still run, and last of all `finish`, ask it what has come back.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::read::context::PassContext;
use super::step::{Observed, SharedStep};
use super::write::Write;
use crate::engine::Findings;
use crate::item::Status;

const RECHECK_EVERY: Duration = Duration::from_secs(1);
/// The time limit of one recheck, since a step that needs only AWS must not hang on Kubernetes.
const RECHECK_WITHIN: Duration = Duration::from_secs(2);

/// The steps of one execution that have ended well, and the warnings that any step has given.
#[derive(Default)]
pub struct FinishedSteps {
    /// The steps, in the order in which they ended.
    ended: RefCell<Vec<SharedStep>>,
    next_recheck: Cell<Option<Instant>>,
    pub(super) warnings: RefCell<BTreeSet<String>>,
}

impl FinishedSteps {
    /// Records the warnings of one pass, and the step as ended if it has nothing more to do.
    pub(super) fn note(&self, step: &SharedStep, findings: &Findings<Write>) {
        self.warnings.borrow_mut().extend(findings.warnings().iter().cloned());
        if findings.is_settled() {
            self.ended.borrow_mut().push(Rc::clone(step));
            self.next_recheck.update(|at| at.or(Some(Instant::now() + RECHECK_EVERY)));
        }
    }

    /// Has each ended step observe again, and returns what has come back.
    pub(super) async fn observe_again(&self, ctx: &PassContext<'_>) -> Observed {
        let mut findings = Findings::default();
        let ended = self.ended.borrow().clone();
        for step in ended {
            findings.merge(step.lock().await.observe_again(ctx).await?);
        }
        // A failed listing has been reported already, by the step that made it.
        findings.retain(|item| item.status != Status::Unread);
        findings.retain_warnings(|text| !self.warnings.borrow().contains(text));
        Ok(findings)
    }

    /// About once a second, adds the writes that redo what must not stay undone, such as the freeze.
    /// It may miss something, which the closing check and `finish` then find.
    pub(super) async fn keep_done(&self, ctx: &PassContext<'_>, findings: &mut Findings<Write>) {
        let is_failing = findings.has(Status::Blocked)
            && !findings.has(Status::Ready)
            && !findings.has(Status::Waiting);
        let is_due = self.next_recheck.get().is_some_and(|at| at <= Instant::now());
        if ctx.target.is_deleting() || !(is_failing || is_due) {
            return;
        }
        let mut undone = Findings::default();
        let ended = self.ended.borrow().clone();
        for step in ended {
            let recheck = async {
                let mut step = step.lock().await;
                if step.must_stay_done() { step.observe_again(ctx).await.ok() } else { None }
            };
            if let Ok(Some(found)) = timeout(RECHECK_WITHIN, recheck).await {
                undone.merge(found);
            }
        }
        let pause = if undone.has(Status::Ready) { Duration::ZERO } else { RECHECK_EVERY };
        self.next_recheck.set(Some(Instant::now() + pause));
        // An item that cannot be redone may explain why the running step fails, but must not be
        // what fails it.
        undone.retain(|item| {
            item.status == Status::Ready || (is_failing && item.status == Status::Blocked)
        });
        findings.merge(undone);
    }
}
