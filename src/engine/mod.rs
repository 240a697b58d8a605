//! Runs a DAG of steps: observe, act, repeat. It knows neither Kubernetes nor AWS.
//!
//! All retrying happens here. A read is retried where it stands ([`Limiter::read`]). A write is sent
//! once, and sent again only if a fresh observation still asks for it.

mod call;
mod drive;
mod event;
mod fault;
mod item;
mod limiter;
mod operation;
mod preview;
mod reason;
mod runnable;
mod step;
#[cfg(test)]
mod tests;
mod tracker;
mod unread;
mod walk;

pub use call::{Policy, RetryLimit, announced, relay, within};
pub use event::{Event, Events, Outcome, StepReport};
pub use fault::{Class, Fault};
pub use item::{Effect, Findings, Item, LISTING, Status, Subject};
pub use operation::{Call, Operation, Quota};
pub use preview::{StepPreview, preview};
pub use reason::{Reason, Why};
pub use runnable::Runnable;
pub use step::{Failures, Pass, Step, Task, concurrently, each};
pub use tracker::Setback;
pub use unread::Unread;

pub use self::limiter::Limiter;
#[cfg(test)]
pub use self::walk::run;
pub use self::walk::{Dag, Job, OnFailure, Walk, order};
