//! The bearer token that EKS accepts: a presigned `GetCallerIdentity` URL that names the cluster.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tokio::sync::Mutex;
use url::Url;

use super::client::{Aws, credentials};
use crate::clock::Clock;
use crate::engine::Fault;
use crate::plan::ClusterName;

/// EKS honours a token for 15 minutes; the rest is room for clock skew.
const LIFETIME: Duration = Duration::from_mins(9);
const BEFORE_CREDENTIALS_EXPIRE: Duration = Duration::from_mins(1);

/// Signs and caches the tokens for one cluster's Kubernetes API.
pub struct TokenSigner {
    config: SdkConfig,
    clock: Clock,
    cluster: ClusterName,
    /// The token and when to replace it. It is reused because each new one costs EKS a call to STS.
    current: Mutex<Option<(String, SystemTime)>>,
}

impl TokenSigner {
    pub fn new(aws: &Aws, cluster: &ClusterName) -> Self {
        Self {
            config: aws.config.clone(),
            clock: aws.clock.clone(),
            cluster: cluster.clone(),
            current: Mutex::default(),
        }
    }

    pub async fn token(&self) -> Result<String, Fault> {
        let mut current = self.current.lock().await;
        match &*current {
            Some((token, renew_at)) if self.now() < *renew_at => Ok(token.clone()),
            _ => Ok(current.insert(self.sign().await?).0.clone()),
        }
    }

    /// Forgets a token that the API server has turned down.
    pub async fn discard(&self) {
        self.current.lock().await.take();
    }

    /// The time by AWS's clock, since STS judges the signature by its own time.
    fn now(&self) -> SystemTime {
        self.clock.now().aws.into()
    }

    async fn sign(&self) -> Result<(String, SystemTime), Fault> {
        let credentials = credentials(&self.config).await?;
        let now = self.now();
        let expiry = credentials.expiry().and_then(|at| at.checked_sub(BEFORE_CREDENTIALS_EXPIRE));
        let renew_at = expiry.map_or(now + LIFETIME, |at| at.min(now + LIFETIME));
        let url = self.presign(credentials, now).await;
        let url =
            url.map_err(|error| Fault::permanent(format!("cannot sign an EKS token: {error}")))?;
        Ok((format!("k8s-aws-v1.{}", URL_SAFE_NO_PAD.encode(url.as_str())), renew_at))
    }

    async fn presign(
        &self,
        credentials: aws_credential_types::Credentials,
        now: SystemTime,
    ) -> Result<Url, Box<dyn std::error::Error + Send + Sync>> {
        let region = self.config.region().ok_or("no region is set")?.as_ref();
        // lastout never calls this URL; EKS does, and insists on STS's own host. So no endpoint
        // override applies.
        let params = Params::builder().region(region).build()?;
        let mut url = Url::parse(DefaultResolver::new().resolve_endpoint(&params).await?.url())?;
        url.set_query(Some("Action=GetCallerIdentity&Version=2011-06-15"));

        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(Duration::from_mins(1));
        let identity = credentials.into();
        let signing = SigningParams::builder().identity(&identity).region(region).name("sts");
        let signing = signing.time(now).settings(settings).build()?.into();
        let headers = [("x-k8s-aws-id", self.cluster.as_str())].into_iter();
        let request = SignableRequest::new("GET", url.as_str(), headers, SignableBody::Bytes(&[]))?;
        let (signature, _) = sign(request, &signing)?.into_parts();
        url.query_pairs_mut().extend_pairs(signature.params());
        Ok(url)
    }
}
