//! What is wrong with a plan, where, and what to do about it.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use miette::{Diagnostic, LabeledSpan, NamedSource, SourceCode};

/// Past this many, more messages help nobody, and each costs a pass over the file.
const MOST_SHOWN: usize = 50;

const LONGEST_QUOTE: usize = 500;

/// A range of bytes in a plan's layers, counted as if those were one text.
pub type Span = Range<usize>;

/// The kind of a problem. The names are stable, and listed in `docs/reference/plans.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Syntax,
    Version,
    UnknownKey,
    MissingKey,
    BadValue,
    BadDuration,
    BadClusterName,
    UnknownAction,
    UnknownDependency,
    Cycle,
    EmptySelect,
    MissingStep,
    UnsafeOrder,
    TooLarge,
    WrongKind,
    LoosenedGuard,
}

impl Code {
    /// Makes a problem that points at one place in the plan.
    pub fn at(self, span: Span, message: impl Into<String>, help: impl Into<String>) -> Problem {
        Problem::new(self, message, help).labelled(span, "here")
    }

    fn name(self) -> &'static str {
        match self {
            Self::Syntax => "syntax",
            Self::Version => "version",
            Self::UnknownKey => "unknown_key",
            Self::WrongKind => "wrong_kind",
            Self::LoosenedGuard => "loosened_guard",
            Self::MissingKey => "missing_key",
            Self::BadValue => "bad_value",
            Self::BadDuration => "bad_duration",
            Self::BadClusterName => "bad_cluster_name",
            Self::UnknownAction => "unknown_action",
            Self::UnknownDependency => "unknown_dependency",
            Self::Cycle => "cycle",
            Self::EmptySelect => "empty_select",
            Self::MissingStep => "missing_step",
            Self::UnsafeOrder => "unsafe_order",
            Self::TooLarge => "too_large",
        }
    }
}

/// One mistake in a plan, with its place and a way to mend it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub code: Code,
    pub message: String,
    pub help: String,
    pub labels: Vec<LabeledSpan>,
    /// Where else the cause may lie. These serve if all the labels are in a shipped plan.
    pub suspects: Vec<Span>,
    /// The layer that the labels point into, once the problem is ready to be shown.
    pub text: Option<Arc<NamedSource<String>>>,
}

/// One layer of a plan. Spans count on from one layer to the next.
struct Text {
    source: Arc<NamedSource<String>>,
    /// The offsets that belong to this layer, including the one just after its end.
    range: Span,
    /// Whether the user wrote this layer, as opposed to a shipped plan.
    is_users: bool,
}

impl Problem {
    pub fn new(code: Code, message: impl Into<String>, help: impl Into<String>) -> Self {
        let (message, help) = (message.into(), help.into());
        Self { code, message, help, labels: Vec::new(), suspects: Vec::new(), text: None }
    }

    pub fn labelled(mut self, span: Span, label: impl Into<String>) -> Self {
        self.labels.push(LabeledSpan::at(span, label));
        self
    }

    pub(super) fn shifted(mut self, by: usize) -> Self {
        self.labels = self.labels.iter().map(|it| moved(it, it.offset() + by)).collect();
        self
    }

    /// Points the problem into a single layer: if possible, one that the user has written.
    fn locate(&mut self, texts: &[Text]) {
        let users_text = |at: usize| texts.iter().find(|it| it.is_users && it.range.contains(&at));
        if !self.labels.is_empty() && self.labels.iter().all(|it| users_text(it.offset()).is_none())
        {
            let suspect = self.suspects.iter().find(|it| users_text(it.start).is_some()).cloned();
            let last = texts.iter().rfind(|text| text.is_users);
            if let Some(span) = suspect.or(last.map(|text| text.range.start..text.range.start)) {
                self.labels = vec![LabeledSpan::at(span, "after this change to the shipped plan")];
            }
        }
        let text = self.labels.iter().find_map(|it| users_text(it.offset())).or(texts.first());
        let Some(Text { source, range, .. }) = text else { return };
        let inside = self.labels.iter().filter(|it| range.contains(&it.offset()));
        self.labels = inside.map(|it| moved(it, it.offset() - range.start)).collect();
        self.abridge(source.inner());
        self.text = Some(Arc::clone(source));
    }

    /// Cuts long messages and quotes: a generated plan can be one line of a megabyte.
    fn abridge(&mut self, text: &str) {
        if self.message.len() > LONGEST_QUOTE {
            self.message.truncate(self.message.floor_char_boundary(LONGEST_QUOTE));
            self.message.push('…');
        }
        let line_at = |label: &LabeledSpan| {
            text.bytes().take(label.offset()).filter(|byte| *byte == b'\n').count()
        };
        // The lines before and after are quoted too.
        let is_long = |line: usize| {
            text.lines().skip(line.saturating_sub(1)).take(3).any(|it| it.len() > LONGEST_QUOTE)
        };
        if let Some(line) = self.labels.iter().map(line_at).find(|line| is_long(*line)) {
            self.message = format!("line {}: {}", line + 1, self.message);
            self.labels.clear();
        }
    }
}

fn moved(label: &LabeledSpan, to: usize) -> LabeledSpan {
    LabeledSpan::new(label.label().map(str::to_owned), to, label.len())
}

impl Diagnostic for Problem {
    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.text.as_deref()?)
    }

    fn code(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(format!("lastout::plan::{}", self.code.name())))
    }

    fn help(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(&self.help))
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new(self.labels.iter().cloned()))
    }
}

/// The problems found so far. They are gathered, so that one run reports them all.
#[derive(Default)]
pub struct Problems {
    shown: RefCell<Vec<Problem>>,
    count: Cell<usize>,
    texts: RefCell<Vec<Text>>,
}

impl Problems {
    /// Registers the next layer, and returns the offset to add to each of its spans.
    pub fn begin_text(&self, name: &str, text: &str, is_users: bool) -> usize {
        let texts = &mut *self.texts.borrow_mut();
        let start = texts.last().map_or(0, |last| last.range.end);
        let source = Arc::new(NamedSource::new(name, text.to_owned()));
        texts.push(Text { source, range: start..start + text.len() + 1, is_users });
        start
    }

    pub fn add(&self, problem: Problem) {
        if self.has_room() {
            self.shown.borrow_mut().push(problem);
        }
        self.count.set(self.count() + 1);
    }

    pub fn count(&self) -> usize {
        self.count.get()
    }

    /// Whether another problem would be shown, and so is worth wording well.
    pub fn has_room(&self) -> bool {
        self.count() < MOST_SHOWN
    }

    pub fn into_error(self, name: &str) -> Invalid {
        let mut problems = self.shown.into_inner();
        problems.sort_by_key(|problem| problem.labels.first().map(LabeledSpan::offset));
        for problem in &mut problems {
            problem.locate(&self.texts.borrow());
        }
        let count = match self.count.get() {
            count if count > MOST_SHOWN => format!("{count} problems; {MOST_SHOWN} are shown"),
            count => crate::words::counted(count, "problem"),
        };
        Invalid { name: name.to_owned(), count, problems }
    }
}

/// The error for a plan that does not compile, with all its problems.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("plan {name} has {count}")]
#[diagnostic(code(lastout::plan::invalid))]
pub struct Invalid {
    name: String,
    count: String,
    #[related]
    pub problems: Vec<Problem>,
}
