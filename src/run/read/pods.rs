//! The cluster's pods, from one watch that all steps share.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::engine::Fault;
use crate::k8s::{Changes, Kube, Pod, Reflector, kind};

/// One copy of all pods. They are nearly all that a large cluster has to send, so no step lists its own.
pub struct Pods(Mutex<Reflector<Pod>>);

impl Pods {
    pub fn new(changes: &Changes) -> Self {
        Self(Mutex::new(Reflector::new(kind::POD, changes)))
    }

    pub async fn read(&self, kube: &Kube) -> Result<Vec<Arc<Pod>>, Fault> {
        self.0.lock().await.read(kube).await
    }

    /// Makes the next read as current as a fresh list would be.
    pub async fn invalidate(&self) {
        self.0.lock().await.invalidate();
    }

    /// Stops the watch and frees the copy, until the next read.
    pub fn stop(&mut self) {
        self.0.get_mut().stop();
    }
}
