//! What holds for a whole run, whichever steps it has.
//!
//! An action is an [`Observer`]: it reads through a [`Look`], and returns the [`Write`]s that it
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

mod admit;
mod ceiling;
mod checks;
mod contents;
mod dead_webhooks;
mod dns_first;
mod execution;
pub mod facts;
mod finish;
mod follow;
mod guards;
mod instance_poller;
mod instance_states;
mod last_look;
mod lineage;
mod look;
mod lost_data;
mod named;
mod not_gone;
mod observer;
mod outline;
mod permit;
mod pods;
mod program;
mod programs;
mod protection;
mod quiet;
mod reach;
mod reads;
mod retirement;
mod returns;
mod review;
mod roster;
mod ruling;
mod send;
mod send_moves;
mod stakes;
mod state;
mod stopping_pods;
mod supervised;
mod verdict;
mod webhooks;
mod write;

pub use self::ceiling::{Ceiling, Reviewed, STALE_RECORD};
pub use self::dead_webhooks::DeadWebhooks;
pub use self::execution::{Execution, Steps};
pub use self::instance_poller::InstancePoller;
pub use self::instance_states::{InstanceStates, Presence};
pub use self::look::Look;
pub use self::named::named;
pub use self::observer::{Observed, Observer};
pub use self::outline::{Outline, Selects};
pub use self::permit::Permit;
pub use self::program::Program;
pub use self::programs::{Place, Progress};
pub use self::reach::RunningHere;
pub use self::retirement::{Act, Record, Release, Retirement, Stop};
pub use self::returns::Returns;
pub use self::roster::{Role, Roster};
pub use self::state::Run;
pub use self::supervised::Supervised;
pub use self::verdict::{LAUNCHED_LATE, NoStep};
pub use self::write::{Group, Receipt, Write};
