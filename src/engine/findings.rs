//! What a step sees when it looks.

use std::collections::BTreeSet;

use super::fault::Fault;
use crate::item::{Item, LISTING, Reason, Status, Subject};

/// One observation. `W` is the step's own description of a write.
#[derive(Debug)]
pub struct Findings<W> {
    pub(super) entries: Vec<(Item, Option<W>)>,
    pub(super) warnings: Vec<String>,
    pub(super) awaited: Option<String>,
    pub(super) most_first_tries: Option<usize>,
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
        self.push(subject, Status::Ready, reason, Some(work));
    }

    pub fn waiting(&mut self, subject: Subject, reason: impl Into<Reason>) {
        self.push(subject, Status::Waiting, reason, None);
    }

    pub fn queued(&mut self, subject: Subject, reason: impl Into<Reason>) {
        self.push(subject, Status::Queued, reason, None);
    }

    pub fn blocked(&mut self, subject: Subject, reason: impl Into<Reason>) {
        self.push(subject, Status::Blocked, reason, None);
    }

    pub fn kept(&mut self, subject: Subject, reason: impl Into<Reason>) {
        self.push(subject, Status::Kept, reason, None);
    }

    /// Stands for the things that could not be listed. `what` is a plural noun.
    pub fn unlisted(&mut self, what: impl Into<String>, fault: &Fault) {
        self.push(Subject::new(LISTING, what), Status::Unread, format!("unknown: {fault}"), None);
    }

    /// With any status but ready.
    pub fn add(&mut self, item: Item) {
        self.entries.push((item, None));
    }

    /// Says that the look has failed. What was listed before then stands, and is not done.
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

    /// Gives another status and reason to each item, of those without a write, that `judge` has one for.
    pub fn amend(&mut self, mut judge: impl FnMut(&Item) -> Option<(Status, Reason)>) {
        for (item, _) in self.entries.iter_mut().filter(|(_, work)| work.is_none()) {
            if let Some(amended) = judge(item) {
                (item.status, item.reason) = amended;
            }
        }
    }

    /// As [`Self::include`], for a second opinion: an item that is outstanding here stands.
    pub fn merge(&mut self, mut other: Self) {
        let ids = |findings: &Self| -> BTreeSet<String> {
            let outstanding = findings.items().filter(|item| item.status != Status::Kept);
            outstanding.map(|item| item.subject.id.clone()).collect()
        };
        let theirs = ids(&other);
        self.retain(|item| item.status != Status::Kept || !theirs.contains(&item.subject.id));
        let ours: BTreeSet<_> = self.items().map(|item| item.subject.id.clone()).collect();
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

    /// Takes its write from each ready item for which `judge` has another status.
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

    /// For a step that looks twice in one pass.
    pub fn into_warnings(self) -> Vec<String> {
        self.warnings
    }

    /// Keeps the step from ending, for a reason that belongs to no one item.
    pub fn wait_for(&mut self, reason: impl Into<String>) {
        self.awaited = Some(reason.into());
    }

    /// Leaves all but the first so many new writes to later passes, which decide them afresh.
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

    fn push(
        &mut self,
        subject: Subject,
        status: Status,
        reason: impl Into<Reason>,
        work: Option<W>,
    ) {
        self.entries.push((Item { subject, status, reason: reason.into() }, work));
    }
}
