//! What a step sees when it looks.

use std::any::Any;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::fault::Fault;
use super::reason::{Reason, Why};

/// The kind of a subject that stands for a failed read.
pub const LISTING: &str = "listing";

/// A thing that a step deals with.
#[derive(Clone, Debug)]
pub struct Subject {
    /// A singular noun, for totals.
    pub kind: Cow<'static, str>,
    /// The same in every pass and every step.
    pub id: String,
    /// What a reader needs in order to recognise it.
    pub about: String,
    pub effect: Effect,
    pub created: Option<Timestamp>,
    /// The pool that it is in, or is, as in `pool default`. Members of one come and go.
    pub pool: Option<String>,
    /// Removing it destroys data.
    pub holds_data: bool,
    /// By which the system that holds it can be asked for it. The engine only carries it.
    handle: Option<Arc<dyn Any + Send + Sync>>,
}

/// What a step does to a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Remove,
    Change,
}

impl Subject {
    pub fn new(kind: impl Into<Cow<'static, str>>, id: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            id: id.into(),
            about: String::new(),
            effect: Effect::Remove,
            created: None,
            pool: None,
            holds_data: false,
            handle: None,
        }
    }

    pub fn about(self, about: impl Into<String>) -> Self {
        Self { about: about.into(), ..self }
    }

    pub fn created(self, created: Option<Timestamp>) -> Self {
        Self { created, ..self }
    }

    pub fn in_pool(self, pool: Option<String>) -> Self {
        Self { pool, ..self }
    }

    pub fn holding_data(self, holds_data: bool) -> Self {
        Self { holds_data, ..self }
    }

    pub fn with_handle(self, handle: impl Any + Send + Sync) -> Self {
        Self { handle: Some(Arc::new(handle)), ..self }
    }

    pub fn handle<T: Any>(&self) -> Option<&T> {
        self.handle.as_ref()?.downcast_ref()
    }

    pub fn changing(self) -> Self {
        Self { effect: Effect::Change, ..self }
    }

    /// Equal for two steps that mean the same thing: freezing a pool is not deleting it.
    pub fn key(&self) -> (Effect, String) {
        (self.effect, self.id.clone())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// Cannot go, and waiting will not help.
    Blocked,
    /// A read that it rests on has failed. That fails the step, but holds up nothing else.
    Unread,
    /// It was on its way when its step ran out of time, and is not waited for again.
    Overdue,
    /// On its way.
    Waiting,
    /// Needs a write.
    Ready,
    /// Goes after the step's other items, so it cannot keep a stuck step alive.
    Queued,
    /// Stays on purpose.
    Kept,
}

impl Status {
    /// Whether what comes after an item has to wait for it.
    pub fn is_outstanding(self) -> bool {
        !matches!(self, Self::Kept | Self::Unread)
    }

    pub fn is_planned(self) -> bool {
        matches!(self, Self::Ready | Self::Waiting | Self::Queued)
    }
}

#[derive(Clone, Debug)]
pub struct Item {
    pub subject: Subject,
    pub status: Status,
    /// The next write, the thing awaited, or why it cannot or will not go.
    pub reason: Reason,
}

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
    pub fn ready(&mut self, subject: Subject, reason: impl Why, work: W) {
        self.push(subject, Status::Ready, reason, Some(work));
    }

    pub fn waiting(&mut self, subject: Subject, reason: impl Why) {
        self.push(subject, Status::Waiting, reason, None);
    }

    pub fn queued(&mut self, subject: Subject, reason: impl Why) {
        self.push(subject, Status::Queued, reason, None);
    }

    pub fn blocked(&mut self, subject: Subject, reason: impl Why) {
        self.push(subject, Status::Blocked, reason, None);
    }

    pub fn kept(&mut self, subject: Subject, reason: impl Why) {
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
    pub fn then(&mut self, mut stage: Self, reason: impl Why) {
        if !self.is_settled() {
            let reason = Reason::new(reason);
            stage.overrule(|_, _| Some((Status::Queued, reason.clone())));
        }
        self.include(stage);
    }

    /// Whether a step that has found this has nothing more to do.
    pub fn is_settled(&self) -> bool {
        !self.has_outstanding() && self.awaited.is_none()
    }

    fn push(&mut self, subject: Subject, status: Status, reason: impl Why, work: Option<W>) {
        self.entries.push((Item { subject, status, reason: Reason::new(reason) }, work));
    }
}
