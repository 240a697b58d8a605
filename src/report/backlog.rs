//! Bounds the events that wait to be shown as progress, and counts the lines that find no room.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::engine::Event;
use crate::item::Item;

/// The room of each lane, in bytes. An event is let in while there is any room, however large it
/// is.
const MOST: usize = 4 << 20;

/// The sizes of the events that wait to be shown. Each sort of event has a lane of its own, so that
/// a flood of one crowds out no other.
#[derive(Default)]
pub struct Backlog {
    steps: AtomicUsize,
    observations: AtomicUsize,
    output: AtomicUsize,
    remarks: AtomicUsize,
    dropped_lines: AtomicUsize,
}

impl Backlog {
    /// Whether the event may wait. If so, `leave` must be called for it once it is taken up.
    pub fn enter(&self, event: &Event) -> bool {
        let Some((lane, size)) = self.place(event) else { return false };
        let has_room = lane.load(Ordering::Relaxed) < MOST;
        if has_room {
            lane.fetch_add(size, Ordering::Relaxed);
        } else if !matches!(event, Event::Observed { .. }) {
            self.dropped_lines.fetch_add(1, Ordering::Relaxed);
        }
        has_room
    }

    pub fn leave(&self, event: &Event) {
        if let Some((lane, size)) = self.place(event) {
            lane.fetch_sub(size, Ordering::Relaxed);
        }
    }

    /// How many lines were dropped since this was last asked.
    pub fn take_dropped_lines(&self) -> usize {
        self.dropped_lines.swap(0, Ordering::Relaxed)
    }

    /// The event's lane and its rough size, or `None` if progress never shows it.
    fn place(&self, event: &Event) -> Option<(&AtomicUsize, usize)> {
        let items = |count: usize| count * size_of::<Item>();
        let (lane, size) = match event {
            Event::Started { .. } | Event::Ended(_) => (&self.steps, 0),
            Event::Observed { outstanding, .. } => (&self.observations, items(outstanding.len())),
            Event::Output { line, .. } => (&self.output, line.len()),
            Event::Acting { .. } => (&self.remarks, 0),
            Event::Retrying { cause: text, .. } | Event::Warning { text, .. } => {
                (&self.remarks, text.len())
            }
            Event::Writing { .. } | Event::Wrote { .. } => return None,
        };
        Some((lane, size_of::<Event>() + size))
    }
}
