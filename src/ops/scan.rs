//! `scan`: what all deleted clusters have left in an account.

use super::regions::{Regions, read_regions};
use super::session::Session;
use crate::aws::Login;
use crate::cluster::TargetError;
use crate::leftovers;
use crate::report::{Command, Report};

/// Lists what each cluster that EKS no longer knows has left. It only reads, and only from AWS.
pub async fn scan(session: &Session, regions: &Regions, login: &Login) -> Report {
    let reads = async |report: &mut Report| {
        let (account, regions) = regions.resolve(&session.host, login).await?;
        report.set_scanned(&account, &regions);
        let (found, failures) =
            read_regions(&regions, &session.host, login, report, leftovers::scan).await;
        for survey in found {
            report.add_survey(survey, &account, login);
        }
        if failures.is_empty() {
            return Ok(());
        }
        let help = "mend the cause, or name the regions to scan with --region";
        Err(TargetError::unverified(format!("could not scan {}", failures.join("; ")), help).into())
    };
    session.inspect(Command::Scan, "scan", reads).await
}
