//! `lastout verify`. It only reads, and only from AWS.

use std::process::ExitCode;

use super::flags::{ClusterFlags, FormatFlag};
use super::inspect::{add_holders, inspect, resolve};
use crate::cluster::Route;
use crate::leftovers;
use crate::plan::ClusterSpec;
use crate::report::Command;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastout verify --cluster dev --region eu-west-1")]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    output: FormatFlag,
}

impl Args {
    pub fn run(self) -> ExitCode {
        inspect(Command::Verify, "verify", self.output.format, async |report, host| {
            let target = resolve(&self.cluster, &Route::AwsOnly, host, report).await?;
            let survey = leftovers::verify(&target.aws, &target.scope, &target.unread).await?;
            report.warnings = target.unread.warnings();
            let by_arn = self.cluster.wanted(&ClusterSpec::default())?.has_arn;
            report.add_survey(survey, &target.identity.account, by_arn);
            add_holders(&target, report).await;
            Ok(())
        })
    }
}
