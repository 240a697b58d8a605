//! The steps of one execution, as the others see them. A step that has ended goes on answering for
//! its kinds of thing: through the steps that still run, and last through `finish`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::check::dead_webhooks::DeadWebhooks;
use super::read::context::PassContext;
use super::step::{AnyObserver, Observed};
use super::write::Write;
use crate::engine::{Findings, OnFailure, Status};

const KEEP_UP_EVERY: Duration = Duration::from_secs(1);
/// A step that needs only AWS must not hang on Kubernetes.
const KEEP_UP_WITHIN: Duration = Duration::from_secs(2);

pub(super) type Shared = Rc<Mutex<dyn AnyObserver>>;

/// A step's place in the plan.
#[derive(Clone)]
pub struct StepOptions {
    pub step: String,
    pub on_failure: OnFailure,
    pub dead_webhooks: DeadWebhooks,
}

#[derive(Clone)]
pub(super) struct Member {
    pub role: StepOptions,
    pub observer: Shared,
}

#[derive(Default)]
pub struct FinishedSteps {
    members: RefCell<Vec<Member>>,
    /// Those that have ended well, in that order.
    ended: RefCell<Vec<Shared>>,
    keeps_up_at: Cell<Option<Instant>>,
    warnings: RefCell<BTreeSet<String>>,
}

impl FinishedSteps {
    pub(super) fn join(&self, member: Member) {
        self.members.borrow_mut().push(member);
    }

    pub(super) fn member(&self, step: &str) -> Option<Member> {
        self.members.borrow().iter().find(|it| it.role.step == step).cloned()
    }

    /// Takes note of one pass of a step.
    pub(super) fn note(&self, observer: &Shared, findings: &Findings<Write>) {
        self.warnings.borrow_mut().extend(findings.warnings().iter().cloned());
        if findings.is_settled() {
            self.ended.borrow_mut().push(Rc::clone(observer));
            self.keeps_up_at.update(|at| at.or(Some(Instant::now() + KEEP_UP_EVERY)));
        }
    }

    /// Takes out the warnings that a step has given already.
    pub(super) fn drop_old_warnings(&self, findings: &mut Findings<Write>) {
        findings.retain_warnings(|text| !self.warnings.borrow().contains(text));
    }

    /// What has come back, of all that the ended steps have dealt with.
    pub(super) async fn observe_again(&self, ctx: &PassContext<'_>) -> Observed {
        let (mut findings, ended) = (Findings::default(), self.ended.borrow().clone());
        for observer in ended {
            findings.merge(observer.lock().await.observe_again(ctx).await?);
        }
        // The step that could not read it has said so.
        findings.retain(|item| item.status != Status::Unread);
        self.drop_old_warnings(&mut findings);
        Ok(findings)
    }

    /// About once a second, adds the writes that redo what must not stay undone, such as the freeze.
    /// It may miss something, which the closing check and `finish` then find.
    pub(super) async fn keep_up(&self, ctx: &PassContext<'_>, findings: &mut Findings<Write>) {
        let is_failing = findings.has(Status::Blocked)
            && !findings.has(Status::Ready)
            && !findings.has(Status::Waiting);
        let is_due = self.keeps_up_at.get().is_some_and(|at| at <= Instant::now());
        if ctx.target.is_deleting() || !(is_failing || is_due) {
            return;
        }
        let (mut undone, ended) = (Findings::default(), self.ended.borrow().clone());
        for observer in ended {
            let kept_up = async { observer.lock().await.keep_up(ctx).await };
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
