//! Finds the credentials and the region. It may read AWS's files and variables, and call STS or SSO.

use std::env;
use std::iter::successors;

use aws_config::identity::IdentityCache;
use aws_config::profile::{Profile, ProfileFileCredentialsProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::provider::SharedCredentialsProvider;

use super::credentials::Cached;
use crate::plan::Region;
use crate::words::command_line;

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
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .identity_cache(IdentityCache::no_cache());
        if let Some(region) = region {
            loader = loader.region(aws_config::Region::new(region.to_string()));
        }
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        let mut config = Box::pin(loader.load()).await;
        // The SDK would let keys in the environment beat a profile that was asked for by name.
        let has_keys = env::var_os("AWS_ACCESS_KEY_ID").is_some();
        let mut source = config.credentials_provider();
        if let Some(profile) = self.profile.as_ref().filter(|_| has_keys) {
            let regional = ProviderConfig::without_region().with_region(config.region().cloned());
            let named = ProfileFileCredentialsProvider::builder().configure(&regional);
            source = Some(SharedCredentialsProvider::new(named.profile_name(profile).build()));
        }
        if let Some(source) = source {
            let advice =
                if has_keys && self.profile.is_none() { None } else { self.advice().await };
            config = signed_by(
                config,
                source,
                advice.as_deref().unwrap_or("sign in, or check --profile"),
            );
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
            let advice =
                format!("check --role-arn and --external-id, and that {role} trusts the caller");
            let assumed = SharedCredentialsProvider::new(assumed.build().await);
            config = signed_by(config, assumed, &advice);
        }
        config
    }

    /// What mends a failure of the profile in use, going by how that signs in.
    async fn advice(&self) -> Option<String> {
        let (files, environment, paths) = Default::default();
        let name = self.profile.clone().map(Into::into);
        let all = aws_config::profile::load(&files, &environment, &paths, name).await.ok()?;
        let Some(selected) = all.get_profile(all.selected_profile()) else {
            return self
                .profile
                .is_some()
                .then(|| "there is no such profile; see `aws configure list-profiles`".to_owned());
        };
        let sources = successors(Some(selected), |it| all.get_profile(it.get("source_profile")?));
        // Profiles can name each other in a circle.
        sources.take(all.profiles().count()).find_map(|source| advice_for(source, selected))
    }
}

/// What mends a failure of `source`, from which the `selected` profile gets its credentials.
fn advice_for(source: &Profile, selected: &Profile) -> Option<String> {
    let has = |key| source.get(key).is_some();
    let flag = |it: &Profile| command_line(&["--profile".to_owned(), it.name().to_owned()]);
    let (own, wanted) = (flag(source), flag(selected));
    if has("mfa_serial") {
        let export = format!("aws configure export-credentials {wanted} --format env");
        let limit = "the AWS SDK for Rust cannot ask for the code of `mfa_serial`";
        Some(format!("{limit}. Run `eval \"$({export})\"`, and then lastout without --profile"))
    } else if has("sso_session") || has("sso_start_url") {
        Some(format!("if the session has expired, run `aws sso login {own}`"))
    } else if has("login_session") {
        Some(format!("if the session has expired, run `aws login {own}`"))
    } else {
        let trial = format!("try that with `aws sts get-caller-identity {own}`");
        has("credential_process").then(|| format!("its `credential_process` has failed; {trial}"))
    }
}

fn signed_by(config: SdkConfig, source: SharedCredentialsProvider, advice: &str) -> SdkConfig {
    let cached = SharedCredentialsProvider::new(Cached::new(source, advice));
    config.into_builder().credentials_provider(cached).build()
}
