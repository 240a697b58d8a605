//! An item, and where it stands.

use super::reason::Reason;
use super::subject::Subject;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// Cannot go, and waiting will not help.
    Blocked,
    /// A read that it rests on has failed. That fails the step, but holds up nothing else.
    Unread,
    /// It was on its way when its step ran out of time, and is not waited for again.
    Overdue,
    /// On its way.
    Waiting,
    /// Needs a write.
    Ready,
    /// Goes after the step's other items, so it cannot keep a stuck step alive.
    Queued,
    /// Stays on purpose.
    Kept,
}

impl Status {
    /// Whether what comes after an item has to wait for it.
    pub(crate) fn is_outstanding(self) -> bool {
        !matches!(self, Self::Kept | Self::Unread)
    }

    pub(crate) fn is_planned(self) -> bool {
        matches!(self, Self::Ready | Self::Waiting | Self::Queued)
    }
}

#[derive(Clone, Debug)]
pub struct Item {
    pub subject: Subject,
    pub status: Status,
    /// The next write, the thing awaited, or why it cannot or will not go.
    pub reason: Reason,
}
