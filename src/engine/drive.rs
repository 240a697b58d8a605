//! The loop of one step.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::event::Outcome;
use super::fault::Fault;
use super::step::Step;
use super::tracker::{Directive, Tracker};

/// The pause after a pass that wrote something. It then grows to the step's pace.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// A step that only waits rests this many times as long as it has computed, so that on a large
/// cluster it does not keep a core busy.
const REST_PER_EFFORT: u32 = 4;
const LONGEST_EARNED_REST: Duration = Duration::from_secs(2);
/// A step does not yield straight after an accepted write, whose effect may be about to show.
const QUIET_BEFORE_YIELDING: Duration = Duration::from_millis(1500);

pub(super) async fn drive<S: Step>(step: &mut S, tracker: &mut Tracker) -> Result<Outcome, Fault> {
    let (mut pause, mut accepted_at) = (SHORTEST_PAUSE, Instant::now());
    loop {
        let look = async {
            let findings = step.observe(&tracker.pass()).await?;
            Ok::<_, Fault>(tracker.weigh(findings))
        };
        let (next, effort) = with_effort(look).await;
        match next? {
            Directive::Done => return Ok(Outcome::Done),
            Directive::Incomplete(cause) => return Ok(Outcome::Incomplete { cause }),
            Directive::Stuck(cause) => return Err(Fault::permanent(cause)),
            Directive::Wait
                if accepted_at.elapsed() >= QUIET_BEFORE_YIELDING && tracker.has_had_its_turn() =>
            {
                return Ok(Outcome::Waiting);
            }
            Directive::Wait => {
                pause = (pause * 2).min(step.pace());
                let earned = (effort * REST_PER_EFFORT).clamp(SHORTEST_PAUSE, LONGEST_EARNED_REST);
                sleep(earned).await;
                step.rest(pause.saturating_sub(earned)).await;
            }
            Directive::Act(tasks) => {
                let ids: Vec<_> = tasks.iter().map(|task| task.id.clone()).collect();
                let failures = step.act(tasks).await;
                if failures.len() < ids.len() {
                    accepted_at = Instant::now();
                }
                tracker.record(ids, failures)?;
                pause = SHORTEST_PAUSE;
                sleep(pause).await;
            }
        }
    }
}

/// Also returns how long `work` has computed, without the time that it has waited.
async fn with_effort<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let (mut work, mut effort) = (pin!(work), Duration::ZERO);
    let polled = poll_fn(|context| {
        let start = Instant::now();
        let state = work.as_mut().poll(context);
        effort += start.elapsed();
        state
    });
    (polled.await, effort)
}
