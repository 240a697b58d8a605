//! One file for each command: its flags, and what it prints.

pub mod apply;
pub mod explain;
pub mod iam_policy;
pub mod init;
pub mod plan;
pub mod reap;
pub mod scan;
pub mod thaw;
pub mod validate;
pub mod verify;
pub mod watch;
