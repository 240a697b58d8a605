//! The order and the batching of a large drain's moves.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::machine::{Machine, Next, Wait};
use crate::run::Act;

const BETWEEN_WAVES: Duration = Duration::from_secs(1);
/// A pass stops the pods of only so many machines. The rest are decided afresh, since Kubernetes'
/// garbage collector is deleting the same pods, and a termination may be due by then.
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
        given_up: &BTreeSet<String>,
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

/// Puts the most urgent moves first, and says how many one pass should make, if not all.
pub fn prioritise(moves: &mut [(Machine, Next)]) -> Option<usize> {
    // Every node is cordoned before any pod stops, or its replacement could land on the next.
    let cannot_wait = |next: &Next| matches!(next, Next::Do(Act::Terminate(_) | Act::Mark(..)));
    // A machine with a volume has one more wait ahead of it.
    moves.sort_by_key(|(machine, next)| (!cannot_wait(next), machine.attachments.is_empty()));
    let round = SMALLEST_ROUND.max(moves.len() / MOST_ROUNDS);
    let has_pods_to_stop = moves.iter().any(|(_, next)| matches!(next, Next::Do(Act::Stop(_))));
    has_pods_to_stop.then(|| moves.iter().filter(|(_, next)| cannot_wait(next)).count() + round)
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::sync::Arc;

    use tokio::time::advance;

    use super::*;
    use crate::k8s::Node;
    use crate::testing::{at, instance, machine, scope};

    fn terminate() -> Next {
        Next::Do(Act::Terminate(Rc::new(scope().own_instance(&instance("i-1")).unwrap())))
    }

    /// How many of so many drained machines go now, if EC2 allows `allowed` more.
    fn wave(waves: &mut Waves, drained: usize, other: Option<Wait>, allowed: usize) -> usize {
        let moves = std::iter::repeat_with(terminate).take(drained).chain(other.map(Next::Wait));
        let mut moves: Vec<_> = moves.map(|next| (machine("i-1"), next)).collect();
        waves.hold_back(&mut moves, &BTreeSet::new(), |wanted| wanted.min(allowed));
        let sent = moves.iter().filter(|(_, next)| matches!(next, Next::Do(_))).count();
        if sent > 0 {
            waves.note_sent(sent);
        }
        sent
    }

    #[tokio::test(start_paused = true)]
    async fn waves_are_a_second_apart_but_the_last_does_not_wait() {
        let (mut waves, busy) = (Waves::default(), || Some(Wait::Pods(Vec::new())));
        assert_eq!([1, 2].map(|drained| wave(&mut waves, drained, busy(), 99)), [1, 0]);
        advance(BETWEEN_WAVES).await;
        assert_eq!(wave(&mut waves, 3, busy(), 99), 3);
        assert_eq!(wave(&mut waves, 4, Some(Wait::Shutdown), 99), 4);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wave_takes_what_the_rate_limit_has_granted_since_the_last() {
        let mut waves = Waves::default();
        assert_eq!([10, 2, 2].map(|allowed| wave(&mut waves, 50, None, allowed)), [10, 0, 0]);
        advance(BETWEEN_WAVES).await;
        assert_eq!(wave(&mut waves, 40, None, 1), 5);
    }

    #[test]
    fn no_pod_is_stopped_before_every_node_is_marked_and_then_those_with_volumes_go_first() {
        let node = Arc::new(Node::default());
        let mark = Next::Do(Act::Mark(Arc::clone(&node), node.new_mark(at(0), None)));
        let stop = || Next::Do(Act::Stop(Vec::new()));
        let with_volume = Machine { attachments: vec![Arc::default()], ..machine("volume") };
        let mut moves =
            [(machine("plain"), stop()), (with_volume, stop()), (machine("unmarked"), mark)];
        assert_eq!(prioritise(&mut moves), Some(1 + SMALLEST_ROUND));
        assert_eq!(moves.map(|(machine, _)| machine.id), ["unmarked", "volume", "plain"]);
    }
}
