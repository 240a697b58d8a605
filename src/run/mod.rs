//! What holds for a whole run, whichever steps it has.
//!
//! An action is an [`Observer`]: it reads through a [`Look`], and returns the [`Write`]s that it
//! wants. It cannot send them, since that takes a [`Permit`]. Each pass of each step goes through
//! [`Supervised`]:
//!
//! | File | Its promise |
//! |---|---|
//! | `admit` | Kept means kept: a delete is judged with all that it brings down. |
//! | `review` | A saved plan is a ceiling: what it does not cover is blocked. |
//! | `follow` | Gone means seen gone: what was taken on is followed by its id. |
//! | `guards` | Guards hold to the end: they are read again before each round of deletes. |
//! | `verdict` | A teardown ends with the read that `verify` makes. |
//! | `webhooks` | A dead webhook is removed or named, and not waited for. |

mod admit;
mod ceiling;
mod dead_webhooks;
mod follow;
mod guards;
mod instance_poller;
mod instance_states;
mod lineage;
mod look;
mod not_gone;
mod observer;
mod outline;
mod peers;
mod permit;
mod pods;
mod program;
mod quiet;
mod reach;
mod reads;
mod retirement;
mod returns;
mod review;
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

pub use self::ceiling::{Ceiling, Reviewed};
pub use self::dead_webhooks::DeadWebhooks;
pub use self::instance_poller::InstancePoller;
pub use self::instance_states::{InstanceStates, Presence};
pub use self::look::Look;
pub use self::observer::{Observed, Observer};
pub use self::outline::{Outline, Selects};
pub use self::peers::Peers;
pub use self::permit::Permit;
pub use self::program::Program;
pub use self::reach::RunningHere;
pub use self::retirement::{Act, Record, Release, Retirement, Stop};
pub use self::returns::Returns;
pub use self::state::Run;
pub use self::supervised::Supervised;
pub use self::verdict::{LAUNCHED_LATE, named};
pub use self::write::{Group, Receipt, Write};
