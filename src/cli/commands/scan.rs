//! `lastout scan`. It only reads, and only from AWS.

use std::process::ExitCode;

use crate::cli::failure::Error;
use crate::cli::flags::{FormatFlag, LoginFlags, RegionFlags};
use crate::cli::inspect::inspect;
use crate::cli::regions::{InRegions, read_regions};
use crate::cluster::{Host, TargetError};
use crate::leftovers;
use crate::report::{Command, Report};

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
        inspect(Command::Scan, "scan", self.output.format, async |report, host| {
            self.scan(report, host).await
        })
    }

    async fn scan(&self, report: &mut Report, host: &Host) -> Result<(), Error> {
        let login = self.login.login();
        let (account, regions) = self.regions.resolve(host, &login).await?;
        report.set_scanned(&account, &regions);

        let InRegions { found, unread, failures } =
            read_regions(&regions, host, &login, leftovers::scan).await;
        report.add_unread(&unread);
        for survey in found {
            report.add_survey(survey, &account, &login);
        }
        if failures.is_empty() {
            return Ok(());
        }
        let help = "mend the cause, or name the regions to scan with --region";
        Err(TargetError::unverified(format!("could not scan {}", failures.join("; ")), help).into())
    }
}
