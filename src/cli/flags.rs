//! Flags that several commands share.

use std::path::PathBuf;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};

use super::failure::Failure;
use crate::actions::Plan;
use crate::aws::Login;
use crate::cluster::{Route, TargetError, Wanted};
use crate::plan::{Account, ClusterRef, ClusterSpec, Region, Source, Vpc, compile};
use crate::report::{Format, Report};

#[derive(Args)]
pub struct PlanArg {
    /// A file (with a `/` or `.toml`), `-` for standard input, or a shipped plan: full, ephemeral,
    /// terraform, orphans, janitor
    pub plan: String,
}

#[derive(Args)]
#[command(next_help_heading = "Target")]
pub struct PinFlags {
    /// The cluster's name, or its ARN, which pins region and account too
    #[arg(long, env = "LASTOUT_CLUSTER", value_name = "NAME|ARN")]
    cluster: Option<ClusterRef>,

    /// The region [default: the AWS SDK's]
    #[arg(long, env = "LASTOUT_REGION")]
    region: Option<Region>,
    /// The cluster's VPC. It must be the one that EKS reports; for a deleted cluster, no other is touched
    #[arg(long, env = "LASTOUT_VPC", value_name = "ID")]
    vpc: Option<Vpc>,
    #[command(flatten)]
    account: AccountFlag,
}

#[derive(Args)]
pub struct AccountFlag {
    /// Refuse to run with credentials for any other account
    #[arg(long, env = "LASTOUT_ACCOUNT", value_name = "ID")]
    pub account: Option<Account>,
}

#[derive(Args)]
pub struct ClusterFlags {
    #[command(flatten)]
    pin: PinFlags,
    #[command(flatten)]
    login: LoginFlags,
}

#[derive(Args)]
#[command(next_help_heading = "AWS access")]
pub struct LoginFlags {
    /// The AWS profile
    #[arg(long, env = "LASTOUT_PROFILE", value_parser = NonEmptyStringValueParser::new())]
    profile: Option<String>,

    /// Assume this role, for AWS and Kubernetes alike
    #[arg(long, env = "LASTOUT_ROLE_ARN", value_name = "ARN", value_parser = role_arn)]
    role_arn: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Kubernetes access")]
pub struct KubeconfigFlags {
    /// For a tunnel or proxy; its CA must be the one that EKS reports. No kubeconfig is read unasked
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The context in that file [default: its current one]
    #[arg(long, requires = "kubeconfig")]
    context: Option<String>,
}

#[derive(Args)]
pub struct RouteFlags {
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,

    /// Leave Kubernetes out and terminate without draining (teardown plans only)
    #[arg(long, conflicts_with = "kubeconfig")]
    aws_only: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct FormatFlag {
    /// Of the result on standard output. Progress goes to standard error
    #[arg(long, default_value = "text", value_parser = tabular_format())]
    pub format: Format,
}

/// For the commands that write.
#[derive(Args)]
pub struct OutputFlags {
    #[command(flatten)]
    pub result: FormatFlag,

    /// Append every write to this file, before and after it, as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub events: Option<PathBuf>,
}

impl PlanArg {
    pub fn load(&self, report: &mut Report) -> Result<Plan, Failure> {
        let plan = compile(&Source::find(&self.plan)?)?;
        report.set_plan(&plan);
        Ok(plan)
    }
}

impl PinFlags {
    pub fn spec(&self) -> ClusterSpec {
        let (name, region, account) =
            (self.cluster.clone(), self.region.clone(), self.account.account.clone());
        ClusterSpec { name, region, account, vpc: self.vpc.clone(), ..ClusterSpec::default() }
    }
}

impl ClusterFlags {
    pub fn wanted(&self, plan: &ClusterSpec) -> Result<Wanted, TargetError> {
        let Login { profile, role_arn } = self.login.login();
        Wanted::from(&ClusterSpec { profile, ..self.pin.spec() }, plan, role_arn)
    }
}

impl LoginFlags {
    pub fn login(&self) -> Login {
        Login { profile: self.profile.clone(), role_arn: self.role_arn.clone() }
    }
}

impl KubeconfigFlags {
    pub fn route(&self) -> Route {
        self.kubeconfig
            .clone()
            .map_or(Route::Direct, |path| Route::Kubeconfig { path, context: self.context.clone() })
    }
}

impl RouteFlags {
    pub fn route(&self, plan: &Plan) -> Result<Route, TargetError> {
        match (self.aws_only, plan.kind) {
            (false, _) => Ok(self.kubeconfig.route()),
            (true, crate::plan::Kind::Teardown) => Ok(Route::AwsOnly),
            (true, crate::plan::Kind::Live) => Err(TargetError::usage(
                "--aws-only would make every working node look like an orphan, and this is a live plan",
                "drop the flag, or use a teardown plan such as `terraform`",
            )),
        }
    }
}

fn tabular_format() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(["text", "json", "markdown"])
        .try_map(|name| Format::from_str(&name, false))
}

fn role_arn(text: &str) -> Result<String, &'static str> {
    match text.splitn(6, ':').collect::<Vec<_>>().as_slice() {
        ["arn", _, "iam", "", account, role]
            if account.parse::<Account>().is_ok() && role.starts_with("role/") =>
        {
            Ok(text.to_owned())
        }
        _ => Err("a role's ARN looks like arn:aws:iam::111111111111:role/teardown"),
    }
}
