//! The cluster that the flags and the plan ask for, once they agree.

use std::env;
use std::fmt::Display;

use jiff::Timestamp;

use super::error::TargetError;
use crate::aws::{Aws, Login};
use crate::plan::{Account, ClusterName, ClusterSpec, Region, Vpc};

/// The cluster that a command is asked to work on, before AWS has been asked about it.
#[derive(Clone, Debug)]
pub struct ClusterSelector {
    /// The cluster's name in EKS.
    pub cluster: ClusterName,
    /// The cluster's region. With `None`, the AWS settings choose it.
    pub region: Option<Region>,
    /// The account that the credentials must be for, if one is given.
    pub account: Option<Account>,
    /// The VPC that the cluster must be in, if one is given.
    pub vpc: Option<Vpc>,
    /// Whether the cluster was named by its ARN, which only an EKS cluster has.
    pub has_arn: bool,
    /// Whether a name of which there is no trace is accepted, as with `--ignore-not-found`.
    pub may_be_unknown: bool,
    /// How to get AWS credentials.
    pub login: Login,
    /// The cluster as an earlier read found it, so that a namesake is refused.
    pub pin: Option<Pin>,
}

/// The cluster as an earlier read found it: that of a saved plan, or the listing of `reap`.
#[derive(Clone, Copy, Debug)]
pub struct Pin {
    /// When the cluster was created. `None` if EKS did not know it.
    pub created: Option<Timestamp>,
    /// Whether a person has reviewed what goes. The cluster's tags as read then still stand once it
    /// is gone.
    pub was_reviewed: bool,
}

impl ClusterSelector {
    /// Joins what the flags and the plan say, and fails if they disagree. Neither overrides the
    /// other, since a plan that names a cluster is a guard.
    pub fn new(flags: &ClusterSpec, plan: &ClusterSpec, login: Login) -> Result<Self, TargetError> {
        let (flag_arn, plan_arn) = (flags.name.as_ref(), plan.name.as_ref());
        let names =
            [("--cluster", flag_arn.map(|it| &it.name)), (PLAN, plan_arn.map(|it| &it.name))];
        let cluster = agreed("cluster", &names)?;
        let regions = [
            ("--region", flags.region.as_ref()),
            ("--cluster", flag_arn.and_then(|arn| arn.region.as_ref())),
            (PLAN, plan.region.as_ref().or(plan_arn.and_then(|arn| arn.region.as_ref()))),
        ];
        let accounts = [
            ("--account", flags.account.as_ref()),
            ("--cluster", flag_arn.and_then(|arn| arn.account.as_ref())),
            (PLAN, plan.account.as_ref().or(plan_arn.and_then(|arn| arn.account.as_ref()))),
        ];
        let profiles = [("--profile", login.profile.as_ref()), (PLAN, plan.profile.as_ref())];
        let help = "pass --cluster, set LASTOUT_CLUSTER, or put `name` under [cluster] in the plan";
        Ok(Self {
            cluster: cluster.ok_or_else(|| TargetError::usage("no cluster is named", help))?,
            region: agreed("region", &regions)?,
            account: agreed("account", &accounts)?,
            vpc: agreed("VPC", &[("--vpc", flags.vpc.as_ref()), (PLAN, plan.vpc.as_ref())])?,
            has_arn: flag_arn.into_iter().chain(plan_arn).any(|it| it.account.is_some()),
            login: Login { profile: agreed("profile", &profiles)?, ..login },
            may_be_unknown: false,
            pin: None,
        })
    }
}

const PLAN: &str = "the plan";

/// The value on which all the sources that give one agree.
fn agreed<T: Clone + Display + PartialEq>(
    what: &str,
    sources: &[(&str, Option<&T>)],
) -> Result<Option<T>, TargetError> {
    let mut given = sources.iter().filter_map(|(source, value)| Some((source, (*value)?)));
    let Some((first_source, first)) = given.next() else { return Ok(None) };
    match given.find(|(_, value)| *value != first) {
        None => Ok(Some(first.clone())),
        Some((source, value)) => Err(TargetError::usage(
            format!("{first_source} says {what} {first}, but {source} says {value}"),
            "remove the wrong one; a LASTOUT_* variable counts as its flag",
        )),
    }
}

/// The region that the AWS clients have ended up with, or an error that says how to set one.
pub fn region_in_use(aws: &Aws, login: &Login) -> Result<Region, TargetError> {
    let help = "pass --region, give --cluster as an ARN, or set AWS_REGION";
    let unset = || match login.profile.clone().or_else(|| env::var("AWS_PROFILE").ok()) {
        Some(profile) => TargetError::usage(
            format!("no region is set: the profile {profile} does not exist, or names none"),
            format!("check the profile's name, or {help}"),
        ),
        None => TargetError::usage("no region is set", help),
    };
    let region = aws.region().ok_or_else(unset)?;
    let invalid = |rule| TargetError::usage(format!("{region:?} is no region: {rule}"), help);
    region.parse().map_err(invalid)
}
