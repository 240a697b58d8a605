//! What is wrong with a plan, where, and what to do about it.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::ops::Range;

use miette::{Diagnostic, LabeledSpan, NamedSource};

use super::source::Source;

/// Past this many, more messages help nobody, and each costs a pass over the file.
const MOST_SHOWN: usize = 50;

const LONGEST_QUOTE: usize = 500;

pub type Span = Range<usize>;

/// Stable, and listed in `docs/plans.md`.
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
}

impl Code {
    fn name(self) -> &'static str {
        match self {
            Self::Syntax => "syntax",
            Self::Version => "version",
            Self::UnknownKey => "unknown_key",
            Self::WrongKind => "wrong_kind",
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

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub code: Code,
    pub message: String,
    pub help: String,
    pub labels: Vec<LabeledSpan>,
}

impl Problem {
    pub fn new(code: Code, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { code, message: message.into(), help: help.into(), labels: Vec::new() }
    }

    pub fn at(self, span: Span) -> Self {
        self.labelled(span, "here")
    }

    pub fn labelled(mut self, span: Span, label: impl Into<String>) -> Self {
        self.labels.push(LabeledSpan::at(span, label));
        self
    }
}

impl Problem {
    /// A generated plan can be one line of a megabyte, which nobody wants quoted.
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

impl Diagnostic for Problem {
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

/// Gathers problems, so that one run reports them all.
#[derive(Debug, Default)]
pub struct Problems {
    shown: RefCell<Vec<Problem>>,
    count: Cell<usize>,
}

impl Problems {
    pub fn add(&self, problem: Problem) {
        if self.count.replace(self.count.get() + 1) < MOST_SHOWN {
            self.shown.borrow_mut().push(problem);
        }
    }

    pub fn count(&self) -> usize {
        self.count.get()
    }

    /// Whether another problem would be shown, and so is worth wording well.
    pub fn has_room(&self) -> bool {
        self.count() < MOST_SHOWN
    }

    pub fn into_error(self, source: &Source) -> Invalid {
        let mut problems = self.shown.into_inner();
        problems.sort_by_key(|problem| problem.labels.first().map(LabeledSpan::offset));
        for problem in &mut problems {
            problem.abridge(&source.text);
        }
        let count = match self.count.get() {
            1 => "1 problem".to_owned(),
            count if count > MOST_SHOWN => format!("{count} problems; {MOST_SHOWN} are shown"),
            count => format!("{count} problems"),
        };
        Invalid { count, text: NamedSource::new(&source.name, source.text.clone()), problems }
    }
}

#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("plan {} has {count}", text.name())]
#[diagnostic(code(lastout::plan::invalid))]
pub struct Invalid {
    count: String,
    #[source_code]
    text: NamedSource<String>,
    #[related]
    pub problems: Vec<Problem>,
}
