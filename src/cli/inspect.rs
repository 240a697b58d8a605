//! What the commands that take no plan and only read have in common.

use std::process::ExitCode;

use super::failure::Error;
use super::flags::ClusterFlags;
use super::output::finish;
use super::terminal;
use crate::cluster::{Host, Route, Target};
use crate::engine::{Policy, Unread};
use crate::leftovers::vpc;
use crate::plan::{ClusterSpec, PlanKind};
use crate::report::{Command, Format, Report};

/// Lets `reads` fill the command's report, and prints that. `name` stands before lines of progress.
pub fn inspect(
    command: Command,
    name: &str,
    format: Format,
    reads: impl AsyncFnOnce(&mut Report, &Host) -> Result<(), Error>,
) -> ExitCode {
    let mut report = Report::new(command);
    let ended = terminal::run(None, async |session| {
        let ended = session
            .read(name, Policy::default(), Box::pin(reads(&mut report, &session.host)))
            .await;
        report.now = session.host.clock.now();
        ended
    });
    finish(report, ended, format)
}

/// The cluster that the flags name.
pub async fn resolve(
    flags: &ClusterFlags,
    route: &Route,
    host: &Host,
    report: &mut Report,
) -> Result<Target, Error> {
    let spec = ClusterSpec::default();
    let target =
        Target::resolve(flags.selector(&spec)?, &spec, PlanKind::Live, route, host).await?;
    report.set_target(&target);

    Ok(target)
}

/// Adds what others keep in the cluster's VPC. Whatever goes wrong costs only that.
pub async fn add_holders(target: &Target, report: &mut Report) {
    let unread = Unread::default();
    match Box::pin(vpc::holders(&target.aws, &target.scope, &unread)).await {
        Ok(holders) => holders.into_iter().for_each(|it| report.set_holders(it)),
        Err(fault) => unread.note("the VPC", &fault),
    }
    report.add_unread(&unread);
}
