//! `lastout thaw`: undoes what an unfinished run has changed.

use std::process::ExitCode;

use crate::cli::flags::{ClusterFlags, KubeconfigFlags, OutputFlags};
use crate::plan::ClusterSpec;
use crate::report::Command;
use crate::{actions, ops};

/// The flags of `lastout thaw`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastout thaw --cluster dev")]
pub struct Args {
    /// Accepted, so that one script can call `apply` and `thaw` alike. A thaw never asks
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    access: KubeconfigFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Args {
    pub fn run(self) -> ExitCode {
        self.output.run_and_print(Command::Thaw, |report| {
            let selector = self.cluster.selector(&ClusterSpec::default())?;
            report.set_plan(&actions::thaw());
            self.output.run(async |session| ops::thaw(session, selector, self.access.route()).await)
        })
    }
}
