//! The steps of one execution, as the others see them. A step that has ended goes on answering for
//! its kinds of thing: through the steps that still run, and last through `finish`.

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

const KEEP_UP_EVERY: Duration = Duration::from_secs(1);
/// A step that needs only AWS must not hang on Kubernetes.
const KEEP_UP_WITHIN: Duration = Duration::from_secs(2);

/// The steps of one execution that have ended well, and the warnings that any step has given.
#[derive(Default)]
pub struct FinishedSteps {
    /// In the order in which they ended.
    ended: RefCell<Vec<SharedStep>>,
    keeps_up_at: Cell<Option<Instant>>,
    pub(super) warnings: RefCell<BTreeSet<String>>,
}

impl FinishedSteps {
    /// Takes note of one pass of a step.
    pub(super) fn note(&self, step: &SharedStep, findings: &Findings<Write>) {
        self.warnings.borrow_mut().extend(findings.warnings().iter().cloned());
        if findings.is_settled() {
            self.ended.borrow_mut().push(Rc::clone(step));
            self.keeps_up_at.update(|at| at.or(Some(Instant::now() + KEEP_UP_EVERY)));
        }
    }

    /// What has come back, of all that the ended steps have dealt with.
    pub(super) async fn observe_again(&self, ctx: &PassContext<'_>) -> Observed {
        let (mut findings, ended) = (Findings::default(), self.ended.borrow().clone());
        for step in ended {
            findings.merge(step.lock().await.observe_again(ctx).await?);
        }
        // The step that could not read it has said so.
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
        let is_due = self.keeps_up_at.get().is_some_and(|at| at <= Instant::now());
        if ctx.target.is_deleting() || !(is_failing || is_due) {
            return;
        }
        let (mut undone, ended) = (Findings::default(), self.ended.borrow().clone());
        for step in ended {
            let kept_up = async {
                let mut step = step.lock().await;
                if step.must_stay_done() {
                    step.observe_again(ctx).await
                } else {
                    Ok(Findings::default())
                }
            };
            if let Ok(Ok(found)) = timeout(KEEP_UP_WITHIN, kept_up).await {
                undone.merge(found);
            }
        }
        let pause = if undone.has(Status::Ready) { Duration::ZERO } else { KEEP_UP_EVERY };
        self.keeps_up_at.set(Some(Instant::now() + pause));
        // What cannot be mended may be why this step fails, but must not be what fails it.
        undone.retain(|item| {
            item.status == Status::Ready || (is_failing && item.status == Status::Blocked)
        });
        findings.merge(undone);
    }
}
