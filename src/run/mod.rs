//! What holds for a whole run, whichever steps it has.
//!
//! An action is an [`Observer`]: it reads through a [`PassContext`], and returns the [`Write`]s that it
//! wants. It cannot send them, since that takes a [`Permit`]. An [`Execution`] drives the steps, and
//! then `finish`. Each pass of either goes through `checks`:
//!
//! | File | Its promise |
//! |---|---|
//! | `admit` | Kept means kept: a delete is judged with all that it brings down. |
//! | `facts`, `dns_first` | A rerun knows what this run knows: no delete destroys the only proof. |
//! | `review` | A saved plan is a ceiling: what it does not cover is blocked. |
//! | `follow` | Gone means seen gone: what was taken on is followed by its id. |
//! | `guards` | Guards hold to the end: they are read again before each round of deletes. |
//! | `contents` | A group or an instance goes only if all that it holds may. |
//! | `webhooks` | A dead webhook is removed or named, and not waited for. |

mod check;
mod execution;
mod finish;
mod finished_steps;
mod kept;
mod plan_summary;
mod programs;
mod read;
mod state;
mod step;
mod step_loop;
mod write;

pub use self::check::approved::{ApprovedItem, ApprovedSet, STALE_RECORD};
pub use self::check::dead_webhooks::DeadWebhooks;
pub use self::check::rerun_tags;
pub use self::execution::{Execution, Steps};
pub use self::finish::named_leftovers::named;
pub use self::finish::verdict::LAUNCHED_LATE;
pub use self::plan_summary::{PlanSummary, Selects};
pub use self::programs::{Place, ProgramState};
pub use self::read::context::PassContext;
pub use self::read::instance_poller::InstancePoller;
pub use self::read::instance_states::{InstanceStates, Presence};
pub use self::read::recreation::RecreationWindow;
pub use self::state::Run;
pub use self::step::{Observed, SharedStep, Step};
pub use self::step_loop::StepLoop;
pub use self::write::permit::Permit;
pub use self::write::program::Program;
pub use self::write::retirement::{Act, Record, Retirement, StaleRecords, Stop};
pub use self::write::{Group, Receipt, Write};
