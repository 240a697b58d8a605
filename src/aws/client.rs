//! The SDK's clients for one account and region, behind one gate.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;

use super::date::HearDate;
use super::error::no_credentials;
use crate::clock::Clock;
use crate::engine::{Fault, Limiter};

pub struct Aws {
    pub limiter: Rc<Limiter>,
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
    pub fn new(
        config: SdkConfig,
        profile: Option<String>,
        clock: &Clock,
        limiter: Rc<Limiter>,
    ) -> Self {
        // The engine retries, so that every wait is named and has a deadline.
        let config = config.into_builder().retry_config(RetryConfig::disabled()).build();
        // The two whose answers carry times that matter: launches, and the validity of a token.
        let ec2 = aws_sdk_ec2::config::Builder::from(&config).interceptor(HearDate(clock.clone()));
        let sts = aws_sdk_sts::config::Builder::from(&config).interceptor(HearDate(clock.clone()));
        Self {
            limiter,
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
        let facts = others.get(&TypeId::of::<C>()).and_then(|it| it.downcast_ref().cloned());
        facts.unwrap_or_else(|| {
            let client = new(&self.config);
            others.insert(TypeId::of::<C>(), Box::new(client.clone()));
            client
        })
    }

    /// Fresh ones, for a program that is to act as this run does.
    pub async fn credentials(&self) -> Result<Credentials, Fault> {
        credentials(&self.config).await
    }

    pub fn region(&self) -> Option<&str> {
        self.config.region().map(AsRef::as_ref)
    }
}

pub(super) async fn credentials(config: &SdkConfig) -> Result<Credentials, Fault> {
    let provider = config.credentials_provider();
    let provider = provider.ok_or_else(|| Fault::permanent("no AWS credentials are configured"))?;
    provider.provide_credentials().await.map_err(|it| no_credentials(&it))
}
