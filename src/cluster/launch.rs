//! What the program of a `run` step is given, and the trait that starts it.

use std::process::ExitStatus;

use async_trait::async_trait;

use super::kubeconfig::Access;
use crate::aws::Aws;
use crate::engine::Fault;
use crate::plan::ClusterName;

/// One start of a `run` step's program, with all that it needs to reach the cluster.
pub struct Launch<'a> {
    /// The program's name or path. No shell is involved.
    pub program: &'a str,
    /// The program's arguments.
    pub arguments: &'a [String],
    /// The AWS clients whose credentials and region the program gets.
    pub aws: &'a Aws,
    /// The cluster's name.
    pub cluster: &'a ClusterName,
    /// The way to the Kubernetes API. `None` if the run goes by AWS alone, or the cluster is
    /// deleting.
    pub access: Option<&'a Access>,
    /// Gets each line of the program's output, standard error included, with its secrets hidden.
    pub on_line: &'a mut dyn FnMut(String),
}

/// The starter of the programs of `run` steps. The simulator's only pretends to start them.
///
/// # Contract
///
/// - The program must be led to the cluster and the AWS identity in its [`Launch`], and to no
///   other. Without `access`, its kubeconfig must reach no cluster.
/// - Secrets must be hidden before a line goes to `on_line`, since lines end up in logs and
///   reports.
/// - Dropping the future must end the program, with all that it has started. That is how deadlines
///   and signals stop it, so a launcher needs no timeout.
/// - Several programs may run at once, on one thread.
#[async_trait(?Send)]
pub trait Launcher {
    /// Runs the program to its end. A failure of the program is its status. A fault means that it
    /// could not be started, or that its status was lost.
    async fn run(&self, launch: Launch<'_>) -> Result<ExitStatus, Fault>;
}
