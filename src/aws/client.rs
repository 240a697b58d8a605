//! The SDK's clients for one account and region, behind one gate.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::BTreeMap;

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;

use super::date::HearDate;
use crate::clock::Clock;
use crate::engine::Gate;
use crate::plan::Region;

pub struct Aws {
    pub gate: Gate,
    pub ec2: aws_sdk_ec2::Client,
    pub(super) eks: aws_sdk_eks::Client,
    pub(super) sts: aws_sdk_sts::Client,
    pub(super) config: SdkConfig,
    pub(super) clock: Clock,
    /// For messages.
    pub(super) profile: Option<String>,
    others: RefCell<BTreeMap<TypeId, Box<dyn Any>>>,
}

impl Aws {
    pub fn new(config: SdkConfig, profile: Option<String>, clock: &Clock) -> Self {
        // The engine retries, so that every wait is named and has a deadline.
        let config = config.into_builder().retry_config(RetryConfig::disabled()).build();
        // The two whose answers carry times that matter: launches, and the validity of a token.
        let ec2 = aws_sdk_ec2::config::Builder::from(&config).interceptor(HearDate(clock.clone()));
        let sts = aws_sdk_sts::config::Builder::from(&config).interceptor(HearDate(clock.clone()));
        Self {
            gate: Gate::default(),
            ec2: aws_sdk_ec2::Client::from_conf(ec2.build()),
            eks: aws_sdk_eks::Client::new(&config),
            sts: aws_sdk_sts::Client::from_conf(sts.build()),
            config,
            clock: clock.clone(),
            profile,
            others: RefCell::default(),
        }
    }

    /// That of any other service, as in `aws.client(aws_sdk_iam::Client::new)`. It is made once.
    pub fn client<C: Any + Clone>(&self, new: fn(&SdkConfig) -> C) -> C {
        let mut others = self.others.borrow_mut();
        let known = others.get(&TypeId::of::<C>()).and_then(|it| it.downcast_ref().cloned());
        known.unwrap_or_else(|| {
            let client = new(&self.config);
            others.insert(TypeId::of::<C>(), Box::new(client.clone()));
            client
        })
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
