//! What a plan's own program is given, and who starts it.

use std::process::ExitStatus;

use async_trait::async_trait;

use super::kubeconfig::Access;
use crate::aws::Aws;
use crate::engine::Fault;
use crate::plan::ClusterName;

pub struct Launch<'a> {
    pub program: &'a str,
    pub arguments: &'a [String],
    /// It acts as these credentials do, in this region.
    pub aws: &'a Aws,
    pub cluster: &'a ClusterName,
    /// `None` when the run goes by AWS alone.
    pub access: Option<&'a Access>,
    /// Gets each line of its output, standard error included, with its secrets hidden.
    pub on_line: &'a mut dyn FnMut(String),
}

/// Starts the programs of `run` steps.
#[async_trait(?Send)]
pub trait Launcher {
    /// Dropping the future ends the program, with all that it has started.
    async fn run(&self, launch: Launch<'_>) -> Result<ExitStatus, Fault>;
}
