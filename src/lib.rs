//! Tears down EKS clusters that run Karpenter, in order, and proves that no node is left.
//!
//! The interface is the `lastout` command: its flags, plan files, exit codes and JSON.
//!
//! Each module imports only from those below it:
//!
//! | Module | Its job |
//! |---|---|
//! | `cli` | flags, prompts, exit codes |
//! | `report` | renders previews, progress and results |
//! | `actions` | one file for each action, and their table |
//! | `drain` | machines: the join, selection, brakes and each one's next move |
//! | `run` | admits and sends every write; holds the guards; gives the verdict |
//! | `leftovers` | one file for each kind of thing that a cluster leaves in AWS, and their table |
//! | `cluster` | which cluster this is: identity, guards, connection |
//! | `k8s` | watches and writes; Karpenter's API generations |
//! | `aws` | calls to AWS, and the proof of ownership |
//! | `plan` | TOML to a checked DAG |
//! | `engine` | runs a DAG: retries, deadlines, cancellation, events |
//!
//! Below them all lie `cause`, `clock`, `labels`, `sink` and `words`. One import points up: each write in
//! `k8s`, `aws` and `leftovers` takes a `run::Permit`.

mod actions;
mod aws;
mod cause;
mod cli;
mod clock;
mod cluster;
mod drain;
mod engine;
mod item;
mod k8s;
mod labels;
mod leftovers;
mod plan;
mod report;
mod run;
#[cfg(test)]
mod simulator;
mod sink;
#[cfg(test)]
mod testing;
mod words;

pub use cli::run;
pub use cluster::watchdog;
