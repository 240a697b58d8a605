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
//! | `steps` | one file for each action, and their table |
//! | `machine` | joins instance, claim and Node, and decides how to retire the result |
//! | `run` | admits and sends every write; holds the guards; gives the verdict |
//! | `inventory` | what a cluster holds in AWS beside its machines |
//! | `target` | which cluster this is: identity, guards, connection |
//! | `k8s` | watches and writes; Karpenter's API generations |
//! | `aws` | one file for each service, and the proof of ownership |
//! | `plan` | TOML to a checked DAG |
//! | `engine` | runs a DAG: retries, deadlines, cancellation, events |
//!
//! Below them all lie `cause`, `clock`, `labels`, `sink` and `words`. One import points up: each write in
//! `k8s` and `aws` takes a `run::Permit`.

mod aws;
mod cause;
mod cli;
mod clock;
mod engine;
mod inventory;
mod k8s;
mod labels;
mod machine;
mod plan;
mod report;
mod run;
#[cfg(test)]
mod simulator;
mod sink;
mod steps;
mod target;
#[cfg(test)]
mod testing;

mod words;

pub use cli::run;
