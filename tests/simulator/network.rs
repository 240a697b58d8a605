//! The wire between lastout and the model: latency, and whatever a hook does to a call.
//!
//! The product's own clients sit on it, so signing, paging, watches and error classes all run.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_sts::config::{IdentityCache, StalledStreamProtectionConfig};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use futures::future::pending;
use futures::stream;
use futures::stream::{BoxStream, StreamExt};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use lastout::{Login, Network, Region};
use tokio::time::{Instant, sleep, timeout_at};

use crate::model::{
    Actor, AwsRequest, Call, ENDPOINT, Fate, Hook, KubeRequest, Reply, Request, World, seconds,
};

/// A shared handle on the world. Locking it sets the world's time from the runtime's clock.
#[derive(Clone)]
pub struct Shared {
    world: Arc<Mutex<World>>,
    pub origin: Instant,
}

impl Shared {
    pub fn new(world: World) -> Self {
        Self { world: Arc::new(Mutex::new(world)), origin: Instant::now() }
    }

    pub fn is_spoilt(&self) -> bool {
        self.world.is_poisoned()
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.try_lock().expect("nobody else holds the world");
        world.now = self.origin.elapsed();
        world
    }
}

impl World {
    /// Lets `handler` decide the fate of the next `times` calls that match `pattern`.
    pub fn on(
        &mut self,
        pattern: &str,
        times: usize,
        handler: impl FnMut(&mut Self, &Call) -> Fate + Send + 'static,
    ) {
        self.hooks.push(Hook { pattern: pattern.to_owned(), times, handler: Box::new(handler) });
    }

    /// Does `deed` just before the next call that matches `pattern` is served.
    pub fn before(&mut self, pattern: &str, deed: impl FnOnce(&mut Self) + Send + 'static) {
        let mut deed = Some(deed);
        self.on(pattern, 1, move |world, _| {
            deed.take().unwrap()(world);
            Fate::Served
        });
    }

    pub fn refuse(&mut self, pattern: &str, status: u16, code: &'static str) {
        self.on(pattern, usize::MAX, move |_, call| call.refuse(status, code));
    }

    pub fn answer(&mut self, call: &Call) -> Reply {
        let actor = Actor::Lastout { run: call.run, at: self.now };
        let subject_since = call.is_write().then(|| self.subject_since(call)).flatten();
        let reply = self.acting_for(actor, |world| match &call.request {
            Request::Aws(request) => world.answer_aws(request),
            Request::Kube(request) => world.answer_kube(request),
        });
        self.judge_call(call, reply.status < 300, subject_since);
        reply
    }

    fn fate_of(&mut self, call: &Call) -> Fate {
        if matches!(call.request, Request::Kube(_)) && !self.has_api() {
            return Fate::Reset;
        }
        let (mut hooks, mut fate) = (std::mem::take(&mut self.hooks), Fate::Served);
        for hook in &mut hooks {
            if matches!(fate, Fate::Served) && hook.times > 0 && call.matches(&hook.pattern) {
                hook.times -= 1;
                fate = (hook.handler)(self, call);
            }
        }
        self.hooks.splice(..0, hooks);
        if !matches!(fate, Fate::Served) {
            self.judge.runs[call.run].troubled_at = Some(self.now);
        }
        fate
    }
}

/// One run's connection to a world, which carries its calls to both AWS and Kubernetes.
#[derive(Clone)]
pub struct Wire {
    pub world: Shared,
    pub run: usize,
    /// The name under which this run sees `c1` in AWS, so that many worlds can pass for one
    /// account.
    pub alias: Option<String>,
}

type Chunks = BoxStream<'static, String>;

impl Wire {
    /// Takes a call to the model and back. A write that has left lands even if its sender dies.
    async fn carry(self, call: Call) -> io::Result<(u16, Timestamp, Chunks)> {
        if call.is_write() {
            tokio::spawn(self.serve(call)).await.unwrap()
        } else {
            self.serve(call).await
        }
    }

    async fn serve(self, call: Call) -> io::Result<(u16, Timestamp, Chunks)> {
        let latency = self.world.lock().between(2, 40);
        sleep(latency).await;
        let (fate, date, answer) = {
            let world = &mut *self.world.lock();
            // The product's jitter comes from here, and libraries draw on it too, some once in a process.
            fastrand::seed(world.rng.u64(..));
            let fate = world.fate_of(&call);
            let lag = if let Fate::Slow(lag) = fate { lag } else { Duration::ZERO };
            let whole = |Reply { status, body }| Some((status, stream::iter([body]).boxed()));
            let answer = match (&fate, &call.request) {
                (Fate::Instead(reply), _) => whole(reply.clone()),
                (Fate::Reset | Fate::Unanswered, _) => None,
                (_, Request::Kube(request)) if request.verb == "WATCH" => {
                    Some((200, watch(world, request, latency + lag)))
                }
                _ => whole(world.answer(&call)),
            };
            let date = if matches!(call.request, Request::Aws(_)) {
                world.aws_time()
            } else {
                world.time()
            };
            (fate, date, answer)
        };
        match fate {
            Fate::Unanswered => pending().await,
            Fate::Slow(lag) => sleep(latency + lag).await,
            _ => sleep(latency).await,
        }
        let (status, body) = answer
            .filter(|_| !matches!(fate, Fate::ReplyLost))
            .ok_or(io::ErrorKind::ConnectionReset)?;
        Ok((status, date, body))
    }

