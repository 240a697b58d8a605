//! Lets a step that is resting hear that a watch has brought something new.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;

/// A count of the events that the run's watches have brought, on which a step can wait.
#[derive(Clone, Default)]
pub struct Changes {
    count: Arc<AtomicU64>,
    news: Arc<Notify>,
}

impl Changes {
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    /// Returns once the count has passed `seen`.
    pub async fn after(&self, seen: u64) {
        // The future is made first, so that a change just after the comparison is not missed.
        let next = self.news.notified();
        if self.count() == seen {
            next.await;
        }
    }

    pub(in crate::k8s) fn note(&self) {
        self.count.fetch_add(1, Ordering::Relaxed);
        self.news.notify_waiters();
    }
}
