//! What a step sees when it looks.

use std::borrow::Cow;

use jiff::Timestamp;

/// A thing that a step deals with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// A singular noun, for totals.
    pub kind: Cow<'static, str>,
    /// The same in every pass and every step.
    pub id: String,
    /// What a reader needs in order to recognise it.
    pub about: String,
    pub effect: Effect,
    pub created: Option<Timestamp>,
}

/// What a step does to a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
        }
    }

    pub fn about(self, about: impl Into<String>) -> Self {
        Self { about: about.into(), ..self }
    }

    pub fn created(self, created: Option<Timestamp>) -> Self {
        Self { created, ..self }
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
    pub fn goes(self) -> bool {
        matches!(self, Self::Ready | Self::Waiting | Self::Queued)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub subject: Subject,
    pub status: Status,
    /// The next write, the thing awaited, or why it cannot or will not go.
    pub reason: String,
}

/// One observation. `W` is the step's own description of a write.
#[derive(Debug)]
pub struct Findings<W> {
    pub(super) entries: Vec<(Item, Option<W>)>,
    pub(super) warnings: Vec<String>,
    pub(super) hold: Option<String>,
    pub(super) most_first_tries: Option<usize>,
}

impl<W> Default for Findings<W> {
    fn default() -> Self {
        Self { entries: Vec::new(), warnings: Vec::new(), hold: None, most_first_tries: None }
    }
}

impl<W> Findings<W> {
    pub fn ready(&mut self, subject: Subject, reason: impl Into<String>, work: W) {
        self.push(subject, Status::Ready, reason.into(), Some(work));
    }

    pub fn waiting(&mut self, subject: Subject, reason: impl Into<String>) {
        self.push(subject, Status::Waiting, reason.into(), None);
    }

    pub fn queued(&mut self, subject: Subject, reason: impl Into<String>) {
        self.push(subject, Status::Queued, reason.into(), None);
    }

    pub fn blocked(&mut self, subject: Subject, reason: impl Into<String>) {
        self.push(subject, Status::Blocked, reason.into(), None);
    }

    pub fn kept(&mut self, subject: Subject, reason: impl Into<String>) {
        self.push(subject, Status::Kept, reason.into(), None);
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
    pub fn hold(&mut self, reason: impl Into<String>) {
        self.hold = Some(reason.into());
    }

    /// Leaves all but the first so many new writes to later passes, which decide them afresh.
    pub fn act_on_at_most(&mut self, tasks: usize) {
        self.most_first_tries = Some(tasks);
    }

    /// Whether anything but kept items is listed.
    pub fn has_outstanding(&self) -> bool {
        self.entries.iter().any(|(item, _)| item.status != Status::Kept)
    }

    /// Adds the findings of a step that this one is built from.
    pub fn include<V>(&mut self, part: Findings<V>, wrap: impl Fn(V) -> W) {
        self.entries.extend(part.entries.into_iter().map(|(item, work)| (item, work.map(&wrap))));
        self.warnings.extend(part.warnings);
        self.hold = self.hold.take().or(part.hold);
        self.most_first_tries = self.most_first_tries.or(part.most_first_tries);
    }

    /// Adds a stage that may start only when nothing listed so far is outstanding.
    pub fn then(&mut self, stage: Self, reason: &str) {
        let must_wait = self.has_outstanding() || self.hold.is_some();
        let first_new = self.entries.len();
        self.include(stage, |work| work);
        for (item, work) in self.entries.iter_mut().skip(first_new) {
            if must_wait && item.status == Status::Ready {
                (item.status, item.reason, *work) = (Status::Queued, reason.to_owned(), None);
            }
        }
    }

    pub fn map<V>(self, wrap: impl Fn(W) -> V) -> Findings<V> {
        let mut mapped = Findings::default();
        mapped.include(self, wrap);
        mapped
    }

    fn push(&mut self, subject: Subject, status: Status, reason: String, work: Option<W>) {
        self.entries.push((Item { subject, status, reason }, work));
    }
}
