//! The closing check: retires whatever turned up late, and ends only after a quiet period.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::freeze::Freeze;
use crate::engine::Findings;
use crate::run::{Look, Observed, Observer, Receipt};
use crate::steps::data::kept_volumes;
use crate::steps::permissions::{STORAGE, VOLUMES};
use crate::steps::retire::Retire;
use crate::steps::{Action, Context};
use crate::words::span;

pub fn action(settle: Duration) -> Action {
    Action::new(move |context| ClosingCheck::new(&context, settle))
        .needing_iam(&[VOLUMES])
        .needing_rbac(&[(STORAGE, "list")])
}

struct ClosingCheck {
    settle: Duration,
    freeze: Freeze,
    latecomers: Retire,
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
            findings.hold(format!("{} without a new instance", span(self.settle)));
        }
        // Now, while the controllers that must clean up after a Service or a resource may still run.
        if self.looks_back {
            findings.merge(look.back().await?);
        }
        Ok(findings)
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
    fn new(context: &Rc<Context>, settle: Duration) -> Self {
        Self {
            settle,
            freeze: Freeze::default(),
            latecomers: Retire::latecomers(context),
            quiet_since: None,
            looks_back: false,
        }
    }
}
