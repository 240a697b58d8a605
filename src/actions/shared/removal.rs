//! Deleting Kubernetes objects: what to do when one lingers, and when one comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::{Findings, Subject};
use crate::k8s::{Kind, Meta};
use crate::run::Write;

/// How long somebody else's finalizer is waited for, where nothing slow stands behind it.
const PATIENCE: Duration = Duration::from_secs(30);
/// A reconciler that watches puts an object back within this time.
const RETURN_WINDOW: Duration = Duration::from_secs(3);
/// How long a controller may make no progress before lastout does its work.
pub const CONTROLLERS_CHANCE: Duration = Duration::from_secs(30);
const MOST_DELETES: usize = 3;

/// What to do about an object that has been deleted and is still there.
pub enum IfLingering {
    /// After a short wait.
    GiveUp,
    /// Until the step's deadline, for this reason.
    Wait(String),
    /// Remove these of its finalizers, whose work is done. If it has none of them, give up.
    Release(Vec<String>),
}

#[derive(Default)]
pub struct Removal {
    /// By object, every UID that it has had.
    lives: BTreeMap<String, BTreeSet<String>>,
    /// By UID.
    deleting_since: BTreeMap<String, Instant>,
    /// The UIDs listed in this pass, and in the one before.
    listed: [BTreeSet<String>; 2],
    last_went: Option<Instant>,
    /// What it removes is what the run otherwise guards.
    dismantles: bool,
}

impl Removal {
    pub fn dismantling() -> Self {
        Self { dismantles: true, ..Self::default() }
    }

    pub fn list(
        &mut self,
        findings: &mut Findings<Write>,
        kind: &Kind,
        seen: &Meta,
        if_lingering: IfLingering,
    ) {
        self.list_as(findings, kind.of(seen).subject(), kind, seen, if_lingering);
    }

    pub fn list_as(
        &mut self,
        findings: &mut Findings<Write>,
        subject: Subject,
        kind: &Kind,
        seen: &Meta,
        if_lingering: IfLingering,
    ) {
        let (object, lives) = (kind.of(seen), self.lives(kind, seen));
        self.listed[0].insert(seen.uid.clone());
        let delete = if self.dismantles { Write::Dismantle } else { Write::Delete };
        if !seen.is_deleting() {
            return match lives {
                1 => findings.ready(subject, "delete", delete(object)),
                ..=MOST_DELETES => findings.ready(subject, format!("delete again: it is back ({lives})"), delete(object)),
                _ => findings.blocked(
                    subject,
                    format!("deleted {MOST_DELETES} times, and put back each time by {}; stop that, and run again", seen.authors()),
                ),
            };
        }
        let holders = seen.finalizers.join(", ");
        match if_lingering {
            IfLingering::Release(names) if !names.is_empty() => {
                let reason = format!("remove the finalizer {}", names.join(", "));
                findings.ready(
                    subject,
                    reason,
                    Write::Release(object, Box::new(seen.clone()), names),
                );
            }
            IfLingering::Wait(reason) => findings.waiting(subject, reason),
            _ if self.deleting_for(seen) < PATIENCE => {
                findings.waiting(subject, format!("waiting for the finalizer {holders}"));
            }
            _ => findings.blocked(
                subject,
                format!("held by the finalizer {holders}, which is not lastout's to remove"),
            ),
        }
    }

    /// How many UIDs this name has had, this one included.
    pub fn lives(&mut self, kind: &Kind, seen: &Meta) -> usize {
        let uids = self.lives.entry(format!("{}/{}", kind.resource(), seen.path())).or_default();
        uids.insert(seen.uid.clone());
        uids.len()
    }

    /// Since this run first saw it being deleted.
    pub fn deleting_for(&mut self, seen: &Meta) -> Duration {
        if !seen.is_deleting() {
            return Duration::ZERO;
        }
        self.deleting_since.entry(seen.uid.clone()).or_insert_with(Instant::now).elapsed()
    }

    /// At the end of a pass. Keeps the step open long enough to see an object come back.
    pub fn watch_for_returns(&mut self, findings: &mut Findings<Write>) {
        let [now, before] = &mut self.listed;
        if !before.is_subset(now) {
            self.last_went = Some(Instant::now());
        }
        *before = std::mem::take(now);
        if self.last_went.is_some_and(|at| at.elapsed() < RETURN_WINDOW) {
            findings.wait_for("a moment, in case something puts back what was deleted");
        }
    }
}

/// Those of an object's finalizers that pass the test.
pub fn finalizers(seen: &Meta, test: impl Fn(&str) -> bool) -> Vec<String> {
    seen.finalizers.iter().filter(|name| test(name)).cloned().collect()
}
