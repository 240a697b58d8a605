//! The closing check: retires whatever turned up late, and ends only after a quiet period.

use std::rc::Rc;
use std::time::Duration;

use futures::future::Either;
use tokio::time::Instant;

use super::freeze::Freeze;
use crate::engine::{Failures, Fault, Findings, Pass, Step, Task, split};
use crate::machine::Act;
use crate::steps::data::kept_volumes;
use crate::steps::permissions::{STORAGE, VOLUMES};
use crate::steps::retire::Retire;
use crate::steps::write::Write;
use crate::steps::{Action, Context};
use crate::words::span;

pub fn action(settle: Duration) -> Action {
    Action::new(move |context| ClosingCheck::new(context, settle))
        .needing_iam(&[VOLUMES])
        .needing_rbac(&[(STORAGE, "list")])
}

struct ClosingCheck {
    context: Rc<Context>,
    settle: Duration,
    freeze: Freeze,
    latecomers: Retire,
    quiet_since: Option<Instant>,
}

impl Step for ClosingCheck {
    type Work = Either<Act, Write>;
    const PACE: Duration = Duration::from_millis(500);

    async fn observe(&mut self, pass: &Pass) -> Result<Findings<Self::Work>, Fault> {
        let has_settled = self.quiet_since.is_some_and(|since| since.elapsed() >= self.settle);
        if has_settled {
            self.latecomers.doubt();
        }
        let mut findings = self.latecomers.observe(pass).await?.map(Either::Left);
        findings.include(self.freeze.observe(pass).await?, Either::Right);
        if pass.preview || (has_settled && !findings.has_outstanding()) {
            findings.include(kept_volumes(&self.context).await?, |work| work);
        } else if findings.has_outstanding() {
            self.quiet_since = None;
        } else {
            self.quiet_since.get_or_insert_with(Instant::now);
            findings.hold(format!("{} without a new instance", span(self.settle)));
        }
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Self::Work>>) -> Failures {
        let (moves, writes) = split(tasks);
        [self.freeze.act(writes).await, self.latecomers.act(moves).await].concat()
    }
}

impl ClosingCheck {
    fn new(context: Rc<Context>, settle: Duration) -> Self {
        let (freeze, latecomers) =
            (Freeze::pools_only(Rc::clone(&context)), Retire::latecomers(&context));
        Self { context, settle, freeze, latecomers, quiet_since: None }
    }
}
