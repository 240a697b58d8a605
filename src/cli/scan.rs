//! `lastout scan`. It only reads, and only from AWS.

use crate::engine::Unread;
use std::process::ExitCode;

use futures::{StreamExt, stream};

use super::failure::Failure;
use super::flags::{AccountFlag, FormatFlag, LoginFlags};
use super::inspect::inspect;
use crate::cluster::{Host, TargetError, guards, region_in_use};
use crate::leftovers;
use crate::plan::Region;
use crate::report::{Command, Report};

const REGIONS_AT_ONCE: usize = 4;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lastout scan --region eu-west-1 --region us-east-1\n  lastout scan --all-regions --format json"
)]
pub struct Args {
    /// A region to scan; may be repeated [default: the AWS SDK's]
    #[arg(long, env = "LASTOUT_REGION", value_delimiter = ',')]
    region: Vec<Region>,
    /// Scan every region that the account has enabled
    #[arg(long)]
    all_regions: bool,
    #[command(flatten)]
    account: AccountFlag,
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
        let aws = host.aws(self.region.first(), &login).await;
        let home = region_in_use(&aws, &login)?;
        let account = aws.account().await?;
        guards::account(self.account.account.as_ref(), &account)?;
        let mut regions = if self.all_regions {
            aws.enabled_regions().await?
        } else {
            [&[home], self.region.as_slice()].concat()
        };
        regions.sort();
        regions.dedup();
        report.set_scanned(&account, &regions);

        // A region that is denied, as by a service control policy, must not hide the others.
        let scans = regions.iter().map(async |region| {
            let unread = Unread::default();
            (
                region,
                Box::pin(leftovers::scan(&aws.in_region(region), region, &unread)).await,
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
