//! `lastout scan`: lists what deleted clusters have left. It only reads, and only from AWS.

use std::process::ExitCode;

use crate::cli::flags::{FormatFlag, LoginFlags, RegionFlags};
use crate::cli::terminal;
use crate::ops;
use crate::report::Command;

/// The flags of `lastout scan`.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lastout scan --region eu-west-1 --region us-east-1\n  lastout scan --all-regions --format json"
)]
pub struct Args {
    #[command(flatten)]
    regions: RegionFlags,
    #[command(flatten)]
    login: LoginFlags,
    #[command(flatten)]
    output: FormatFlag,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let (regions, login) = (self.regions.regions(), self.login.login());
        self.output.run_and_print(Command::Scan, |_| {
            terminal::run(None, false, async |session| ops::scan(session, &regions, &login).await)
        })
    }
}
