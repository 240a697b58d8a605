//! The order and the batching of a large drain's moves.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::machine::{Act, Machine, Next, Wait};

const BETWEEN_WAVES: Duration = Duration::from_secs(1);
/// A pass stops pods on, or releases, only so many machines. The rest are decided afresh, since
/// Kubernetes' garbage collector is deleting the same pods, and a termination may be due by then.
const SMALLEST_ROUND: usize = 16;
const MOST_ROUNDS: usize = 16;

/// Gathers terminations into few calls.
#[derive(Default)]
pub struct Waves {
    last: Option<Instant>,
    /// Drawn from EC2's rate limit, and not yet used.
    reserved: usize,
}

impl Waves {
    /// Holds back the terminations that are not to be sent in this pass.
    ///
    /// `reserve` grants up to so many more. Those in `given_up` will not be sent anyway.
    pub fn hold_back(
        &mut self,
        moves: &mut [(Machine, Next)],
        given_up: &HashSet<String>,
        reserve: impl FnOnce(usize) -> usize,
    ) {
        let live = moves.iter_mut().filter(|(machine, _)| !given_up.contains(&machine.id));
        let (drained, others): (Vec<_>, Vec<_>) = live
            .map(|(_, next)| next)
            .partition(|next| matches!(next, Next::Do(Act::Terminate(_))));
        self.reserved += reserve(drained.len().saturating_sub(self.reserved));
        // The last wave decides when the step ends, so it does not wait.
        let is_last =
            self.reserved >= drained.len() && !others.iter().any(|next| is_draining(next));
        let is_due = is_last || self.last.is_none_or(|at| at.elapsed() >= BETWEEN_WAVES);
        for next in drained.into_iter().skip(if is_due { self.reserved } else { 0 }) {
            *next = Next::Wait(Wait::Wave);
        }
    }

    pub fn note_sent(&mut self, instances: usize) {
        (self.last, self.reserved) =
            (Some(Instant::now()), self.reserved.saturating_sub(instances));
    }
}

fn is_draining(next: &Next) -> bool {
    matches!(
        next,
        Next::Do(Act::Mark(..) | Act::Stop(_))
            | Next::Wait(Wait::LateBindings | Wait::Pods(_) | Wait::Volumes(_))
    )
}

/// Puts the most urgent moves first, and says how many of them one pass should make.
pub fn prioritise(moves: &mut [(Machine, Next)]) -> usize {
    // Every node is cordoned before any pod stops, or its replacement could land on the next.
    let cannot_wait = |next: &Next| matches!(next, Next::Do(Act::Terminate(_) | Act::Mark(..)));
    // A machine with a volume has one more wait ahead of it.
    moves.sort_by_key(|(machine, next)| (!cannot_wait(next), machine.attachments.is_empty()));
    let round = SMALLEST_ROUND.max(moves.len() / MOST_ROUNDS);
    moves.iter().filter(|(_, next)| cannot_wait(next)).count() + round
}
