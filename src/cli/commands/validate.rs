//! `lastout validate`.

use std::process::ExitCode;

use crate::cli::flags::{FormatFlag, PlanArg};
use crate::cli::output::finish;
use crate::report::{Command, Report};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastout validate teardown.toml")]
pub struct Args {
    #[command(flatten)]
    plan: PlanArg,
    #[command(flatten)]
    output: FormatFlag,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let mut report = Report::new(Command::Validate);
        let ended = self.plan.load(&mut report).map(drop);
        finish(report, ended, self.output.format)
    }
}