    async fn call_kubernetes(
        self,
        request: http::Request<kube::client::Body>,
    ) -> io::Result<http::Response<Body>> {
        let (head, body) = request.into_parts();
        let request = KubeRequest::parse(&head, &body.collect_bytes().await.unwrap());
        let name = format!("{} {}/{}", request.verb, request.plural, request.path)
            .trim_end_matches('/')
            .to_owned();
        let call = Call { run: self.run, name, request: Request::Kube(request) };
        let (status, date, chunks) = self.carry(call).await?;
        let frames = chunks.map(|chunk| Ok(Frame::data(chunk.into()))).boxed();
        Ok(head_of(status, date).body(StreamBody::new(frames)).unwrap())
    }
}

type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

fn head_of(status: u16, date: Timestamp) -> http::response::Builder {
    let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&date).unwrap();
    http::Response::builder().status(status).header("date", date)
}

fn watch(world: &mut World, request: &KubeRequest, lag: Duration) -> Chunks {
    let changes =
        world.store.watch(request.kind, request.query["resourceVersion"].parse().unwrap());
    let end = Instant::now() + seconds(request.query["timeoutSeconds"].parse().unwrap());
    let chunks = stream::unfold(changes, move |mut changes| async move {
        let mut batch = Vec::new();
        timeout_at(end, changes.recv_many(&mut batch, 1000))
            .await
            .ok()
            .filter(|count| *count > 0)?;
        sleep(lag).await;
        let lines = batch
            .iter()
            .map(|(what, it)| format!("{{\"type\":\"{what}\",\"object\":{}}}\n", it.json()));
        Some((lines.collect::<Vec<_>>().concat(), changes))
    });
    chunks.boxed()
}

impl std::fmt::Debug for Wire {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the wire of run {}", self.run)
    }
}

impl HttpConnector for Wire {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (alias, body) =
            (self.alias.clone(), str::from_utf8(request.body().bytes().unwrap()).unwrap());
        let [uri, body] = [request.uri(), body].map(|text| {
            alias.as_ref().map_or_else(|| text.to_owned(), |it| text.replace(it, "c1"))
        });
        let request = AwsRequest::parse(request.method(), &uri, body.as_bytes());
        let call = Call {
            run: self.run,
            name: format!("{}:{}", request.service, request.action),
            request: Request::Aws(request),
        };
        let answer = self.clone().carry(call);
        HttpConnectorFuture::new(async move {
            let (status, date, chunks) =
                answer.await.map_err(|error| ConnectorError::io(error.into()))?;
            let mut body: String = chunks.collect().await;
            if let Some(alias) = alias {
                let words = body.split_inclusive(|c: char| !c.is_ascii_alphanumeric());
                body = words
                    .map(|it| {
                        if it.len() == 3 && it.starts_with("c1") {
                            it.replace("c1", &alias)
                        } else {
                            it.to_owned()
                        }
                    })
                    .collect();
            }
            let body = SdkBody::from(body);
            Ok(HttpResponse::try_from(head_of(status, date).body(body).unwrap()).unwrap())
        })
    }
}

/// The simulated `Network`: a wire to one cluster's world and, for `reap`, wires to the account's
/// other clusters by name.
pub struct Account {
    pub wire: Wire,
    pub others: BTreeMap<String, Wire>,
}

#[async_trait(?Send)]
impl Network for Account {
    fn for_run(&self, name: &str) -> Option<Rc<dyn Network>> {
        Some(Rc::new(Self { wire: self.others.get(name)?.clone(), others: BTreeMap::new() }))
    }

    async fn aws(&self, _: Option<&Region>, _: &Login) -> SdkConfig {
        let connector = SharedHttpConnector::new(self.wire.clone());
        SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(aws_config::Region::new("eu-west-1"))
            .endpoint_url(ENDPOINT)
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
                "dummy", "dummy", None, None, "model",
            )))
            .http_client(http_client_fn(move |_, _| connector.clone()))
            // These go by the system's clock.
            .identity_cache(IdentityCache::no_cache())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .build()
    }

    async fn kubernetes(&self, _: kube::Config) -> Option<kube::Result<kube::Client>> {
        let wire = self.wire.clone();
        let service = tower::service_fn(move |request| wire.clone().call_kubernetes(request));
        Some(Ok(kube::Client::new(service, "default")))
    }
}
