//! The closing check: retires whatever turned up late, and ends only after a quiet period. That has
//! usually passed during the drain.

use std::rc::Rc;
use std::time::Duration;

use super::freeze::Freeze;
use super::shared::action::Action;
use super::shared::kept_volumes::kept_volumes;
use super::shared::permissions::STORAGE;
use crate::drain::{Drain, Drains};
use crate::engine::Findings;
use crate::leftovers::volume;
use crate::run::{Look, Observed, Observer, Receipt};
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
    looks_back: bool,
}

impl Observer for ClosingCheck {
    const PACE: Duration = Duration::from_millis(500);

    async fn observe(&mut self, look: &Look<'_>) -> Observed {
        let was_quiet = look.run.has_settled(self.settle).await;
        if was_quiet {
            self.latecomers.doubt();
        }
        let mut findings = self.latecomers.observe(look).await?;
        findings.include(self.freeze.pools(look).await?);
        // The look must come after the quiet period, and must not have ended it.
        let has_settled = was_quiet && look.run.has_settled(self.settle).await;
        if look.pass.preview || (has_settled && !findings.has_outstanding()) {
            findings.include(kept_volumes(look).await?);
            self.looks_back = !look.pass.preview;
        } else if !findings.has_outstanding() {
            findings.wait_for(format!("{} without a new instance", span(self.settle)));
        }
        Ok(findings)
    }

    /// Now, while the controllers that must clean up after a Service or a resource may still run.
    fn looks_back(&self) -> bool {
        self.looks_back
    }

    /// The verdict reads the instances itself.
    async fn observe_again(&mut self, _: &Look<'_>) -> Observed {
        Ok(Findings::default())
    }

    async fn note_sent(&mut self, receipt: &Receipt) {
        self.latecomers.note_sent(receipt).await;
    }
}

impl ClosingCheck {
    fn new(drains: &Rc<Drains>, settle: Duration) -> Self {
        Self {
            settle,
            freeze: Freeze::default(),
            // No step of a plan can have a blank name.
            latecomers: Drain::latecomers(drains, ""),
            looks_back: false,
        }
    }
}
