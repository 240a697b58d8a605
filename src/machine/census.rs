//! What EC2 has said about each instance, across all the reads of a run.
//!
//! One read can lag or leave things out. So an instance that was once seen alive stays on the books
//! until EC2 says `terminated`, and silence counts only when it lasts.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};

use crate::aws::{Instance, InstanceState, Owned, Scope, Veto};

const READS_TO_BELIEVE_SILENCE: u32 = 3;
const SHORTEST_SILENCE: SignedDuration = SignedDuration::from_secs(2);
/// EC2 lists a terminated instance for about this long, so it cannot vanish unseen any sooner.
const EC2_MEMORY: SignedDuration = SignedDuration::from_hours(1);
/// Shutting down cannot be undone, so silence after it only has to outlast a lagging read.
const LAG: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The records name no instance.
    Unlaunched,
    Owned(Rc<Owned<Instance>>),
    Foreign(Rc<Instance>, Veto),
    Terminated,
    /// EC2 does not list it. That is evidence only once `is_settled`.
    Missing {
        since: Timestamp,
        is_settled: bool,
    },
}

impl Presence {
    /// The instance, if the last read found it alive.
    pub fn seen(&self) -> Option<&Instance> {
        match self {
            Self::Owned(instance) => Some(instance),
            Self::Foreign(instance, _) => Some(instance),
            Self::Unlaunched | Self::Terminated | Self::Missing { .. } => None,
        }
    }
}

struct Entry {
    presence: Presence,
    silent_reads: u32,
    last_read: u64,
    /// Until then, a silent EC2 is contradicting itself about an instance of ours.
    expected_until: Option<Timestamp>,
}

#[derive(Default)]
pub struct Census {
    entries: BTreeMap<String, Entry>,
    pub reads: u64,
}

impl Census {
    pub fn presence(&self, id: &str) -> Option<&Presence> {
        self.entries.get(id).map(|entry| &entry.presence)
    }

    /// Everything alive, and every owned instance that has vanished unexplained.
    pub fn unfinished(&self) -> impl Iterator<Item = (&String, &Presence)> {
        let is_unfinished = |entry: &Entry| match entry.presence {
            Presence::Missing { is_settled, .. } => !is_settled && entry.expected_until.is_some(),
            _ => entry.presence.seen().is_some(),
        };
        self.entries
            .iter()
            .filter(move |(_, entry)| is_unfinished(entry))
            .map(|(id, it)| (id, &it.presence))
    }

    /// Keeps what is alive, and what the last read still had to ask for.
    pub fn forget_the_finished(&mut self) {
        let unfinished: HashSet<_> = self.unfinished().map(|(id, _)| id.clone()).collect();
        self.entries.retain(|id, entry| {
            unfinished.contains(id) || (entry.silent_reads > 0 && entry.last_read == self.reads)
        });
    }

    /// The ids that a tag scan left unaccounted for. `wanted` are those that records name.
    pub fn to_look_up(&self, wanted: &HashSet<&str>, scanned: &[Instance]) -> Vec<String> {
        let scanned: HashSet<_> = scanned.iter().map(|instance| instance.id.as_str()).collect();
        let mut ids: Vec<_> = (self
            .unfinished()
            .map(|(id, _)| id.as_str())
            .chain(wanted.iter().copied()))
        .filter(|id| !scanned.contains(id) && self.presence(id) != Some(&Presence::Terminated))
        .map(str::to_owned)
        .collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Takes in one complete read: what it found, and the ids that it asked for.
    pub fn record(&mut self, found: &[Instance], asked: &[String], scope: &Scope, now: Timestamp) {
        self.reads += 1;
        for instance in found {
            let (presence, expected_for) = match (instance.state, scope.own_instance(instance)) {
                (InstanceState::Terminated, _) => (Presence::Terminated, None),
                (InstanceState::ShuttingDown, Ok(owned)) => {
                    (Presence::Owned(owned.into()), Some(LAG))
                }
                (_, Ok(owned)) => (Presence::Owned(owned.into()), Some(EC2_MEMORY)),
                (_, Err(veto)) => (Presence::Foreign(instance.clone().into(), veto), None),
            };
            let expected_until = expected_for.map(|span| now + span);
            self.entries.insert(
                instance.id.clone(),
                Entry { presence, silent_reads: 0, last_read: self.reads, expected_until },
            );
        }
        let found: HashSet<_> = found.iter().map(|instance| &instance.id).collect();
        for id in asked.iter().filter(|id| !found.contains(id)) {
            let unseen = || Entry {
                presence: Presence::Unlaunched,
                silent_reads: 0,
                last_read: 0,
                expected_until: None,
            };
            let entry = self.entries.entry(id.clone()).or_insert_with(unseen);
            let since =
                if let Presence::Missing { since, .. } = entry.presence { since } else { now };
            (entry.silent_reads, entry.last_read) = (entry.silent_reads + 1, self.reads);
            let is_settled = entry.silent_reads >= READS_TO_BELIEVE_SILENCE
                && now.duration_since(since) >= SHORTEST_SILENCE
                && entry.expected_until.is_none_or(|until| now >= until);
            entry.presence = Presence::Missing { since, is_settled };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, instance, scope};

    fn read(census: &mut Census, found: &[Instance], second: i64) {
        let asked = census.to_look_up(&HashSet::from(["i-1"]), found);
        census.record(found, &asked, &scope(), at(second));
    }

    fn is_settled(census: &Census) -> bool {
        matches!(census.presence("i-1"), Some(Presence::Missing { is_settled: true, .. }))
    }

    #[test]
    fn silence_takes_several_reads_and_some_time() {
        for (seconds, settled) in [(&[0, 9][..], false), (&[0, 0, 1], false), (&[0, 1, 2], true)] {
            let mut census = Census::default();
            for second in seconds {
                read(&mut census, &[], *second);
            }
            assert_eq!(is_settled(&census), settled, "{seconds:?}");
        }
    }

    #[test]
    fn an_instance_seen_alive_cannot_just_vanish() {
        for (state, believed_at) in
            [(InstanceState::Running, 3600), (InstanceState::ShuttingDown, 60)]
        {
            let mut census = Census::default();
            read(&mut census, &[Instance { state, ..instance("i-1") }], 0);
            for second in [1, 2, 3, believed_at - 1] {
                read(&mut census, &[], second);
            }
            assert!(!is_settled(&census));
            assert_eq!(census.to_look_up(&HashSet::new(), &[]), ["i-1"]);
            read(&mut census, &[], believed_at);
            assert!(is_settled(&census) && census.unfinished().next().is_none());
        }
    }

    #[test]
    fn a_terminated_instance_is_not_asked_for_again() {
        let mut census = Census::default();
        read(&mut census, &[Instance { state: InstanceState::Terminated, ..instance("i-1") }], 0);
        read(&mut census, &[], 1);
        assert_eq!(census.presence("i-1"), Some(&Presence::Terminated));
    }
}
