//! `lastout verify`: lists what one cluster has left. It only reads, and only from AWS.

use std::process::ExitCode;

use crate::cli::flags::{ClusterFlags, FormatFlag, NotFoundFlag};
use crate::cli::terminal;
use crate::ops;
use crate::plan::ClusterSpec;
use crate::report::Command;

/// The flags of `lastout verify`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastout verify --cluster dev --region eu-west-1")]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    not_found: NotFoundFlag,
    #[command(flatten)]
    output: FormatFlag,
}

impl Args {
    pub fn run(self) -> ExitCode {
        self.output.run_and_print(Command::Verify, |_| {
            let selector = self.not_found.apply(self.cluster.selector(&ClusterSpec::default())?);
            terminal::run(None, false, async |session| ops::verify(session, &selector).await)
        })
    }
}
