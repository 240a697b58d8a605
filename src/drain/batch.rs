//! Orders the moves of a large drain, and gathers its terminations into few calls. Pure.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::machine::Machine;
use super::moves::{Next, Wait};
use crate::run::Act;

const BETWEEN_BATCHES: SignedDuration = SignedDuration::from_secs(1);
/// EC2's token bucket for terminations holds 1,000 instances, and gains 20 a second.
const MOST_AT_ONCE: i32 = 1000;
/// The time for the bucket to gain one instance, with a margin of a tenth.
const PER_INSTANCE: SignedDuration = SignedDuration::from_millis(55);
/// A pass stops the pods of only so many machines. The rest are decided afresh, since Kubernetes'
/// garbage collector is deleting the same pods, and a termination may be due by then.
const SMALLEST_ROUND: usize = 16;
const MOST_ROUNDS: usize = 16;

/// The pacing of terminations: a model of EC2's rate limit, on the steady clock.
#[derive(Default)]
pub struct Terminations {
    /// When the last batch was sent.
    last: Timestamp,
    /// When EC2's bucket will be full again.
    refilled_at: Timestamp,
}

impl Terminations {
    /// Turns the terminations that must wait for a later batch into [`Wait::Batch`]. The machines
    /// in `given_up` do not count, since nothing is sent for them anyway.
    pub fn defer(
        &self,
        moves: &mut [(Machine, Next)],
        given_up: &BTreeSet<String>,
        now: Timestamp,
    ) {
        let pending = moves.iter_mut().filter(|(machine, _)| !given_up.contains(&machine.id));
        let (drained, others): (Vec<_>, Vec<_>) = pending
            .map(|(_, next)| next)
            .partition(|next| matches!(next, Next::Do(Act::Terminate(_))));
        let owed = self.refilled_at.max(now).duration_since(now);
        let allowed = (PER_INSTANCE * MOST_AT_ONCE - owed).as_millis() / PER_INSTANCE.as_millis();
        let allowed = usize::try_from(allowed).unwrap_or(0);
        // The last batch decides when the step ends, so it does not wait.
        let is_last = allowed >= drained.len() && !others.iter().any(|next| is_draining(next));
        let is_due = is_last || now.duration_since(self.last) >= BETWEEN_BATCHES;
        for next in drained.into_iter().skip(if is_due { allowed } else { 0 }) {
            *next = Next::Wait(Wait::Batch);
        }
    }

    pub fn note_sent(&mut self, instances: usize, now: Timestamp) {
        let cost = PER_INSTANCE * instances.try_into().unwrap_or(MOST_AT_ONCE);
        (self.last, self.refilled_at) = (now, self.refilled_at.max(now) + cost);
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

    use super::*;
    use crate::k8s::Node;
    use crate::testing::{at, instance, machine, scope};

    /// How many of so many drained machines go at that second.
    fn batch(
        terminations: &mut Terminations,
        drained: usize,
        other: Option<Wait>,
        second: i64,
    ) -> usize {
        let terminate =
            Next::Do(Act::Terminate(Rc::new(scope().own_instance(&instance("i-1")).unwrap())));
        let moves = std::iter::repeat_n(terminate, drained).chain(other.map(Next::Wait));
        let mut moves: Vec<_> = moves.map(|next| (machine("i-1"), next)).collect();
        terminations.defer(&mut moves, &BTreeSet::new(), at(second));
        let sent = moves.iter().filter(|(_, next)| matches!(next, Next::Do(_))).count();
        if sent > 0 {
            terminations.note_sent(sent, at(second));
        }
        sent
    }

    #[test]
    fn batches_are_a_second_apart_but_the_last_does_not_wait() {
        let (mut it, busy) = (Terminations::default(), || Some(Wait::Pods(Vec::new())));
        assert_eq!(
            [(1, 0), (2, 0), (3, 1)].map(|(drained, second)| batch(
                &mut it,
                drained,
                busy(),
                second
            )),
            [1, 0, 3]
        );
        assert_eq!(batch(&mut it, 4, Some(Wait::Shutdown), 1), 4);
    }

    #[test]
    fn a_batch_takes_what_ec2s_bucket_has_gained_since_the_last() {
        let mut it = Terminations::default();
        assert_eq!(
            [0, 0, 1, 11, 3600].map(|second| batch(&mut it, 2000, None, second)),
            [1000, 0, 18, 182, 1000]
        );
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
