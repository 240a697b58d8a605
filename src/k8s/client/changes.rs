//! Lets a step that is resting hear that a watch has brought something new.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;

#[derive(Clone, Default)]
pub struct Changes(Arc<(AtomicU64, Notify)>);

impl Changes {
    pub fn count(&self) -> u64 {
        self.0.0.load(Ordering::Relaxed)
    }

    /// Returns once there are more than `seen`.
    pub async fn after(&self, seen: u64) {
        // Made first, so that a change just after the comparison is not missed.
        let next = self.0.1.notified();
        if self.count() == seen {
            next.await;
        }
    }

    pub(in crate::k8s) fn note(&self) {
        self.0.0.fetch_add(1, Ordering::Relaxed);
        self.0.1.notify_waiters();
    }
}
