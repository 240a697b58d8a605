//! `/healthz` and `/metrics`, for `watch`.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};

use crate::report::Metrics;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_REQUEST: usize = 8192;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Health {
    pub metrics: Metrics,
    /// When the next pass should have ended. A failed pass counts: a restart mends no outage.
    due: Mutex<Instant>,
    longest_gap: Duration,
}

impl Health {
    pub fn new(longest_gap: Duration) -> Arc<Self> {
        Arc::new(Self {
            metrics: Metrics::new(),
            due: Mutex::new(Instant::now() + longest_gap),
            longest_gap,
        })
    }

    pub fn beat(&self) {
        *self.due.lock().unwrap_or_else(PoisonError::into_inner) =
            Instant::now() + self.longest_gap;
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    drop(tokio::spawn(timeout(REQUEST_TIMEOUT, Arc::clone(&self).answer(stream))));
                }
                // Out of file descriptors, most likely.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn answer(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let is_alive = Instant::now() < *self.due.lock().unwrap_or_else(PoisonError::into_inner);
        let (status, kind, body) = match requested_path(&mut stream).await?.split('?').next() {
            Some("/metrics") => ("200 OK", OPEN_METRICS, self.metrics.render()),
            Some("/healthz") if is_alive => ("200 OK", "text/plain", "ok\n".to_owned()),
            Some("/healthz") => {
                ("503 Service Unavailable", "text/plain", "a pass is overdue\n".to_owned())
            }
            _ => ("404 Not Found", "text/plain", "try /healthz or /metrics\n".to_owned()),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close",
            body.len()
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await
    }
}

async fn requested_path(stream: &mut TcpStream) -> io::Result<String> {
    let mut received = Vec::new();
    while received.len() < LARGEST_REQUEST && stream.read_buf(&mut received).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&received).map_err(io::Error::other)?.is_complete() {
            return Ok(request.path.unwrap_or_default().to_owned());
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}
