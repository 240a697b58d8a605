//! `lastout explain`: says what holds a machine or a namespace, and what to do about it.

use std::process::ExitCode;

use crate::cli::flags::{ClusterFlags, FormatFlag, KubeconfigFlags};
use crate::cli::terminal;
use crate::ops;
use crate::plan::ClusterSpec;
use crate::report::Command;

/// The flags of `lastout explain`.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lastout explain --cluster dev\n  lastout explain namespace/shop --cluster dev\n  lastout explain ip-10-0-1-23.ec2.internal --cluster dev --format json"
)]
pub struct Args {
    /// A Node's or NodeClaim's name, an instance id, or namespace/NAME [default: all that is stuck]
    name: Option<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    access: KubeconfigFlags,
    #[command(flatten)]
    output: FormatFlag,
}

impl Args {
    pub fn run(self) -> ExitCode {
        self.output.run_and_print(Command::Explain, |_| {
            let selector = self.cluster.selector(&ClusterSpec::default())?;
            terminal::run(None, false, async |session| {
                ops::explain(session, selector, &self.access.route(), self.name.as_deref()).await
            })
        })
    }
}
