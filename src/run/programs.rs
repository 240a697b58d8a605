//! What the plan's `run` steps have come to. One of them may be a backup, so data waits for them all.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::write::Write;
use crate::aws::Scope;
use crate::engine::Findings;
use crate::item::{Item, Reason, Status, Subject};

/// Where a `run` step stands in its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// `delete-cluster` comes after it, so it is skipped once the cluster is going.
    BeforeDeletion,
    /// It comes after `delete-cluster`, and only other programs come after it.
    AfterFinish,
    Elsewhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramState {
    /// It has yet to run, or has failed.
    Due,
    Succeeded,
    /// The cluster was going, and nothing shows whether it has succeeded in an earlier run.
    Skipped,
}

/// By step.
#[derive(Default)]
pub struct Programs(RefCell<BTreeMap<String, Entry>>);

struct Entry {
    place: Place,
    progress: ProgramState,
}

impl Programs {
    pub fn add(&self, step: &str, place: Place) {
        self.0.borrow_mut().insert(step.to_owned(), Entry { place, progress: ProgramState::Due });
    }

    /// `None` for a step that is no program.
    pub fn place_of(&self, step: &str) -> Option<Place> {
        self.0.borrow().get(step).map(|it| it.place)
    }

    pub fn note(&self, step: &str, progress: ProgramState) {
        self.0.borrow_mut().get_mut(step).into_iter().for_each(|it| it.progress = progress);
    }

    /// Of those that must precede the cluster's deletion.
    pub(super) fn before_deletion(&self) -> Vec<ProgramState> {
        self.0
            .borrow()
            .values()
            .filter(|it| it.place == Place::BeforeDeletion)
            .map(|it| it.progress)
            .collect()
    }

    /// Keeps all data in `findings`, unless each program before `finish` is known to have succeeded.
    /// A preview takes for granted that those which are due will.
    pub fn withhold_data(&self, scope: &Scope, is_preview: bool, findings: &mut Findings<Write>) {
        let programs = self.0.borrow();
        let withheld = |subject: &Subject| {
            let data = subject.resource().filter(|_| subject.holds_data)?;
            let mut earlier = programs.iter().filter(|(_, it)| it.place != Place::AfterFinish);
            let why = earlier.find_map(|(step, it)| match it.progress {
                ProgramState::Due if !is_preview => {
                    Some(format!("step {step} has not succeeded, and may be what backs it up"))
                }
                ProgramState::Skipped if !scope.is_tagged_deletable(&data.tags) => Some(format!(
                    "nothing shows that step {step} succeeded before the cluster went. \
                     A plan without that step would remove it"
                )),
                _ => None,
            })?;
            Some((Status::Kept, Reason::from(why)))
        };
        findings.overrule(|subject, _| withheld(subject));
        findings.amend(|Item { subject, status, .. }| {
            withheld(subject).filter(|_| status.is_planned())
        });
    }
}
