//! AWS, one file per service. Every write takes a permit, and every delete an [`Owned`].

mod account;
mod autoscaling;
mod calls;
mod date;
mod eks;
mod elb;
mod elbv2;
mod error;
mod iam;
mod instances;
mod interfaces;
mod launch_templates;
mod login;
mod ownership;
mod quotas;
mod resource;
mod security_groups;
mod token;
mod volumes;

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;

pub use calls::MOST_FILTER_VALUES;
pub use eks::{Child, ChildKind, Cluster, ClusterState};
pub use error::root_cause;
pub use instances::{INSTANCE, Instance, InstanceId, InstanceState};
pub use login::Login;
pub use ownership::{
    CNI_CLUSTER_TAG, EVIDENCE_TAG, KARPENTER_CLUSTER_TAG, Owned, POOL_TAGS, STACK_TAGS, Scope,
    Veto, clusters_named,
};
pub use resource::{Detail, Interface, Resource, Volume, VolumeState};
pub use token::TokenSigner;

use self::date::HearDate;
use crate::clock::Clock;
use crate::engine::Gate;
use crate::plan::Region;

pub type Tags = crate::labels::Labels;

/// The clients for one account and region.
pub struct Aws {
    config: SdkConfig,
    clock: Clock,
    /// For messages.
    profile: Option<String>,
    gate: Gate,
    autoscaling: aws_sdk_autoscaling::Client,
    ec2: aws_sdk_ec2::Client,
    elb: aws_sdk_elasticloadbalancing::Client,
    elbv2: aws_sdk_elasticloadbalancingv2::Client,
    iam: aws_sdk_iam::Client,
    eks: aws_sdk_eks::Client,
    sts: aws_sdk_sts::Client,
}

impl Aws {
    pub fn new(config: SdkConfig, profile: Option<String>, clock: &Clock) -> Self {
        // The engine retries, so that every wait is named and has a deadline.
        let config = config.into_builder().retry_config(RetryConfig::disabled()).build();
        // The two whose answers carry times that matter: launches, and the validity of a token.
        let ec2 = aws_sdk_ec2::config::Builder::from(&config).interceptor(HearDate(clock.clone()));
        let sts = aws_sdk_sts::config::Builder::from(&config).interceptor(HearDate(clock.clone()));
        Self {
            clock: clock.clone(),
            profile,
            autoscaling: aws_sdk_autoscaling::Client::new(&config),
            ec2: aws_sdk_ec2::Client::from_conf(ec2.build()),
            elb: aws_sdk_elasticloadbalancing::Client::new(&config),
            elbv2: aws_sdk_elasticloadbalancingv2::Client::new(&config),
            iam: aws_sdk_iam::Client::new(&config),
            eks: aws_sdk_eks::Client::new(&config),
            sts: aws_sdk_sts::Client::from_conf(sts.build()),
            gate: Gate::new(quotas::QUOTAS),
            config,
        }
    }

    /// The same credentials in another region.
    pub fn in_region(&self, region: &Region) -> Self {
        Self::new(
            self.config.to_builder().region(aws_config::Region::new(region.to_string())).build(),
            self.profile.clone(),
            &self.clock,
        )
    }

    pub fn region(&self) -> Option<&str> {
        self.config.region().map(AsRef::as_ref)
    }
}
