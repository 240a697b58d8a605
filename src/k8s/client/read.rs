//! The connection, and reads through it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{Stream, StreamExt};
use http::header::{AUTHORIZATION, DATE, HeaderValue, USER_AGENT};
use kube::api::{GetParams, ListParams, WatchEvent, WatchParams};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::decode::decode_lenient;
use super::error::{classify, refusal};
use crate::aws::TokenSigner;
use crate::clock::{Clock, Server};
use crate::engine::{Call, Class, Fault, Limiter, RetryLimit};
use crate::k8s::objects::kind;
use crate::k8s::objects::kind::Kind;
use crate::k8s::objects::object::{Meta, Object};

pub(super) const PAGE: u32 = 500;
/// For objects in more namespaces than this, one list of them all is cheaper.
const MOST_NAMESPACES_APART: usize = 10;
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A list is begun again this often when its pages expire under it.
const MOST_RELISTS: u32 = 3;
/// An API server that has just restarted forbids everything until it has read its RBAC.
const WARM_UP: Duration = Duration::from_secs(30);

pub(in crate::k8s) type HttpRequest = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Clone)]
pub struct Kube {
    client: kube::Client,
    pub(super) limiter: Arc<Limiter>,
    pub(in crate::k8s) clock: Clock,
    /// `None` if a kubeconfig brings its own credentials.
    signer: Option<Arc<TokenSigner>>,
    last_unreachable: Arc<Mutex<Option<Instant>>>,
}

/// Narrows a list on the server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    pub namespace: Option<&'a str>,
    pub labels: Option<&'a str>,
    pub metadata_only: bool,
    /// How many objects to ask for at a time, if fewer than usual.
    pub page: Option<u32>,
    /// Asks for no further page once it has so many.
    pub enough: Option<usize>,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMeta,
    /// Present in every real answer, though it may be null.
    #[serde(deserialize_with = "Option::deserialize", bound = "T: Deserialize<'de>")]
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct PageMeta {
    #[serde(rename = "resourceVersion")]
    version: String,
    #[serde(rename = "continue")]
    next: Option<String>,
}

impl<T: DeserializeOwned> Page<T> {
    fn parse(body: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(body).or_else(|_| {
            let Page { metadata, items } = serde_json::from_slice::<Page<Value>>(body)?;
            let items = items.iter().flatten().map(decode_lenient).collect::<Result<_, _>>()?;
            Ok(Self { metadata, items: Some(items) })
        })
    }
}

/// May run a kubeconfig's credential plugin, and so may block.
pub fn client(mut config: kube::Config) -> kube::Result<kube::Client> {
    let agent = HeaderValue::from_static(concat!("lastout/", env!("CARGO_PKG_VERSION")));
    config.headers.push((USER_AGENT, agent));
    config.default_retry = false;
    config.try_into()
}

impl Kube {
    pub fn new(client: kube::Client, signer: Option<TokenSigner>, clock: Clock) -> Self {
        let (limiter, signer) = (Arc::default(), signer.map(Arc::new));
        Self { client, limiter, clock, signer, last_unreachable: Arc::default() }
    }

    /// Finds out in seconds whether the API can be reached and used.
    pub async fn probe(&self) -> Result<(), Fault> {
        let read = self.limiter.read("list nodes", async || {
            let request = kind::NODE.requests(None).list_metadata(&ListParams::default().limit(1));
            let silent =
                |_| Err(Fault::transient("the Kubernetes API is unreachable: it does not answer"));
            timeout(PROBE_TIMEOUT, self.send::<Page<IgnoredAny>>(request))
                .await
                .unwrap_or_else(silent)
        });
        RetryLimit::Brief.over(read).await.map(drop)
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<T>, Fault> {
        let call =
            async || self.send(kind.requests(namespace).get(name, &GetParams::default())).await;
        Fault::unless_gone(
            self.limiter.read(Call::on("get", format!("{} {name}", kind.resource())), call).await,
        )
    }

    pub async fn list<T: DeserializeOwned>(&self, kind: &Kind) -> Result<Vec<T>, Fault> {
        self.query(kind, Query::default()).await
    }

    pub async fn list_metadata(&self, kind: &Kind) -> Result<Vec<Meta>, Fault> {
        self.metadata_in(kind, None).await
    }

    /// The objects with these UIDs that still exist. By lists, since a role may not be allowed to get.
    pub async fn find(
        &self,
        kind: &Kind,
        wanted: &[(Option<&str>, &str)],
    ) -> Result<Vec<Meta>, Fault> {
        let mut namespaces: BTreeSet<_> = wanted.iter().map(|(namespace, _)| *namespace).collect();
        if namespaces.len() > MOST_NAMESPACES_APART {
            namespaces = [None].into();
        }
        let uids: BTreeSet<_> = wanted.iter().map(|(_, uid)| *uid).collect();
        let lists =
            try_join_all(namespaces.into_iter().map(|it| self.metadata_in(kind, it))).await?;
        Ok(lists.into_iter().flatten().filter(|it| uids.contains(it.uid.as_str())).collect())
    }

    pub async fn metadata_in(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
    ) -> Result<Vec<Meta>, Fault> {
        let objects = self
            .query::<Object>(kind, Query { namespace, metadata_only: true, ..Query::default() });
        Ok(objects.await?.into_iter().map(|object| object.meta).collect())
    }

    pub async fn query<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        query: Query<'_>,
    ) -> Result<Vec<T>, Fault> {
        Ok(self.list_versioned(kind, query).await?.0)
    }

