//! A node's kubelet, and the processes that it really runs.

use std::sync::Arc;
use std::time::Duration;

use super::object::Object;

pub struct Kubelet {
    /// Empty for one like Fargate's.
    pub instance: String,
    /// If not, it starts and stops nothing.
    pub works: bool,
    /// If not, its Node is soon `Ready=Unknown`.
    pub reports: bool,
}

pub struct Process {
    pub pod: Arc<Object>,
    pub started: Duration,
    /// A controller has got it onto a Node that was cordoned already.
    pub came_past_a_cordon: bool,
}
