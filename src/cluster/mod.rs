//! Which cluster this is: identity, guards and connection. It only reads from AWS and Kubernetes.
//!
//! It also gives a plan's own programs their way to the cluster.

mod connect;
mod environment;
mod error;
mod family;
mod files;
pub mod guards;
mod hint;
mod host;
mod kubeconfig;
mod launch;
mod life;
mod mask;
mod process;
mod runner;
mod secrets;
mod selector;
mod target;
mod watchdog;

pub use connect::{Api, Route};
pub use error::TargetError;
pub use files::check_sdk_files;
pub use hint::is_near;
pub use host::{Host, Network};
pub use launch::{Launch, Launcher};
pub use life::{evidence, look_for_life};
pub use target::{ClusterAccess, Identity, Target};
pub use watchdog::watchdog;

pub use self::runner::RunnerIdentity;
pub use self::selector::{ClusterSelector, Pin, region_in_use};
