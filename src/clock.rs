//! The one clock. A time on an object is compared with its server's time, never with the runner's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer};
use tokio::time::Instant;

/// A `Date` header counts whole seconds.
const RESOLUTION: Duration = Duration::from_secs(1);

/// A server that stamps times on its objects by a clock of its own.
#[derive(Clone, Copy, Debug)]
pub enum Server {
    Kubernetes,
    Aws,
}

/// A clock that tells the time of Kubernetes and of AWS.
///
/// It runs on the monotonic clock, and is set by the `Date` of each answer. Clones share the
/// setting.
#[derive(Clone, Debug)]
pub struct Clock {
    origin: (Timestamp, Instant),
    leads: Arc<Mutex<Leads>>,
}

/// How far each server is ahead of [`Now::steady`].
#[derive(Debug, Default)]
struct Leads {
    kubernetes: SignedDuration,
    aws: SignedDuration,
}

/// One moment, by the clocks of Kubernetes, of AWS and of lastout itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub kubernetes: Timestamp,
    pub aws: Timestamp,
    /// The time for lastout's own waits. It never jumps, and says nothing of a time on an object.
    pub steady: Timestamp,
}

impl Clock {
    /// Starts at the system's time, a first guess that stands for as long as the servers agree.
    #[expect(clippy::disallowed_methods, reason = "the one place that reads the system's time")]
    pub fn start() -> Self {
        Self::starting_at(Timestamp::now())
    }

    /// Starts at `guess` in place of the system's time, as a simulation needs.
    pub fn starting_at(guess: Timestamp) -> Self {
        Self { origin: (guess, Instant::now()), leads: Arc::default() }
    }

    pub(crate) fn now(&self) -> Now {
        let steady = self.steady();
        let leads = self.leads();
        let ahead = |lead| steady.checked_add(lead).unwrap_or(steady);
        Now { kubernetes: ahead(leads.kubernetes), aws: ahead(leads.aws), steady }
    }

    /// Takes in the `Date` of an answer that has been at most `latency` on its way.
    ///
    /// The clock moves no further than the header demands. Set anew by each answer, it would jump
    /// back and forth within the second, and cut a short wait to nothing.
    pub(crate) fn hear(&self, server: Server, date: &str, latency: Duration) {
        let Ok(date) = DateTimeParser::new().parse_timestamp(date) else { return };
        let least = date.duration_since(self.steady());
        let most = least.saturating_add((RESOLUTION + latency).try_into().unwrap_or_default());
        let mut leads = self.leads();
        let lead = match server {
            Server::Kubernetes => &mut leads.kubernetes,
            Server::Aws => &mut leads.aws,
        };
        *lead = (*lead).clamp(least, most);
    }

    fn steady(&self) -> Timestamp {
        let (time, instant) = self.origin;
        time.checked_add(instant.elapsed()).unwrap_or(Timestamp::MAX)
    }

    fn leads(&self) -> MutexGuard<'_, Leads> {
        self.leads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether `wait` has passed since `since`. A start in the future, as another machine's clock can
/// give, counts as now.
pub fn has_lasted(since: Timestamp, wait: Duration, now: Timestamp) -> bool {
    Duration::try_from(now.duration_since(since)).unwrap_or_default() >= wait
}

/// Reads a time on an object. Kubernetes allows the whole year 9999, and jiff all but its last day.
pub fn saturating<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Timestamp>, D::Error> {
    let read = |text: String| match text.parse() {
        Err(_) if text.starts_with("9999-12-") => Ok(Timestamp::MAX),
        parsed => parsed.map_err(serde::de::Error::custom),
    };
    Option::deserialize(from)?.map(read).transpose()
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::testing::at;

    fn date(second: i64) -> String {
        at(second).strftime("%a, %d %b %Y %T GMT").to_string()
    }

    #[tokio::test(start_paused = true)]
    async fn each_server_sets_its_own_time_and_none_sets_the_steady_one() {
        let clock = Clock::starting_at(at(0));
        clock.hear(Server::Kubernetes, &date(-240), Duration::ZERO);
        clock.hear(Server::Aws, &date(3600), Duration::ZERO);
        clock.hear(Server::Aws, "yesterday", Duration::ZERO);
        advance(Duration::from_secs(5)).await;
        let Now { kubernetes, aws, steady } = clock.now();
        assert_eq!([kubernetes, aws, steady], [at(-234), at(3605), at(5)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_date_that_fits_does_not_move_it() {
        let clock = Clock::starting_at(at(0));
        advance(Duration::from_millis(3900)).await;
        clock.hear(Server::Kubernetes, &date(3), Duration::ZERO);
        clock.hear(Server::Kubernetes, &date(0), Duration::from_secs(3));
        assert_eq!(clock.now().kubernetes, clock.now().steady);
    }
}
