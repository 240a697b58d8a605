//! What a step finds in one pass.

use std::collections::BTreeSet;

use super::fault::Fault;
use crate::item::{Item, LISTING, Reason, Status, Subject};

/// What one pass of a step has found: its items, the write for each ready one, and its warnings.
///
/// `W` is the step's own description of a write.
#[derive(Debug)]
pub struct Findings<W> {
    pub(super) entries: Vec<(Item, Option<W>)>,
    pub(super) warnings: Vec<String>,
    /// What the step is waiting for, apart from its items.
    pub(super) awaited: Option<String>,
    /// How many writes may be sent for the first time after this pass.
    pub(super) most_first_tries: Option<usize>,
    /// Whether a read has failed, so that an item which is not listed may still exist.
    pub(super) is_blind: bool,
}

impl<W> Default for Findings<W> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            warnings: Vec::new(),
            awaited: None,
            most_first_tries: None,
            is_blind: false,
        }
    }
}

impl<W> Findings<W> {
    pub fn ready(&mut self, subject: Subject, reason: impl Into<Reason>, work: W) {
        let item = Item { subject, status: Status::Ready, reason: reason.into() };
        self.entries.push((item, Some(work)));
    }

    pub fn waiting(&mut self, subject: Subject, reason: impl Into<Reason>) {
        self.push(subject, Status::Waiting, reason);
    }

    pub fn queued(&mut self, subject: Subject, reason: impl Into<Reason>) {
        self.push(subject, Status::Queued, reason);
    }

    pub fn blocked(&mut self, subject: Subject, reason: impl Into<Reason>) {
        self.push(subject, Status::Blocked, reason);
    }

    pub fn kept(&mut self, subject: Subject, reason: impl Into<Reason>) {
        self.push(subject, Status::Kept, reason);
    }

    /// Adds one item that stands for the things that could not be listed. `what` is a plural noun.
    pub fn unlisted(&mut self, what: impl Into<String>, fault: &Fault) {
        self.push(Subject::new(LISTING, what), Status::Unread, format!("unknown: {fault}"));
    }

    /// Adds an item that has no write, so its status must not be `Ready`.
    pub fn add(&mut self, item: Item) {
        self.entries.push((item, None));
    }

    /// Says that the pass could not read. The items of earlier passes then stand, and are not done.
    pub fn go_blind(&mut self) {
        self.is_blind = true;
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.entries.iter().map(|(item, _)| item)
    }

    pub fn writes(&self) -> impl Iterator<Item = &W> {
        self.entries.iter().filter_map(|(_, work)| work.as_ref())
    }

    pub fn has(&self, status: Status) -> bool {
        self.items().any(|item| item.status == status)
    }

    /// Lets `judge` give another status and reason to each item that has no write.
    pub fn amend(&mut self, mut judge: impl FnMut(&Item) -> Option<(Status, Reason)>) {
        for (item, _) in self.entries.iter_mut().filter(|(_, work)| work.is_none()) {
            if let Some(amended) = judge(item) {
                (item.status, item.reason) = amended;
            }
        }
    }

    /// Adds a second observation that may list the same items. Where both list one, the entry here
    /// stands, unless it is kept here and not there.
    pub fn merge(&mut self, mut other: Self) {
        let theirs = other.items().filter(|item| item.status != Status::Kept);
        let theirs: BTreeSet<_> = theirs.map(|item| &item.subject.id).collect();
        self.retain(|item| item.status != Status::Kept || !theirs.contains(&item.subject.id));
        let ours: BTreeSet<_> = self.items().map(|item| &item.subject.id).collect();
        other.retain(|item| !ours.contains(&item.subject.id));
        self.include(other);
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn retain_warnings(&mut self, keep: impl FnMut(&String) -> bool) {
        self.warnings.retain(keep);
    }

    pub fn retain(&mut self, keep: impl Fn(&Item) -> bool) {
        self.entries.retain(|(item, _)| keep(item));
    }

    /// Lets `judge` give another status and reason to each ready item, which then loses its write.
    pub fn overrule(&mut self, mut judge: impl FnMut(&Subject, &W) -> Option<(Status, Reason)>) {
        for (item, work) in &mut self.entries {
            if let Some((status, reason)) = work.as_ref().and_then(|it| judge(&item.subject, it)) {
                (item.status, item.reason, *work) = (status, reason, None);
            }
        }
    }

    /// Says something once per run, however many passes repeat it.
    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    pub fn warn_all(&mut self, warnings: Vec<String>) {
        self.warnings.extend(warnings);
    }

    /// Takes the warnings alone, for a step that observes twice in one pass.
    pub fn into_warnings(self) -> Vec<String> {
        self.warnings
    }

    /// Keeps the step from ending, for a reason that belongs to no one item.
    pub fn wait_for(&mut self, reason: impl Into<String>) {
        self.awaited = Some(reason.into());
    }

    /// Limits how many new writes follow this pass. Later passes decide the others afresh.
    pub fn act_on_at_most(&mut self, tasks: usize) {
        self.most_first_tries = Some(tasks);
    }

    pub fn has_outstanding(&self) -> bool {
        self.items().any(|item| item.status.is_outstanding())
    }

    /// Adds the findings of a part of the step.
    pub fn include(&mut self, part: Self) {
        self.entries.extend(part.entries);
        self.warnings.extend(part.warnings);
        self.awaited = self.awaited.take().or(part.awaited);
        self.most_first_tries = self.most_first_tries.or(part.most_first_tries);
        self.is_blind |= part.is_blind;
    }

    /// Adds a stage that may start only when nothing listed so far is outstanding.
    pub fn then(&mut self, mut stage: Self, reason: impl Into<Reason>) {
        if !self.is_settled() {
            let reason: Reason = reason.into();
            stage.overrule(|_, _| Some((Status::Queued, reason.clone())));
        }
        self.include(stage);
    }

    /// Whether a step that has found this has nothing more to do.
    pub fn is_settled(&self) -> bool {
        !self.has_outstanding() && self.awaited.is_none()
    }

    fn push(&mut self, subject: Subject, status: Status, reason: impl Into<Reason>) {
        self.add(Item { subject, status, reason: reason.into() });
    }
}
