//! The wait for a deleted object to come back.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::Findings;

/// A reconciler that watches puts an object back within this time.
const WINDOW: Duration = Duration::from_secs(3);
/// Whatever makes objects under new names, one after another, would keep it open for ever.
const MOST_WINDOWS: u32 = 8;

#[derive(Default)]
pub struct RecreationWindow {
    last_went: Cell<Option<Instant>>,
    /// The last departure that has been waited on, and how many have.
    awaited: Cell<(Option<Instant>, u32)>,
}

impl RecreationWindow {
    pub fn note_gone(&self) {
        self.last_went.set(Some(Instant::now()));
    }

    /// Keeps a step from ending on a look that began too soon after the last object went.
    pub fn wait<W>(&self, findings: &mut Findings<W>, pass_began: Instant) {
        let went = self.last_went.get().filter(|at| pass_began < *at + WINDOW);
        let Some(went) = went.filter(|_| !findings.has_outstanding()) else {
            return;
        };
        let (last, windows) = self.awaited.get();
        let windows = windows + u32::from(last != Some(went));
        self.awaited.set((Some(went), windows));
        if windows > MOST_WINDOWS {
            return;
        }
        findings.wait_for("a moment, in case something puts back what was deleted");
    }
}
