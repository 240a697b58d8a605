//! A node's kubelet, and the processes that it really runs.

use std::sync::Arc;
use std::time::Duration;

use super::object::Object;

/// The true state of a Node's kubelet, whatever the Node says.
pub struct Kubelet {
    /// The id of the instance that it runs on, or empty for a Node like Fargate's.
    pub instance: String,
    /// Whether it starts and stops pods.
    pub works: bool,
    /// Whether it sends heartbeats. Without them, its Node is soon `Ready=Unknown`.
    pub reports: bool,
}

/// A pod that really runs on a Node, whatever the API server says.
pub struct Process {
    pub pod: Arc<Object>,
    pub started: Duration,
    /// A controller has got the pod onto a Node that was cordoned already.
    pub came_past_a_cordon: bool,
}
