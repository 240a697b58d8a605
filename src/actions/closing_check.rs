//! The closing check: retires whatever turned up late, and ends only after a quiet period. That has
//! usually passed during the drain.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;

use super::freeze::Freeze;
use super::shared::action::Action;
use super::shared::kept_volumes::kept_volumes;
use super::shared::permissions::STORAGE;
use crate::drain::{Drain, Drains};
use crate::engine::Findings;
use crate::leftovers::volume;
use crate::run::{Observed, PassContext, Receipt, Run, Step};
use crate::words::span;

pub fn action(settle: Duration) -> Action {
    Action::new(move |drains| ClosingCheck::new(drains, settle))
        .listing(&[volume::FAMILY])
        .needing_rbac(&[(STORAGE, "list")])
}

struct ClosingCheck {
    settle: Duration,
    freeze: Freeze,
    latecomers: Drain,
    /// Once it has begun, it must go on, or what it has found would seem to be gone.
    is_closing: bool,
    /// `finish` has found a machine, whose records outlast its instance.
    is_retiring: bool,
}

#[async_trait(?Send)]
impl Step for ClosingCheck {
    fn pace(&self) -> Duration {
        Duration::from_millis(500)
    }

    fn is_prerequisite(&self, _: &Run) -> bool {
        true
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let was_quiet = ctx.run.has_settled(self.settle).await;
        if was_quiet {
            self.latecomers.invalidate();
        }
        let mut findings = self.latecomers.observe(ctx).await?;
        findings.include(self.freeze.pools(ctx).await?);
        // The look must come after the quiet period, and must not have ended it.
        let has_settled = was_quiet && ctx.run.has_settled(self.settle).await;
        if ctx.pass.preview || (has_settled && !findings.has_outstanding()) {
            findings.include(kept_volumes(ctx).await?);
            self.is_closing = !ctx.pass.preview;
        } else if !findings.has_outstanding() {
            findings.wait_for(format!("{} without a new instance", span(self.settle)));
        }
        Ok(findings)
    }

    /// Now, while the controllers that must clean up after a Service or a resource may still run.
    fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// `finish` reads the instances itself. One that it has found is retired here, while that still can be.
    async fn observe_again(&mut self, ctx: &PassContext<'_>) -> Observed {
        if !ctx.run.plan.ends_in_the_closing_check {
            return Ok(Findings::default());
        }
        self.is_retiring = self.is_retiring || !ctx.target.owned_instances().await?.is_empty();
        if self.is_retiring { self.latecomers.observe(ctx).await } else { Ok(Findings::default()) }
    }

    async fn note_sent(&mut self, run: &Run, receipt: &Receipt) {
        self.latecomers.note_sent(run, receipt).await;
    }
}

impl ClosingCheck {
    fn new(drains: &Rc<Drains>, settle: Duration) -> Self {
        Self {
            settle,
            freeze: Freeze::default(),
            // No step of a plan can have a blank name.
            latecomers: Drain::latecomers(drains, ""),
            is_closing: false,
            is_retiring: false,
        }
    }
}
