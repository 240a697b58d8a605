//! Runs a DAG of steps: observe, act, repeat. It knows neither Kubernetes nor AWS.
//!
//! All retrying happens here. A read is retried where it stands ([`Limiter::read`]). A write is
//! sent once, and sent again only if a fresh observation still asks for it.
//!
//! Start at [`Walk`], which starts the steps, and then read [`Supervisor`], which directs one.
//!
//! | File | Holds |
//! |---|---|
//! | `walk` | the graph, and when each of its steps starts |
//! | `preview` | one observation of every step, with no write |
//! | `supervisor` | what a step does after a pass, and how long it rests |
//! | `tracker` | a step's items, and the attempts at each one's write |
//! | `pass`, `findings` | what a step is given for a pass, and what it hands back |
//! | `call` | deadlines, timeouts and the retries of a read |
//! | `limiter`, `operation` | the rate limiter of an API, and the names and quotas of its calls |
//! | `memo`, `unread` | reads that are shared, and reads that a run can do without |
//! | `fault` | failures, classed by whether to retry |
//! | `event` | progress, and the report of a step |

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
