//! How hard one API may be pressed: a bound on calls in flight, quotas, and its own word.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use leaky_bucket::RateLimiter;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::fault::Fault;
use super::operation::{Call, Quota};

pub(super) const MOST_SEATS: usize = 32;
/// More than one, so that a call that hangs does not hold up all others.
const FEWEST_SEATS: usize = 2;
/// Slow, since finding the limit again costs every caller a pause.
const ANSWERS_FOR_A_SEAT: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

/// Every call to one API goes through its gate.
pub struct Gate {
    seats: Semaphore,
    state: Mutex<State>,
}

struct State {
    seats: usize,
    /// Since the number of seats last changed.
    answers: u32,
    closed_until: Instant,
    /// By name, each made at its first use.
    buckets: BTreeMap<&'static str, Arc<RateLimiter>>,
}

impl Default for Gate {
    fn default() -> Self {
        let state = State {
            seats: MOST_SEATS,
            answers: 0,
            closed_until: Instant::now(),
            buckets: BTreeMap::new(),
        };
        Self { seats: Semaphore::new(MOST_SEATS), state: Mutex::new(state) }
    }
}

impl Gate {
    /// Starts a call when its turn has come, and learns from how it ends.
    pub(super) async fn admit<T>(
        &self,
        call: &Call,
        send: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        if let Some((name, quota)) = call.operation.quota {
            self.bucket(name, quota).acquire_one().await;
        }
        let seat = self.seats.acquire().await.map_err(|it| Fault::permanent(it.to_string()))?;
        while let Some(opening) = self.opens_at() {
            sleep_until(opening).await;
        }
        let result = send.await;

        let mut state = self.state();
        if let Some(pause) = result.as_ref().err().and_then(|fault| fault.slow_down) {
            state.closed_until = state.closed_until.max(Instant::now() + pause.min(LONGEST_PAUSE));
            state.answers = 0;
            if state.seats > FEWEST_SEATS {
                state.seats -= 1;
                seat.forget();
            }
        } else if state.seats < MOST_SEATS {
            state.answers = (state.answers + 1) % ANSWERS_FOR_A_SEAT;
            if state.answers == 0 {
                state.seats += 1;
                self.seats.add_permits(1);
            }
        }
        result
    }

    fn bucket(&self, name: &'static str, Quota { burst, per_second }: Quota) -> Arc<RateLimiter> {
        // A tenth slower than the server, whose clock and latency differ from call to call.
        let interval = Duration::from_millis(1100) / per_second;
        let new = || {
            Arc::new(RateLimiter::builder().max(burst).initial(burst).interval(interval).build())
        };
        Arc::clone(self.state().buckets.entry(name).or_insert_with(new))
    }

    fn opens_at(&self) -> Option<Instant> {
        Some(self.state().closed_until).filter(|until| *until > Instant::now())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// Sends calls all at once, each of which takes 10 ms. Returns the most that overlapped.
    async fn flood(
        gate: &Gate,
        what: impl Into<Call>,
        calls: usize,
        answer: Result<(), Fault>,
    ) -> usize {
        let (flying, most) = (Cell::new(0), Cell::new(0));
        let call = async || {
            flying.update(|it| it + 1);
            most.update(|it| flying.get().max(it));
            sleep(Duration::from_millis(10)).await;
            flying.update(|it| it - 1);
            answer.clone()
        };
        let what = what.into();
        join_all((0..calls).map(|_| gate.admit(&what, call()))).await;
        most.get()
    }

    #[tokio::test(start_paused = true)]
    async fn throttling_closes_the_gate_and_narrows_it_until_answers_widen_it_again() {
        let (gate, pause) = (Gate::default(), Duration::from_secs(3));
        assert_eq!(flood(&gate, "a", 100, Err(Fault::waiting("in use"))).await, MOST_SEATS);
        flood(&gate, "a", 40, Err(Fault::throttled("too many", Some(pause)))).await;
        let refused_at = Instant::now();
        assert_eq!(flood(&gate, "b", 40, Ok(())).await, FEWEST_SEATS);
        assert!(refused_at.elapsed() >= pause);
        assert_eq!(flood(&gate, "b", 5000, Ok(())).await, MOST_SEATS);
    }

    #[tokio::test(start_paused = true)]
    async fn a_quota_lets_its_burst_through_and_then_keeps_under_its_rate() {
        let limited = crate::engine::Operation::limited("a", Quota { burst: 10, per_second: 5 });
        let (gate, start) = (Gate::default(), Instant::now());
        flood(&gate, limited, 10, Ok(())).await;
        flood(&gate, "other", 30, Ok(())).await;
        assert_eq!(start.elapsed().as_millis(), 20);
        flood(&gate, limited, 50, Ok(())).await;
        assert_eq!(start.elapsed().as_secs(), 11);
    }
}
