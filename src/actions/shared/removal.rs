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
/// Kubernetes' own finalizer, which holds a claim for as long as the record of a pod names it.
const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";
/// Kubernetes takes up to a minute to remove the records of the pods on a Node that is gone.
const CLAIM_PROTECTION_WAIT: Duration = Duration::from_secs(90);
/// How long a controller may make no progress before lastout does its work.
pub const CONTROLLERS_CHANCE: Duration = Duration::from_secs(30);
const MOST_DELETES: usize = 3;

/// What to do about an object that has been deleted and is still there.
pub enum IfLingering {
    /// Wait briefly, and then block the item.
    GiveUp,
    /// Wait until the step's deadline, for this reason.
    Wait(String),
    /// Remove these of its finalizers, whose work is done. If it has none of them, give up.
    RemoveFinalizers(Vec<String>),
}

/// A step's memory of the Kubernetes objects that it deletes.
///
/// In each pass, the step calls [`Self::list`] for every object that is still there, and then
/// [`Self::await_recreation`] if something may put one back.
#[derive(Default)]
pub struct Removal {
    /// Every UID that each object's name has had. More than one means that it was re-created.
    lives: BTreeMap<String, BTreeSet<String>>,
    /// When this step first saw each object being deleted, by UID.
    deleting_since: BTreeMap<String, Instant>,
    /// The UIDs, of the objects listed in this pass, that something may put back.
    reconciled: BTreeSet<String>,
    /// The UIDs that were in `reconciled` at the end of the last pass.
    reconciled_before: BTreeSet<String>,
    recreation: RecreationWindow,
    /// Whether its deletes are privileged, and so may take protected objects.
    is_privileged: bool,
}

impl Removal {
    pub fn privileged() -> Self {
        Self { is_privileged: true, ..Self::default() }
    }

    /// Lists an object that is to go, with what it needs next: a delete, a wait, or the removal of
    /// finalizers.
    pub fn list(
        &mut self,
        findings: &mut Findings<Write>,
        kind: &Kind,
        seen: &Meta,
        if_lingering: IfLingering,
    ) {
        self.list_as(findings, kind.subject(seen), kind, seen, if_lingering);
    }

    /// As [`Self::list`], but with a subject that the caller has made.
    pub fn list_as(
        &mut self,
        findings: &mut Findings<Write>,
        subject: Subject,
        kind: &Kind,
        seen: &Meta,
        if_lingering: IfLingering,
    ) {
        let object = kind.of(seen);
        let lives = self.lives(kind, seen);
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
        let (patience, why) = if seen.has_finalizer(CLAIM_PROTECTION) {
            (CLAIM_PROTECTION_WAIT, "since a pod still uses it; stop that pod, and run again")
        } else {
            (FINALIZER_WAIT, "which is not lastout's to remove")
        };
        match if_lingering {
            IfLingering::RemoveFinalizers(names) if !names.is_empty() => {
                let reason = format!("remove the finalizer {}", names.join(", "));
                let write = Write::RemoveFinalizers(object, Box::new(seen.clone()), names);
                findings.ready(subject, reason, write);
            }
            IfLingering::Wait(reason) => findings.waiting(subject, reason),
            _ if self.deleting_for(seen) < patience => {
                findings.waiting(subject, format!("waiting for the finalizer {holders}"));
            }
            _ => findings.blocked(subject, format!("held by the finalizer {holders}, {why}")),
        }
    }

    /// How many UIDs this name has had, this one included.
    pub fn lives(&mut self, kind: &Kind, seen: &Meta) -> usize {
        let uids = self.lives.entry(format!("{}/{}", kind.resource(), seen.path())).or_default();
        uids.insert(seen.uid.clone());
        uids.len()
    }

    /// How long ago this step first saw the object being deleted. Zero if it is not being deleted.
    pub fn deleting_for(&mut self, seen: &Meta) -> Duration {
        if !seen.is_deleting() {
            return Duration::ZERO;
        }
        self.deleting_since.entry(seen.uid.clone()).or_insert_with(Instant::now).elapsed()
    }

    /// Notes that something reconciles this object of the current pass, and so may put it back.
    pub fn expect_recreation(&mut self, uid: &str) {
        self.reconciled.insert(uid.to_owned());
    }

    /// Ends a pass. If a reconciled object has just gone, this keeps the step open long enough to
    /// see it come back. Any other that comes back is found by the closing check or by `finish`.
    pub fn await_recreation(&mut self, ctx: &PassContext<'_>, findings: &mut Findings<Write>) {
        if self.reconciled_before.difference(&self.reconciled).any(|uid| !ctx.run.kept.has(uid)) {
            self.recreation.note_gone();
        }
        self.reconciled_before = std::mem::take(&mut self.reconciled);
        self.recreation.wait(findings, ctx.began);
    }
}

/// The object's finalizers that pass the test.
pub fn finalizers(seen: &Meta, test: impl Fn(&str) -> bool) -> Vec<String> {
    seen.finalizers.iter().filter(|name| test(name)).cloned().collect()
}
