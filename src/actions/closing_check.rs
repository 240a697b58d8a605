//! The closing check: retires whatever turned up late, and ends only after a quiet period.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::freeze::Freeze;
use super::shared::action::Action;
use super::shared::data::kept_volumes;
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
    quiet_since: Option<Instant>,
    /// Once it has begun, it must go on, or what it has found would seem to be gone.
    looks_back: bool,
}

impl Observer for ClosingCheck {
    const PACE: Duration = Duration::from_millis(500);

    async fn observe(&mut self, look: &Look<'_>) -> Observed {
        let has_settled = self.quiet_since.is_some_and(|since| since.elapsed() >= self.settle);
        if has_settled {
            self.latecomers.doubt();
        }
        let mut findings = self.latecomers.observe(look).await?;
        findings.include(self.freeze.pools(look).await?);
        if look.pass.preview || (has_settled && !findings.has_outstanding()) {
            findings.include(kept_volumes(look).await?);
            self.looks_back = !look.pass.preview;
        } else if findings.has_outstanding() {
            self.quiet_since = None;
        } else {
            self.quiet_since.get_or_insert_with(Instant::now);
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
            quiet_since: None,
            looks_back: false,
        }
    }
}
