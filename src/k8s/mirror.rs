//! A copy of all objects of one kind, kept current by a watch.
//!
//! Unlike kube's reflector, it never serves from a watch that has failed, and it lists through the
//! engine, page by page: a broken watch means "list again", and a failed list means "unknown".

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::TryStreamExt;
use kube::api::WatchEvent;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::error::answered;
use super::{Kind, Kube, Object, Query};
use crate::engine::Fault;

/// The server ends each watch after this long, which is how a silent connection is noticed.
const WATCH_SECONDS: u32 = 25;
const WATCH_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// Keeps a server that hangs up at once from being asked in a tight loop.
const BETWEEN_WATCHES: Duration = Duration::from_millis(100);

/// By `namespace/name`.
type Store<T> = Arc<Mutex<BTreeMap<String, Arc<T>>>>;

pub struct Mirror<T> {
    kind: Kind,
    store: Store<T>,
    /// At most one task, which ends when this is dropped.
    watch: JoinSet<()>,
}

impl<Spec, Status> Mirror<Object<Spec, Status>>
where
    Object<Spec, Status>: Clone + DeserializeOwned + Send + Sync + 'static,
{
    pub fn new(kind: Kind) -> Self {
        Self { kind, store: Store::default(), watch: JoinSet::new() }
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// Makes the next read list afresh.
    pub fn distrust(&mut self) {
        (self.watch, self.store) = (JoinSet::new(), Store::default());
    }

    pub async fn read(&mut self, kube: &Kube) -> Result<Vec<Arc<Object<Spec, Status>>>, Fault> {
        if self.watch.is_empty() || self.watch.try_join_next().is_some() {
            let listed = kube.list_versioned::<Object<Spec, Status>>(&self.kind, Query::default());
            let (objects, version) = listed.await?;
            let objects = objects.into_iter().map(|object| (object.meta.path(), Arc::new(object)));
            self.store = Arc::new(Mutex::new(objects.collect()));
            if let Some(version) = version {
                self.watch.spawn(Self::follow(
                    kube.clone(),
                    self.kind.clone(),
                    version,
                    Arc::clone(&self.store),
                ));
            }
        }
        Ok(lock(&self.store).values().cloned().collect())
    }

    /// Ends at the first sign of trouble.
    async fn follow(
        kube: Kube,
        kind: Kind,
        mut version: String,
        store: Store<Object<Spec, Status>>,
    ) {
        loop {
            let watched =
                timeout(WATCH_LIMIT, Self::watch_once(&kube, &kind, &mut version, &store));
            if let Err(fault) =
                watched.await.unwrap_or_else(|_| Err(Fault::transient("it fell silent")))
            {
                return tracing::debug!("the watch of {} ended: {fault}", kind.resource());
            }
            sleep(BETWEEN_WATCHES).await;
        }
    }

    async fn watch_once(
        kube: &Kube,
        kind: &Kind,
        version: &mut String,
        store: &Store<Object<Spec, Status>>,
    ) -> Result<(), Fault> {
        let mut events =
            pin!(kube.watch::<Object<Spec, Status>>(kind, version, WATCH_SECONDS).await?);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    version.clone_from(&object.meta.resource_version);
                    lock(store).insert(object.meta.path(), Arc::new(object));
                }
                WatchEvent::Deleted(object) => {
                    lock(store).remove(&object.meta.path());
                    *version = object.meta.resource_version;
                }
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(answered(&status)),
            }
        }
        Ok(())
    }
}

fn lock<T>(store: &Store<T>) -> MutexGuard<'_, BTreeMap<String, Arc<T>>> {
    store.lock().unwrap_or_else(PoisonError::into_inner)
}
