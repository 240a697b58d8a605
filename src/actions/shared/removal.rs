//! Deleting Kubernetes objects: what to do when one lingers, and when one comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::Findings;
use crate::item::Subject;
use crate::k8s::{Kind, Meta, gitops, workloads};
use crate::run::{PassContext, RecreationWindow, Write};

/// How long somebody else's finalizer is waited for, where nothing slow stands behind it.
const FINALIZER_WAIT: Duration = Duration::from_secs(30);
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
    RemoveFinalizers(Vec<String>),
}

#[derive(Default)]
pub struct Removal {
    /// By object, every UID that it has had.
    lives: BTreeMap<String, BTreeSet<String>>,
    /// By UID.
    deleting_since: BTreeMap<String, Instant>,
    /// The UIDs of what something may put back, as listed in this pass, and in the one before.
    reconciled: [BTreeSet<String>; 2],
    recreation: RecreationWindow,
    /// What it removes is what the run otherwise guards.
    is_privileged: bool,
}

impl Removal {
    pub fn privileged() -> Self {
        Self { is_privileged: true, ..Self::default() }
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
        // A workload that its operator puts back is left to the drain.
        let has_an_operator = !seen.owner_references.is_empty() && !workloads::KINDS.contains(kind);
        if lives > 1 || has_an_operator || gitops::is_applied(seen) {
            self.expect_recreation(&seen.uid);
        }
        let delete = if self.is_privileged { Write::DeleteProtected } else { Write::Delete };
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
            IfLingering::RemoveFinalizers(names) if !names.is_empty() => {
                let reason = format!("remove the finalizer {}", names.join(", "));
                findings.ready(
                    subject,
                    reason,
                    Write::RemoveFinalizers(object, Box::new(seen.clone()), names),
                );
            }
            IfLingering::Wait(reason) => findings.waiting(subject, reason),
            _ if self.deleting_for(seen) < FINALIZER_WAIT => {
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

    /// For an object of this pass that something is known to reconcile.
    pub fn expect_recreation(&mut self, uid: &str) {
        self.reconciled[0].insert(uid.to_owned());
    }

    /// At the end of a pass. Keeps the step open long enough to see such an object come back. For any
    /// other, the closing check and the verdict look.
    pub fn await_recreation(&mut self, ctx: &PassContext<'_>, findings: &mut Findings<Write>) {
        let [now, before] = &mut self.reconciled;
        if before.difference(now).any(|uid| !ctx.run.kept.has(uid)) {
            self.recreation.note_gone();
        }
        *before = std::mem::take(now);
        self.recreation.wait(findings, ctx.began);
    }
}

/// Those of an object's finalizers that pass the test.
pub fn finalizers(seen: &Meta, test: impl Fn(&str) -> bool) -> Vec<String> {
    seen.finalizers.iter().filter(|name| test(name)).cloned().collect()
}
