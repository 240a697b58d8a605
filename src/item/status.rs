//! An item, and where it stands.

use super::reason::Reason;
use super::subject::Subject;

/// Where an item stands after a pass. An item that is done has no status: it is no longer listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// The item cannot be dealt with, and waiting will not help.
    Blocked,
    /// A read that the item rests on has failed. That fails the step, but holds up nothing else.
    Unread,
    /// The item was still waiting when its step ran out of time, and is not waited for again.
    Overdue,
    /// The item needs only time, as when it is being deleted or its write is to be retried.
    Waiting,
    /// The item needs a write.
    Ready,
    /// The item comes after the step's other items, so it cannot keep a stuck step alive.
    Queued,
    /// The item stays on purpose.
    Kept,
}

impl Status {
    /// Whether what comes after an item has to wait for it.
    pub(crate) fn is_outstanding(self) -> bool {
        !matches!(self, Self::Kept | Self::Unread)
    }

    /// Whether the run means to deal with the item, and nothing is known to prevent that.
    pub(crate) fn is_planned(self) -> bool {
        matches!(self, Self::Ready | Self::Waiting | Self::Queued)
    }
}

/// One thing that a step deals with, and where it stands.
#[derive(Clone, Debug)]
pub struct Item {
    pub subject: Subject,
    pub status: Status,
    /// The next write, the thing awaited, or why it cannot or will not go.
    pub reason: Reason,
}