    /// The version that a list would have now.
    pub(in crate::k8s) async fn version(&self, kind: &Kind) -> Result<Option<String>, Fault> {
        let query = Query { metadata_only: true, ..Query::default() };
        let first =
            async || self.page::<IgnoredAny>(kind, query, &ListParams::default().limit(1)).await;
        let page = self.limiter.read(Call::on("list", kind.resource()), first).await?;
        Ok(page.map(|page| page.metadata.version))
    }

    /// Every page, and the version to watch from. There is none if the kind's CRD is gone, or
    /// if the list was cut short.
    pub(super) async fn list_versioned<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        query: Query<'_>,
    ) -> Result<(Vec<T>, Option<String>), Fault> {
        let what = Call::on("list", kind.resource());
        let mut params =
            ListParams { label_selector: query.labels.map(str::to_owned), ..ListParams::default() };
        let (mut all, mut relists) = (Vec::new(), 0);
        params.limit = query.page.or(Some(PAGE));
        loop {
            match self
                .limiter
                .read(what.clone(), async || self.page(kind, query, &params).await)
                .await
            {
                Ok(None) => return Ok((Vec::new(), None)),
                Ok(Some(Page { metadata, items })) => {
                    all.extend(items.into_iter().flatten());
                    params.continue_token = metadata.next.filter(|next| !next.is_empty());
                    if params.continue_token.is_none() {
                        return Ok((all, Some(metadata.version)));
                    } else if query.enough.is_some_and(|enough| all.len() >= enough) {
                        return Ok((all, None));
                    }
                }
                Err(fault) if fault.class == Class::Gone && relists < MOST_RELISTS => {
                    (all, relists, params.continue_token) = (Vec::new(), relists + 1, None);
                }
                Err(fault) if fault.class == Class::Gone => {
                    return Err(fault.with_class(Class::Permanent));
                }
                Err(fault) => return Err(fault),
            }
        }
    }

    async fn page<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        query: Query<'_>,
        params: &ListParams,
    ) -> Result<Option<Page<T>>, Fault> {
        let requests = kind.requests(query.namespace);
        let request = if query.metadata_only {
            requests.list_metadata(params)
        } else {
            requests.list(params)
        };
        match self.exchange(self.authorize(request).await?, Page::parse).await {
            Ok(page) => Ok(Some(page)),
            Err(kube::Error::Api(status)) if status.code == 410 => {
                Err(Fault::new(Class::Gone, status.message))
            }
            // Only the CRD's own absence proves that there are no such objects.
            Err(kube::Error::Api(status)) if status.code == 404 && kind.is_custom => {
                let request =
                    kind::CRD.requests(None).get_metadata(&kind.resource(), &GetParams::default());
                match Fault::unless_gone(self.send::<Object>(request).await)? {
                    Some(_) => Err(classify(kube::Error::Api(status))),
                    None => Ok(None),
                }
            }
            Err(error) => Err(self.fault(error).await),
        }
    }

    pub(super) async fn watch<T: Clone + DeserializeOwned>(
        &self,
        kind: &Kind,
        version: &str,
        seconds: u32,
    ) -> Result<impl Stream<Item = Result<WatchEvent<T>, Fault>> + use<T>, Fault> {
        let request = kind.requests(None).watch(&WatchParams::default().timeout(seconds), version);
        match self.client.request_events(self.authorize(request).await?).await {
            Ok(events) => Ok(events.map(|event| event.map_err(classify))),
            Err(error) => Err(self.fault(error).await),
        }
    }

    pub(in crate::k8s) async fn send<T: DeserializeOwned>(
        &self,
        request: HttpRequest,
    ) -> Result<T, Fault> {
        let parse = |body: &[u8]| {
            serde_json::from_slice(body).or_else(|_| decode_lenient(&serde_json::from_slice(body)?))
        };
        match self.exchange(self.authorize(request).await?, parse).await {
            Ok(answer) => Ok(answer),
            Err(error) => Err(self.fault(error).await),
        }
    }

    /// As kube's own `request`, which drops the headers.
    async fn exchange<T>(
        &self,
        request: http::Request<Vec<u8>>,
        parse: impl Fn(&[u8]) -> serde_json::Result<T>,
    ) -> kube::Result<T> {
        let sent = Instant::now();
        let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
        // A failure may be a proxy's, with the proxy's time.
        let date = head.headers.get(DATE).filter(|_| head.status.is_success());
        if let Some(date) = date.and_then(|date| date.to_str().ok()) {
            self.clock.hear(Server::Kubernetes, date, sent.elapsed());
        }
        let body = body.collect_bytes().await?;
        if head.status.as_u16() >= 400 {
            return Err(kube::Error::Api(refusal(&head, &body).boxed()));
        }
        parse(&body).map_err(kube::Error::SerdeError)
    }

    async fn authorize(&self, request: HttpRequest) -> Result<http::Request<Vec<u8>>, Fault> {
        let mut request = request.map_err(|error| Fault::permanent(error.to_string()))?;
        if let Some(signer) = &self.signer {
            let bearer = HeaderValue::try_from(format!("Bearer {}", signer.token().await?));
            let mut bearer = bearer.map_err(|error| Fault::permanent(error.to_string()))?;
            bearer.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, bearer);
        }
        Ok(request)
    }

    async fn fault(&self, error: kube::Error) -> Fault {
        let code = if let kube::Error::Api(status) = &error { Some(status.code) } else { None };
        let (fault, mut last_unreachable) = (classify(error), self.last_unreachable.lock().await);
        match (code, &self.signer) {
            (None, _) => *last_unreachable = Some(Instant::now()),
            (Some(401), Some(signer)) => signer.discard().await,
            (Some(403), _) if last_unreachable.is_some_and(|at| at.elapsed() < WARM_UP) => {
                return fault.with_class(Class::Transient);
            }
            _ => {}
        }
        fault
    }
}
