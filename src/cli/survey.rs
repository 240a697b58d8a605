//! `lastout verify` and `lastout scan`. Both only read, and only from AWS.

use std::process::ExitCode;

use futures::{StreamExt, stream};

use super::failure::Failure;
use super::flags::{AccountFlag, ClusterFlags, FormatFlag, LoginFlags};
use super::output::finish;
use super::session::Session;
use crate::aws::Aws;
use crate::engine::Policy;
use crate::inventory;
use crate::plan::{ClusterSpec, Kind, Region};
use crate::report::{Command, Report};
use crate::target::{Route, Target, TargetError, guards, region_in_use};

const REGIONS_AT_ONCE: usize = 4;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  lastout verify --cluster dev --region eu-west-1")]
pub struct VerifyArgs {
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    output: FormatFlag,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lastout scan --region eu-west-1 --region us-east-1\n  lastout scan --all-regions --format json"
)]
pub struct ScanArgs {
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

impl VerifyArgs {
    pub fn run(self) -> ExitCode {
        let mut report = Report::new(Command::Verify);
        let ended = Session::run(None, async |session| {
            session.look("verify", Policy::default(), Box::pin(self.verify(&mut report))).await
        });
        finish(report, ended, self.output.format)
    }

    async fn verify(&self, report: &mut Report) -> Result<(), Failure> {
        let spec = ClusterSpec::default();
        let target =
            Target::resolve(self.cluster.wanted(&spec)?, &spec, Kind::Live, &Route::AwsOnly)
                .await?;
        report.set_target(&target.identity, target.standing(), &target.near_misses);
        report.add_survey(
            inventory::verify(&target.aws, &target.scope).await?,
            &target.identity.account,
        );
        Ok(())
    }
}

impl ScanArgs {
    pub fn run(self) -> ExitCode {
        let mut report = Report::new(Command::Scan);
        let ended = Session::run(None, async |session| {
            session.look("scan", Policy::default(), Box::pin(self.scan(&mut report))).await
        });
        finish(report, ended, self.output.format)
    }

    async fn scan(&self, report: &mut Report) -> Result<(), Failure> {
        let aws = Aws::load(self.region.first(), &self.login.login()).await;
        let home = region_in_use(&aws)?;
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
            (region, Box::pin(inventory::scan(&aws.in_region(region), region)).await)
        });
        let mut unread = Vec::new();
        for (region, scanned) in
            stream::iter(scans).buffered(REGIONS_AT_ONCE).collect::<Vec<_>>().await
        {
            match scanned {
                Ok(surveys) => {
                    for survey in surveys {
                        report.add_survey(survey, &account);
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
