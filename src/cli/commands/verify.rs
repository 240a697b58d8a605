//! `lastout verify`. It only reads, and only from AWS.

use std::process::ExitCode;

use crate::cli::flags::{ClusterFlags, FormatFlag, NotFoundFlag};
use crate::cli::inspect::{add_holders, inspect, resolve};
use crate::cli::not_found::refuse_a_slip;
use crate::cluster::Route;
use crate::engine::Unread;
use crate::leftovers;
use crate::plan::ClusterSpec;
use crate::report::Command;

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
        inspect(Command::Verify, "verify", self.output.format, async |report, host| {
            let target = resolve(&self.cluster, &Route::AwsOnly, host, report).await?;
            let selector = self.not_found.apply(self.cluster.selector(&ClusterSpec::default())?);
            Box::pin(refuse_a_slip(&target, &selector, host)).await?;
            let unread = Unread::default();
            let survey = leftovers::verify(&target.aws, &target.scope, &unread).await?;
            report.add_unread(&unread);
            report.add_survey(survey, &target.identity.account, &target.login);
            add_holders(&target, report).await;
            Ok(())
        })
    }
}
