//! The loop of one step.

use std::time::Duration;

use tokio::time::sleep;

use super::tracker::{Tracker, Verdict};
use super::{Fault, Step};

/// The pause after a pass that wrote something. It then grows to the step's pace.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);

pub(super) async fn drive<S: Step>(step: &mut S, tracker: &mut Tracker) -> Result<(), Fault> {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let findings = step.observe(&tracker.pass()).await?;
        match tracker.weigh(findings) {
            Verdict::Done => return Ok(()),
            Verdict::Stuck(cause) => return Err(Fault::permanent(cause)),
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
