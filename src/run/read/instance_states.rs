//! What EC2 has said about each instance, across all the reads of a run.
//!
//! One read can lag or leave things out. So an instance that was once seen alive stays on the books
//! until EC2 says `terminated`, and silence counts only when it lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::aws::{Instance, InstanceState, Owned, Scope};
use crate::item::Veto;

const READS_TO_BELIEVE_SILENCE: u32 = 3;
const SHORTEST_SILENCE: SignedDuration = SignedDuration::from_secs(2);
/// EC2 lists a terminated instance for about this long, so it cannot vanish unseen any sooner.
const EC2_MEMORY: SignedDuration = SignedDuration::from_hours(1);
/// Shutting down cannot be undone, so silence after it only has to outlast a lagging read.
const LAG: SignedDuration = SignedDuration::from_mins(1);

/// What EC2 last said of a machine's instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    /// The machine's records name no instance.
    #[default]
    Unlaunched,
    Owned(Rc<Owned<Instance>>),
    /// It is alive, and the veto says why it does not count as this cluster's.
    Foreign(Rc<Instance>, Veto),
    Terminated,
    /// EC2 does not list it. That is evidence only once `is_settled`.
    Missing {
        lasted: Duration,
        is_settled: bool,
    },
}

impl Presence {
    fn of(instance: &Instance, scope: &Scope) -> Self {
        match scope.own_instance(instance) {
            _ if instance.state == InstanceState::Terminated => Self::Terminated,
            Ok(owned) => Self::Owned(owned.into()),
            Err(veto) => Self::Foreign(instance.clone().into(), veto),
        }
    }

    /// The instance, if the last read found it alive.
    pub fn seen(&self) -> Option<&Instance> {
        match self {
            Self::Owned(instance) => Some(instance),
            Self::Foreign(instance, _) => Some(instance),
            Self::Unlaunched | Self::Terminated | Self::Missing { .. } => None,
        }
    }
}

#[derive(Default)]
struct Entry {
    presence: Presence,
    silent_reads: u32,
    silent_since: Option<Timestamp>,
    /// How many scans there had been when EC2 was last asked for this instance.
    last_scan: u64,
    /// For an owned instance, until when EC2 must still list it. Silence before then is not
    /// believed.
    expected_until: Option<Timestamp>,
}

/// The presence of every instance that the run has seen or asked for.
#[derive(Default)]
pub struct InstanceStates {
    entries: BTreeMap<String, Entry>,
    /// How many full listings of the cluster's instances there have been.
    pub scans: u64,
    /// When any instance was last seen to change.
    pub(super) changed_at: Timestamp,
    /// When an owned instance last turned up.
    pub(super) arrived_at: Timestamp,
    /// When an owned instance was last seen alive or ending.
    pub(super) alive_at: Timestamp,
}

impl InstanceStates {
    pub fn presence(&self, id: &str) -> Option<&Presence> {
        self.entries.get(id).map(|entry| &entry.presence)
    }

    /// Everything alive, and every owned instance that has vanished unexplained.
    pub fn unfinished(&self) -> impl Iterator<Item = (&String, &Presence)> {
        let is_unfinished = |entry: &Entry| match entry.presence {
            Presence::Missing { is_settled, .. } => !is_settled && entry.expected_until.is_some(),
            _ => entry.presence.seen().is_some(),
        };
        let unfinished = self.entries.iter().filter(move |(_, entry)| is_unfinished(entry));
        unfinished.map(|(id, entry)| (id, &entry.presence))
    }

    /// Forgets every instance but the unfinished ones, and those that the last read asked for in
    /// vain.
    pub fn forget_the_finished(&mut self) {
        let unfinished: BTreeSet<_> = self.unfinished().map(|(id, _)| id.clone()).collect();
        self.entries.retain(|id, entry| {
            unfinished.contains(id) || (entry.silent_reads > 0 && entry.last_scan == self.scans)
        });
    }

    /// The ids that a tag scan left unaccounted for. `wanted` are those that records name.
    pub fn to_look_up(&self, wanted: &BTreeSet<&str>, scanned: &[Instance]) -> Vec<String> {
        let scanned: BTreeSet<_> = scanned.iter().map(|instance| instance.id.as_str()).collect();
        let mut ids = wanted.clone();
        ids.extend(self.unfinished().map(|(id, _)| id.as_str()));
        ids.retain(|id| !scanned.contains(id) && self.presence(id) != Some(&Presence::Terminated));
        ids.into_iter().map(str::to_owned).collect()
    }

    /// The ids among `wanted` that EC2 has not shown, and those of instances that have vanished
    /// unexplained.
    ///
    /// A settled silence is among them, since records must not be removed on an old one.
    pub fn unanswered(&self, wanted: &BTreeSet<&str>) -> Vec<String> {
        let is_silent = |it: &Presence| matches!(it, Presence::Missing { .. });
        let vanished =
            self.unfinished().filter(|(id, it)| is_silent(it) && !wanted.contains(id.as_str()));
        let named = wanted.iter().copied().filter(|id| self.presence(id).is_none_or(is_silent));
        named.map(str::to_owned).chain(vanished.map(|(id, _)| id.clone())).collect()
    }

