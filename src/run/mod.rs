//! The machinery of one run, whichever steps its plan has.
//!
//! Start with [`Step`], the contract that every action implements. A step reads the world and lists
//! the [`Write`]s that it wants. It cannot send them, since that takes a [`Permit`]. An
//! [`Execution`] gives each step a [`StepLoop`], which repeats the first three of these four groups
//! until the step has ended:
//!
//! | Group | Its job | Start at |
//! |---|---|---|
//! | `read` | Makes the reads that the steps and the checks share. | [`PassContext`] |
//! | `check` | Holds back each write that would break a promise. | its table of checks |
//! | `write` | Defines the writes, and sends those that have passed. | [`Write`], `Run::send` |
//! | `finish` | Observes again after the steps, for the verdict. | [`Execution::finish`] |
//!
//! The other files drive those groups, and hold what they share:
//!
//! | File | What it holds |
//! |---|---|
//! | `step` | The trait [`Step`]. |
//! | `step_loop` | The loop of one step: observe, check, send. |
//! | `execution` | The preview of all steps, and their execution in the plan's order. |
//! | `interlude` | The sweeps between the steps and `finish`, while Terraform works. |
//! | `state` | [`Run`], the state that lasts as long as the run does. |
//! | `kept` | The record of what the run has said will stay. |
//! | `outside` | The record of what custom resources may leave outside the cluster. |
//! | `finished_steps` | The steps that have ended, and can be asked what has come back. |
//! | `plan_summary` | What a step may know of the rest of the plan. |
//! | `running` | Which actions are at work at this moment. |
//! | `programs` | Which of the plan's `run` steps have succeeded. |

mod check;
mod execution;
mod finish;
mod finished_steps;
mod interlude;
mod kept;
mod outside;
mod plan_summary;
mod programs;
mod read;
mod running;
mod state;
mod step;
mod step_loop;
mod write;

pub use self::check::approved::{ApprovedItem, ApprovedSet, STALE_RECORD};
pub use self::check::dead_ends::loses_its_backend;
pub use self::check::dead_webhooks::DeadWebhooks;
pub use self::check::rerun_tags;
pub use self::check::saved_volumes::restorable;
pub use self::execution::{Execution, Steps};
pub use self::finish::named_leftovers::{billing, named};
pub use self::finish::verdict::LAUNCHED_LATE;
pub use self::outside::Unfinalized;
pub use self::plan_summary::{PlanSummary, Selects};
pub use self::programs::{Place, ProgramState};
pub use self::read::context::PassContext;
pub use self::read::holdings::{Held, Holdings};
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
