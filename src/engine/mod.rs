//! Runs a DAG of steps: observe, act, repeat. It knows neither Kubernetes nor AWS.
//!
//! All retrying happens here. A read is retried where it stands ([`Limiter::read`]). A write is sent
//! once, and sent again only if a fresh observation still asks for it.

mod call;
mod event;
mod fault;
mod findings;
mod limiter;
mod memo;
mod operation;
mod pass;
mod preview;
mod supervisor;
#[cfg(test)]
mod tests;
mod tracker;
mod unread;
mod walk;

pub use call::{Policy, RetryLimit, announced, relay, within};
pub use event::{Event, Events, Outcome, StepReport};
pub use fault::{Class, Fault};
pub use findings::Findings;
pub use limiter::Limiter;
pub use memo::Memo;
pub use operation::{Call, Operation, Quota};
pub use pass::{Failures, Pass, Task, concurrently, each};
pub use preview::{StepPreview, preview};
pub use supervisor::Supervisor;
pub use tracker::Directive;
pub use unread::Unread;
pub use walk::{Dag, Job, OnFailure, Walk, order};
