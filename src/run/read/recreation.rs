//! The wait for a deleted object to come back.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::Findings;

/// A reconciler that watches puts an object back within this time.
const WINDOW: Duration = Duration::from_secs(3);
/// The most waits in all. A controller that makes objects under new names, one after another, would
/// otherwise keep the window open for ever.
const MOST_WINDOWS: u32 = 8;

/// The short time after an object has gone, in which a controller may put it back.
#[derive(Default)]
pub struct RecreationWindow {
    last_went: Cell<Option<Instant>>,
    /// When the last object that was waited for went, and how many waits there have been.
    awaited: Cell<(Option<Instant>, u32)>,
}

impl RecreationWindow {
    pub fn note_gone(&self) {
        self.last_went.set(Some(Instant::now()));
    }

    /// Keeps a step from ending on a pass that began too soon after the last object went.
    pub fn wait<W>(&self, findings: &mut Findings<W>, pass_began: Instant) {
        let went = self.last_went.get().filter(|at| pass_began < *at + WINDOW);
        if went.is_none() || findings.has_outstanding() {
            return;
        }
        let (last, windows) = self.awaited.get();
        let windows = windows + u32::from(last != went);
        self.awaited.set((went, windows));
        if windows <= MOST_WINDOWS {
            findings.wait_for("a moment, in case something puts back what was deleted");
        }
    }
}
