//! Retires machines: drains their Nodes, terminates their instances and removes their records. It
//! serves `drain-nodes`, `terminate-orphans`, and the steps that retire whatever turns up later.
//!
//! Start at [`decide::decide`], which is the whole drain as one function of a snapshot, a memory
//! and the time. Only `watches` and `step` do I/O: they read the snapshot, and hand the moves to
//! `run`.
//!
//! | File | Its part |
//! |---|---|
//! | `step`, `watches` | the drain as a step of a run, and its reads |
//! | `policy`, `select` | the options: how to drain, and which machines |
//! | `snapshot`, `memory` | what a decision goes by: the present, and what earlier passes saw |
//! | `decide` | calls the parts below, and lists their results as findings |
//! | `join`, `machine` | one machine for each instance, with its NodeClaim and Node |
//! | `choose`, `symptoms`, `stall` | which machines a step takes |
//! | `pod_history` | which pods were stopped, and which have come back |
//! | `budgets`, `max_parallel`, `max_unhealthy`, `backoff` | the brakes |
//! | `next`, `moves`, `stop`, `records` | each machine's next move |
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
