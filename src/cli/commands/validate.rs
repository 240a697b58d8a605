//! `lastout validate`: checks a plan, with no network.

use std::process::ExitCode;

use crate::cli::flags::{FormatFlag, PlanArg};
use crate::report::{Command, Report};

/// The flags of `lastout validate`.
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
        self.output.run_and_print(Command::Validate, |so_far| {
            let mut report = Report::of_plan(Command::Validate, &self.plan.load(so_far)?);
            report.end_with(None);
            Ok(report)
        })
    }
}
