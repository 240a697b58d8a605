//! Finds the credentials and the region. It may read AWS's files and variables, and call STS or SSO.

use std::env;

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};

use crate::plan::Region;

/// Whose AWS credentials to use. The SDK's usual chain decides whatever is not given.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Login {
    /// The name of a profile in AWS's configuration files, as for `--profile`.
    pub profile: Option<String>,
    /// An IAM role to assume, as for `--role-arn`.
    pub role_arn: Option<String>,
    /// The external id that the role's trust policy asks for, as for `--external-id`.
    pub external_id: Option<String>,
}

impl Login {
    /// The command-line flags that give this login, each followed by its value.
    pub(crate) fn flags(&self) -> impl Iterator<Item = String> {
        let flags = [
            ("--profile", &self.profile),
            ("--role-arn", &self.role_arn),
            ("--external-id", &self.external_id),
        ];
        let given = flags.map(|(flag, value)| Some([flag.to_owned(), value.clone()?]));
        given.into_iter().flatten().flatten()
    }

    /// Loads the SDK's configuration for this login.
    pub(crate) async fn configure(&self, region: Option<&Region>) -> SdkConfig {
        let mut loader = aws_config::defaults(BehaviorVersion::latest());
        if let Some(region) = region {
            loader = loader.region(aws_config::Region::new(region.to_string()));
        }
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        let mut config = Box::pin(loader.load()).await;
        // The SDK would let keys in the environment beat a profile that was asked for by name.
        if let Some(profile) = &self.profile
            && env::var_os("AWS_ACCESS_KEY_ID").is_some()
        {
            let regional = ProviderConfig::without_region().with_region(config.region().cloned());
            let named = ProfileFileCredentialsProvider::builder().configure(&regional);
            config = signed_by(config, named.profile_name(profile).build());
        }
        // Without a region nothing is called, and the provider could not be built.
        if let Some(role) = &self.role_arn
            && config.region().is_some()
        {
            let mut assumed =
                AssumeRoleProvider::builder(role).session_name("lastout").configure(&config);
            if let Some(id) = &self.external_id {
                assumed = assumed.external_id(id);
            }
            config = signed_by(config, assumed.build().await);
        }
        config
    }
}

fn signed_by(config: SdkConfig, provider: impl ProvideCredentials + 'static) -> SdkConfig {
    config.into_builder().credentials_provider(SharedCredentialsProvider::new(provider)).build()
}
