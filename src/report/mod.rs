//! Renders progress from the engine's events, and results from one [`Report`].

mod advice;
mod backlog;
mod build;
mod diagnosis;
mod document;
pub mod escape;
mod fold;
mod format;
pub mod github;
mod graph;
mod journal;
mod log_groups;
mod markdown;
mod metrics;
mod progress;
mod schema;
mod style;
mod summary;
mod text;

pub use diagnosis::diagnose;
pub use document::{Command, Fate, Item, Outcome, Problem, Reaped, Report};
pub use format::Format;
pub use journal::Journal;
pub use metrics::Metrics;
pub use progress::Progress;
pub use schema::schema;
pub use style::Style;
