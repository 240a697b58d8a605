//! Tells one step what to do next: write, rest or end. It makes no call itself.

use std::future::poll_fn;
use std::hash::Hash;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::event::Outcome;
use super::fault::Fault;
use super::findings::Findings;
use super::pass::{Failures, Pass};
use super::tracker::{Directive, Tracker};

/// The pause after a pass that wrote something. It then grows to the step's pace.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// A step that only waits rests this many times as long as it has computed, so that on a large
/// cluster it does not keep a core busy.
const REST_PER_EFFORT: u32 = 4;
const LONGEST_EARNED_REST: Duration = Duration::from_secs(2);
/// A step does not yield straight after an accepted write, whose effect may be about to show.
const WAIT_BEFORE_YIELDING: Duration = Duration::from_millis(1500);

/// A step that backs off rests for the time since it last saw a change, divided by this. So it
/// notices the next change late by about that fraction at most.
const IDLE_TIME_PER_REST: u32 = 30;
const LONGEST_REST: Duration = Duration::from_secs(10);

/// The engine's side of one running step.
///
/// The step's loop calls [`next`](Self::next) and does as it is told. It reports each round of
/// writes to [`record`](Self::record), and after each [`Directive::Rest`] it rests for as long as
/// [`rest`](Self::rest) says.
pub struct Supervisor {
    pub(super) tracker: Tracker,
    pause: Duration,
    /// The part of `pause` that [`Self::next`] has slept already, to make up for its computing.
    earned: Duration,
    accepted_at: Instant,
    /// When a write was last sent, or an item last came or went.
    changed_at: Instant,
    /// The ids of the writes that are being sent.
    sending: Vec<String>,
}

impl Supervisor {
    pub(super) fn new(tracker: Tracker) -> Self {
        Self {
            tracker,
            pause: SHORTEST_PAUSE,
            earned: Duration::ZERO,
            accepted_at: Instant::now(),
            changed_at: Instant::now(),
            sending: Vec::new(),
        }
    }

    /// Makes one pass with `observe`, and sets what it finds against the earlier attempts.
    pub async fn next<W: Hash>(
        &mut self,
        observe: impl AsyncFnOnce(&Pass) -> Result<Findings<W>, Fault>,
    ) -> Result<Directive<W>, Fault> {
        let tracker = &mut self.tracker;
        let items = tracker.items.len();
        let pass = async {
            let findings = observe(&tracker.pass()).await?;
            tracker.weigh(findings)
        };
        let (directive, effort) = with_effort(pass).await;
        if items != self.tracker.items.len() || !matches!(directive, Ok(Directive::Rest)) {
            self.changed_at = Instant::now();
        }
        let may_yield = self.accepted_at.elapsed() >= WAIT_BEFORE_YIELDING;
        match &directive {
            Ok(Directive::Rest) if may_yield && self.tracker.is_time_to_yield() => {
                return Ok(Directive::End(Outcome::Waiting));
            }
            Ok(Directive::Rest) => {
                self.earned = (effort * REST_PER_EFFORT).clamp(SHORTEST_PAUSE, LONGEST_EARNED_REST);
                sleep(self.earned).await;
            }
            Ok(Directive::Send(tasks)) => {
                self.sending = tasks.iter().map(|task| task.id.clone()).collect();
            }
            Ok(Directive::End(_)) | Err(_) => {}
        }
        directive
    }

    /// How long the step may rest now. That doubles with each idle pass, up to the step's `pace`.
    /// If it `backs_off`, it goes on growing for as long as nothing changes.
    pub fn rest(&mut self, pace: Duration, backs_off: bool) -> Duration {
        let backoff = (self.changed_at.elapsed() / IDLE_TIME_PER_REST).min(LONGEST_REST);
        self.pause = (self.pause * 2).min(if backs_off { pace.max(backoff) } else { pace });
        self.pause.saturating_sub(self.earned)
    }

    /// Notes how the last round of writes has fared. A fatal fault among them ends the step.
    pub async fn record(&mut self, failures: Failures) -> Result<(), Fault> {
        if failures.len() < self.sending.len() {
            self.accepted_at = Instant::now();
        }
        self.tracker.record(std::mem::take(&mut self.sending), failures)?;
        self.pause = SHORTEST_PAUSE;
        sleep(self.pause).await;
        Ok(())
    }
}

/// Runs `work`, and measures how long it has computed, without the time that it has waited.
async fn with_effort<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let mut work = pin!(work);
    let mut effort = Duration::ZERO;
    let polled = poll_fn(|context| {
        let start = Instant::now();
        let state = work.as_mut().poll(context);
        effort += start.elapsed();
        state
    });
    (polled.await, effort)
}
