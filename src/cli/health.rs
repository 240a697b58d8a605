//! `/healthz` and `/metrics`, for `watch`.

use std::future::ready;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};

use crate::report::Metrics;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const TEXT: &str = "text/plain";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The state behind the two endpoints: the metrics, and whether passes still end on time.
pub struct Health {
    pub metrics: Metrics,
    /// When the next pass should have ended. A failed pass counts: a restart mends no outage.
    due: Mutex<Instant>,
    longest_gap: Duration,
}

impl Health {
    pub fn new(longest_gap: Duration) -> Arc<Self> {
        let due = Mutex::new(Instant::now() + longest_gap);
        Arc::new(Self { metrics: Metrics::default(), due, longest_gap })
    }

    /// Notes that a pass has ended.
    pub fn beat(&self) {
        *self.due.lock().unwrap_or_else(PoisonError::into_inner) =
            Instant::now() + self.longest_gap;
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    tokio::spawn(timeout(REQUEST_TIMEOUT, Arc::clone(&self).converse(stream)));
                }
                // Out of file descriptors, most likely.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream) -> hyper::Result<()> {
        let answer = service_fn(|request| ready(self.answer(request.uri().path())));
        http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), answer)
            .await
    }

    fn answer(&self, path: &str) -> http::Result<Response<String>> {
        let is_alive = Instant::now() < *self.due.lock().unwrap_or_else(PoisonError::into_inner);
        let (status, kind, body) = match path {
            "/metrics" => (StatusCode::OK, OPEN_METRICS, self.metrics.render()),
            "/healthz" if is_alive => (StatusCode::OK, TEXT, "ok\n".to_owned()),
            "/healthz" => (StatusCode::SERVICE_UNAVAILABLE, TEXT, "a pass is overdue\n".to_owned()),
            _ => (StatusCode::NOT_FOUND, TEXT, "try /healthz or /metrics\n".to_owned()),
        };
        Response::builder().status(status).header(CONTENT_TYPE, kind).body(body)
    }
}
