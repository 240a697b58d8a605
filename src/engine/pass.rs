//! What the engine and a step hand each other in one pass.

use std::collections::BTreeSet;

use futures::{FutureExt, StreamExt, stream};

use super::fault::Fault;
use super::limiter::MOST_SLOTS;

/// What the engine tells a step before a pass, since the step cannot see it for itself.
#[derive(Debug, Default)]
pub struct Pass {
    /// Whether this is the preview, which no write follows.
    pub preview: bool,
    /// Ids of the items that the last pass left blocked.
    pub blocked: BTreeSet<String>,
    /// Ids of the blocked items whose write has failed for good.
    pub refused: BTreeSet<String>,
}

/// A write that is due, with the id of its item.
#[derive(Debug)]
pub struct Task<W> {
    pub id: String,
    pub work: W,
}

/// The tasks that have failed, each as its item's id and the fault.
pub type Failures = Vec<(String, Fault)>;

/// Awaits a batch of calls and keeps their order. It starts no more at once than a limiter has
/// slots.
pub async fn concurrently<T>(calls: impl IntoIterator<Item: Future<Output = T>>) -> Vec<T> {
    let numbered = calls.into_iter().enumerate().map(|(at, call)| call.map(move |done| (at, done)));
    let mut done: Vec<_> = stream::iter(numbered).buffer_unordered(MOST_SLOTS).collect().await;
    done.sort_unstable_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, result)| result).collect()
}

/// Carries out tasks that do not depend on each other.
pub async fn each<W>(tasks: Vec<Task<W>>, act: impl AsyncFn(W) -> Result<(), Fault>) -> Failures {
    let act = &act;
    let calls = tasks.into_iter().map(async |task| Some((task.id, act(task.work).await.err()?)));
    concurrently(calls).await.into_iter().flatten().collect()
}
