//! `verify`: what one cluster has left in AWS.

use super::not_found::refuse_a_slip;
use super::session::Session;
use crate::cluster::{ClusterSelector, Route, Target};
use crate::engine::Unread;
use crate::leftovers::{self, vpc};
use crate::plan::{ClusterSpec, PlanKind};
use crate::report::{Command, Report};

/// Lists what a cluster's controllers have left. It only reads, and only from AWS.
pub async fn verify(session: &Session, selector: &ClusterSelector) -> Report {
    let host = &session.host;
    let spec = ClusterSpec::default();
    let reads = async |report: &mut Report| {
        let target =
            Target::resolve(selector.clone(), &spec, PlanKind::Live, &Route::AwsOnly, host).await?;
        report.set_target(&target);
        refuse_a_slip(&target, selector, host).await?;
        let unread = Unread::default();
        let survey = leftovers::verify(&target.aws, &target.scope, &unread).await?;
        report.add_unread(&unread);
        report.add_survey(survey, &target.identity.account, &target.login);
        add_holders(&target, report).await;
        Ok(())
    };
    session.inspect(Command::Verify, "verify", reads).await
}

/// Adds what others keep in the cluster's VPC. A failure is noted, and fails nothing else.
pub(super) async fn add_holders(target: &Target, report: &mut Report) {
    let unread = Unread::default();
    match Box::pin(vpc::holders(&target.aws, &target.scope, &unread)).await {
        Ok(holders) => holders.into_iter().for_each(|it| report.set_holders(it)),
        Err(fault) => unread.note("the VPC", &fault),
    }
    report.add_unread(&unread);
}
