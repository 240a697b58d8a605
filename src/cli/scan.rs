//! `lastout scan`. It only reads, and only from AWS.

use crate::engine::Unread;
use std::process::ExitCode;

use futures::{StreamExt, stream};

use super::failure::Failure;
use super::flags::{FormatFlag, LoginFlags, RegionFlags};
use super::inspect::inspect;
use crate::cluster::{Host, TargetError};
use crate::leftovers;
use crate::report::{Command, Report};

pub const REGIONS_AT_ONCE: usize = 4;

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

    async fn scan(&self, report: &mut Report, host: &Host) -> Result<(), Failure> {
        let login = self.login.login();
        let (account, regions) = self.regions.resolve(host, &login).await?;
        report.set_scanned(&account, &regions);

        // A region that is denied, as by a service control policy, must not hide the others.
        let scans = regions.iter().map(async |region| {
            let unread = Unread::default();
            (
                region,
                Box::pin(leftovers::scan(&host.aws(Some(region), &login).await, region, &unread))
                    .await,
                unread,
            )
        });
        let mut unread = Vec::new();
        for (region, scanned, skipped) in
            stream::iter(scans).buffered(REGIONS_AT_ONCE).collect::<Vec<_>>().await
        {
            report.warnings.extend(skipped.warnings().iter().map(|it| format!("{region}: {it}")));
            match scanned {
                Ok(surveys) => {
                    for survey in surveys {
                        report.add_survey(survey, &account, false);
                    }
                }
                Err(fault) => unread.push(format!("{region}: {fault}")),
            }
        }
        if unread.is_empty() {
            return Ok(());
        }
        let help = "mend the cause, or name the regions to scan with --region";
        Err(TargetError::unverified(format!("could not scan {}", unread.join("; ")), help).into())
    }
}
