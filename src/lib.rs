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
//! | `inventory` | what a cluster holds in AWS beside its machines |
//! | `machine` | joins instance, claim and Node, and retires the result |
//! | `target` | which cluster this is: identity, guards, connection |
//! | `k8s` | watches and writes; Karpenter's API generations |
//! | `aws` | one file for each service, and the proof of ownership |
//! | `plan` | TOML to a checked DAG |
//! | `engine` | runs a DAG: retries, deadlines, cancellation, events |
//!
//! Below them all lie `labels`, `time` and `words`.

mod aws;
mod cli;
mod engine;
mod inventory;
mod k8s;
mod labels;
mod machine;
mod plan;
mod report;
mod steps;
mod target;
#[cfg(test)]
mod testing;
mod time;
mod words;

pub use cli::run;