    pub fn shutting_down(&self) -> Vec<String> {
        let terminating =
            self.unfinished().filter(|(_, it)| it.seen().is_some_and(Instance::is_deleting));
        terminating.map(|(id, _)| id.clone()).collect()
    }

    pub(in crate::run) fn owned(&self) -> usize {
        self.unfinished().filter(|(_, it)| matches!(it, Presence::Owned(_))).count()
    }

    /// Marks an instance as shutting down, since EC2 has accepted its termination. The next scan
    /// corrects this if that came to nothing.
    pub fn note_shutdown(&mut self, id: &str, scope: &Scope, now: Timestamp) {
        self.changed_at = now;
        if let Some(Entry { presence, .. }) = self.entries.get_mut(id)
            && let Some(seen) = presence.seen()
        {
            let instance = Instance { state: InstanceState::ShuttingDown, ..seen.clone() };
            *presence = Presence::of(&instance, scope);
        }
    }

    /// Takes in one complete read: what it found, and the ids that it asked for.
    pub fn record(&mut self, found: &[Instance], asked: &[String], scope: &Scope, now: Timestamp) {
        for instance in found {
            let presence = Presence::of(instance, scope);
            let expected_for = if instance.is_deleting() { LAG } else { EC2_MEMORY };
            let expected_until = matches!(presence, Presence::Owned(_)).then(|| now + expected_for);
            let was_owned =
                self.entries.get(&instance.id).is_some_and(|it| it.expected_until.is_some());
            if expected_until.is_some() && !was_owned {
                self.arrived_at = now;
            }
            if expected_until.is_some() || was_owned {
                self.alive_at = now;
            }
            if self.presence(&instance.id) != Some(&presence) {
                self.changed_at = now;
            }
            let entry =
                Entry { presence, last_scan: self.scans, expected_until, ..Entry::default() };
            self.entries.insert(instance.id.clone(), entry);
        }
        let found: BTreeSet<_> = found.iter().map(|instance| &instance.id).collect();
        for id in asked.iter().filter(|id| !found.contains(id)) {
            let entry = self.entries.entry(id.clone()).or_default();
            let lasted = now.duration_since(*entry.silent_since.get_or_insert(now));
            entry.silent_reads += 1;
            entry.last_scan = self.scans;
            self.changed_at = now;
            let is_settled = entry.silent_reads >= READS_TO_BELIEVE_SILENCE
                && lasted >= SHORTEST_SILENCE
                && entry.expected_until.is_none_or(|until| now >= until);
            entry.presence = Presence::Missing { lasted: lasted.unsigned_abs(), is_settled };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, instance, scope};

    fn read(states: &mut InstanceStates, found: &[Instance], second: i64) {
        let asked = states.to_look_up(&BTreeSet::from(["i-1"]), found);
        states.record(found, &asked, &scope(), at(second));
    }

    fn is_settled(states: &InstanceStates) -> bool {
        matches!(states.presence("i-1"), Some(Presence::Missing { is_settled: true, .. }))
    }

    #[test]
    fn silence_takes_several_reads_and_some_time() {
        for (seconds, settled) in [(&[0, 9][..], false), (&[0, 0, 1], false), (&[0, 1, 2], true)] {
            let mut states = InstanceStates::default();
            for second in seconds {
                read(&mut states, &[], *second);
            }
            assert_eq!(is_settled(&states), settled, "{seconds:?}");
            assert_eq!(states.unanswered(&BTreeSet::from(["i-1"])), ["i-1"]);
        }
    }

    #[test]
    fn an_instance_seen_alive_cannot_just_vanish() {
        for (state, believed_at) in
            [(InstanceState::Running, 3600), (InstanceState::ShuttingDown, 60)]
        {
            let mut states = InstanceStates::default();
            read(&mut states, &[Instance { state, ..instance("i-1") }], 0);
            for second in [1, 2, 3, believed_at - 1] {
                read(&mut states, &[], second);
            }
            assert!(!is_settled(&states));
            assert_eq!(states.to_look_up(&BTreeSet::new(), &[]), ["i-1"]);
            read(&mut states, &[], believed_at);
            assert!(is_settled(&states) && states.unfinished().next().is_none());
        }
    }

    #[test]
    fn an_accepted_termination_is_awaited_and_proves_nothing() {
        let mut states = InstanceStates::default();
        read(&mut states, &[instance("i-1")], 0);
        states.note_shutdown("i-1", &scope(), at(0));
        assert_eq!(states.shutting_down(), ["i-1"]);
        read(&mut states, &[instance("i-1")], 1);
        assert_eq!((states.shutting_down().len(), states.owned()), (0, 1));
        states.note_shutdown("i-1", &scope(), at(0));
        for second in [2, 3, 4, 3599] {
            read(&mut states, &[], second);
        }
        assert_eq!(states.unanswered(&BTreeSet::from(["i-2"])), ["i-2", "i-1"]);
    }

    #[test]
    fn a_terminated_instance_is_not_asked_for_again() {
        let mut states = InstanceStates::default();
        read(&mut states, &[Instance { state: InstanceState::Terminated, ..instance("i-1") }], 0);
        read(&mut states, &[], 1);
        assert_eq!(states.presence("i-1"), Some(&Presence::Terminated));
    }
}
