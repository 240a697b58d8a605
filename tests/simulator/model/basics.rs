//! The few terms that all parts of the model share.

use std::time::Duration;

use jiff::Timestamp;

/// The time at which every simulation starts.
pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The party that has set a change off. A controller acts for whoever deleted its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Lastout { run: usize, at: Duration },
    Other,
}

/// An answer to a call.
#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}
