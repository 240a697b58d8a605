//! Retires machines: `drain-nodes`, `terminate-orphans`, and whatever turns up after them.
//!
//! [`decide::decide`] is the whole drain, as one function of a snapshot, a memory and the time. Only
//! `watches` and `step` do anything else: they read the snapshot, and hand the moves to `run`.
//!
//! | File | Its part of the decision |
//! |---|---|
//! | `join` | makes a `machine` of each instance, NodeClaim and Node |
//! | `choose`, `symptoms`, `stall` | which machines a `select` takes |
//! | `pod_history` | which pods were stopped, and which have come back |
//! | `budgets`, `max_parallel`, `max_unhealthy` | the brakes |
//! | `next`, `stop`, `release` | each machine's next move |
//! | `batch` | the order of the moves, and terminations in few calls |
//! | `pools` | the finalizer and labels of `pool_deleted` |

mod backoff;
mod batch;
mod budgets;
mod choose;
mod decide;
mod join;
mod machine;
mod max_parallel;
mod max_unhealthy;
mod memory;
mod moves;
mod next;
mod pod_history;
mod policy;
mod pools;
mod records;
mod select;
mod snapshot;
mod stall;
mod step;
mod stop;
mod symptoms;
#[cfg(test)]
mod tests;
mod watches;

pub use machine::Machine;
pub use policy::{Budgets, DrainPolicy};
pub use select::{Condition, MachineOwner, Select, Selection, Share};
pub use stall::Stall;
pub use step::{Drain, Drains, machines};
