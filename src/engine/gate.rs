//! How hard one API may be pressed: a bound on calls in flight, quotas, and its own word.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use leaky_bucket::RateLimiter;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::{Call, Fault};

pub(super) const MOST_SEATS: usize = 32;
/// More than one, so that a call that hangs does not hold up all others.
const FEWEST_SEATS: usize = 2;
/// Slow, since finding the limit again costs every caller a pause.
const ANSWERS_FOR_A_SEAT: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

/// A token bucket that the server keeps.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub burst: usize,
    pub per_second: u32,
}

/// Every call to one API goes through its gate.
pub struct Gate {
    seats: Semaphore,
    state: Mutex<State>,
    /// By the name of their quota.
    buckets: BTreeMap<&'static str, RateLimiter>,
}

struct State {
    seats: usize,
    /// Since the number of seats last changed.
    answers: u32,
    closed_until: Instant,
}

impl Gate {
    pub fn new(quotas: &[(&'static str, Quota)]) -> Self {
        let bucket = |&(name, Quota { burst, per_second })| {
            // A tenth slower than the server, whose clock and latency differ from call to call.
            let interval = Duration::from_millis(1100) / per_second;
            let limiter =
                RateLimiter::builder().max(burst).initial(burst).interval(interval).build();
            (name, limiter)
        };
        Self {
            seats: Semaphore::new(MOST_SEATS),
            state: Mutex::new(State {
                seats: MOST_SEATS,
                answers: 0,
                closed_until: Instant::now(),
            }),
            buckets: quotas.iter().map(bucket).collect(),
        }
    }

    /// Takes as many of `wanted` tokens as a quota has now, and says how many that was.
    pub fn draw(&self, quota: &str, wanted: usize) -> usize {
        let Some(bucket) = self.buckets.get(quota) else { return wanted };
        (0..wanted).take_while(|_| bucket.try_acquire(1)).count()
    }

    /// Starts a call when its turn has come, and learns from how it ends.
    pub(super) async fn admit<T>(
        &self,
        call: &Call,
        send: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        if let Some(bucket) = self.buckets.get(call.quota) {
            bucket.acquire_one().await;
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
        what: &'static str,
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
        let (gate, pause) = (Gate::new(&[]), Duration::from_secs(3));
        assert_eq!(flood(&gate, "a", 100, Err(Fault::waiting("in use"))).await, MOST_SEATS);
        flood(&gate, "a", 40, Err(Fault::throttled("too many", Some(pause)))).await;
        let refused_at = Instant::now();
        assert_eq!(flood(&gate, "b", 40, Ok(())).await, FEWEST_SEATS);
        assert!(refused_at.elapsed() >= pause);
        assert_eq!(flood(&gate, "b", 5000, Ok(())).await, MOST_SEATS);
    }

    #[tokio::test(start_paused = true)]
    async fn a_quota_lets_its_burst_through_and_then_keeps_under_its_rate() {
        let (gate, start) =
            (Gate::new(&[("a", Quota { burst: 10, per_second: 5 })]), Instant::now());
        flood(&gate, "a", 10, Ok(())).await;
        flood(&gate, "other", 30, Ok(())).await;
        assert_eq!((start.elapsed().as_millis(), gate.draw("a", 3)), (20, 0));
        flood(&gate, "a", 50, Ok(())).await;
        assert_eq!(start.elapsed().as_secs(), 11);
        sleep(Duration::from_mins(1)).await;
        assert_eq!([gate.draw("a", 4), gate.draw("a", 99), gate.draw("other", 99)], [4, 6, 99]);
    }
}
