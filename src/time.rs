//! Clocks that run from a time on an object.

use std::time::Duration;

use jiff::Timestamp;

/// A start in the future, as another machine's clock can give, counts as now.
pub fn has_lasted(since: Timestamp, wait: Duration, now: Timestamp) -> bool {
    Duration::try_from(now.duration_since(since)).unwrap_or_default() >= wait
}
