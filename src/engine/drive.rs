//! The loop of one step.

use std::time::Duration;

use tokio::time::sleep;

use super::tracker::{Tracker, Verdict};
use super::{Fault, Outcome, Step};

/// The pause after a pass that wrote something. It then grows to the step's pace.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);

pub(super) async fn drive<S: Step>(step: &mut S, tracker: &mut Tracker) -> Result<Outcome, Fault> {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let findings = step.observe(&tracker.pass()).await?;
        match tracker.weigh(findings) {
            Verdict::Done => return Ok(Outcome::Done),
            Verdict::Stuck(cause) => return Err(Fault::permanent(cause)),
            // Not straight after a write, whose effect may be about to show.
            Verdict::Wait if pause == S::PACE && tracker.has_had_its_turn() => {
                return Ok(Outcome::Waiting);
            }
            Verdict::Wait => pause = (pause * 2).min(S::PACE),
            Verdict::Act(tasks) => {
                let ids = tasks.iter().map(|task| task.id.clone()).collect();
                let failures = step.act(tasks).await;
                tracker.record(ids, failures)?;
                pause = SHORTEST_PAUSE;
            }
        }
        sleep(pause).await;
    }
}
