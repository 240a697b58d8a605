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
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::changes::Changes;
use super::error::answered;
use super::read::{Kube, PAGE, Query};
use crate::engine::Fault;
use crate::k8s::objects::kind::Kind;
use crate::k8s::objects::object::Object;

/// The server ends each watch after this long, which is how a silent connection is noticed.
const WATCH_SECONDS: u32 = 25;
const WATCH_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// Keeps a server that hangs up at once from being asked in a tight loop.
const BETWEEN_WATCHES: Duration = Duration::from_millis(100);
/// Keeps a server that refuses every watch from being listed in a tight loop instead.
const BETWEEN_LISTS: Duration = Duration::from_secs(1);
/// For each page that a list would take, a silent watch gets this long to catch up.
const WAIT_PER_PAGE: Duration = Duration::from_millis(20);

/// The form in which a [`Reflector`] keeps an object: the [`Object`] itself, or a smaller view.
///
/// # Contract
///
/// - A list deserializes `Self` directly, and a watch converts an [`Object`] with `From`. Both must
///   give the same value, as `#[serde(from = "…")]` ensures.
/// - [`key`](Self::key) must equal the object's `Meta::path`, by which a watch removes a deleted
///   object.
/// - The conversion runs for every event, under the store's lock, so it must be quick.
///
/// # Caveats
///
/// Only lists are decoded leniently. An event that does not parse ends the watch, and the next read
/// lists again.
pub trait Reflected:
    From<Object<Self::Spec, Self::Status>> + DeserializeOwned + Send + Sync + 'static
{
    /// What a watch decodes of the object's `spec`.
    type Spec: Part;
    /// What a watch decodes of the object's `status`.
    type Status: Part;

    /// The object's `namespace/name`, or its name alone if it has no namespace.
    fn key(&self) -> Arc<str>;
}

/// The bounds on the spec and the status of a reflected object.
pub trait Part: Clone + Default + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Default + DeserializeOwned + Send + Sync + 'static> Part for T {}

impl<Spec: Part, Status: Part> Reflected for Object<Spec, Status> {
    type Spec = Spec;
    type Status = Status;

    fn key(&self) -> Arc<str> {
        self.meta.path().into()
    }
}

/// A local copy of all objects of one kind. The first read lists them and starts a watch.
pub struct Reflector<T> {
    kind: Kind,
    changes: Changes,
    store: Option<Arc<Store<T>>>,
    /// The task that follows the watch, if there is one. Dropping the set ends it.
    watch: JoinSet<()>,
    is_stale: bool,
    listed_at: Instant,
}

/// The objects and their resource version, shared with the task that follows the watch.
struct Store<T>(Mutex<Contents<T>>);

struct Contents<T> {
    objects: BTreeMap<Arc<str>, Arc<T>>,
    version: String,
}

impl<T: Reflected> Reflector<T> {
    pub fn new(kind: Kind, changes: &Changes) -> Self {
        Self {
            kind,
            changes: changes.clone(),
            store: None,
            watch: JoinSet::new(),
            is_stale: false,
            listed_at: Instant::now(),
        }
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// Makes the next read as current as a list: a watch can lag, and say nothing of it.
    pub fn invalidate(&mut self) {
        self.is_stale = true;
    }

    /// Ends the watch and frees the copy. The next read starts both again.
    pub fn stop(&mut self) {
        // Frees the objects now: the aborted task drops its `Arc` only when it next runs.
        if let Some(store) = self.store.take() {
            store.lock().objects.clear();
        }
        self.watch = JoinSet::new();
    }

    /// Returns every object, in the order of their keys. It lists again if the watch has ended.
    pub async fn read(&mut self, kube: &Kube) -> Result<Vec<Arc<T>>, Fault> {
        if self.watch.try_join_next().is_some() {
            self.stop();
            sleep_until(self.listed_at + BETWEEN_LISTS).await;
        } else if self.is_stale && !self.catches_up(kube).await? {
            self.stop();
        }
        self.is_stale = false;
        if self.store.is_none() {
            self.start(kube, Query::default()).await?;
        }
        let copy = |store: &Arc<Store<T>>| store.lock().objects.values().cloned().collect();
        Ok(self.store.as_ref().map(copy).unwrap_or_default())
    }

    /// Makes the copy, unless the list goes on after a page that brings it to `most` objects.
    /// Returns whether there is a copy.
    pub async fn start_within(&mut self, kube: &Kube, most: usize) -> Result<bool, Fault> {
        if self.store.is_none() {
            self.start(kube, Query { enough: Some(most), ..Query::default() }).await?;
        }
        Ok(self.store.is_some())
    }

    async fn start(&mut self, kube: &Kube, query: Query<'_>) -> Result<(), Fault> {
        let (objects, version) = kube.list_versioned::<Arc<T>>(&self.kind, query).await?;
        self.listed_at = Instant::now();
        let Some(version) = version else { return Ok(()) };
        let objects = objects.into_iter().map(|object| (object.key(), object)).collect();
        let store = self.store.insert(Arc::new(Store(Mutex::new(Contents { objects, version }))));
        let (kind, changes) = (self.kind.clone(), self.changes.clone());
        self.watch.spawn(Arc::clone(store).follow(kube.clone(), kind, changes));
        Ok(())
    }

    /// Whether the watch passes the version that a list would have now, which saves a long list.
    async fn catches_up(&self, kube: &Kube) -> Result<bool, Fault> {
        let Some(store) = &self.store else { return Ok(false) };
        let pages = u32::try_from(store.lock().objects.len()).unwrap_or(u32::MAX).div_ceil(PAGE);
        if pages <= 1 {
            return Ok(false);
        }
        // Versions that are no numbers cannot be compared, and leave only the list.
        let goal = kube.version(&self.kind).await?.and_then(|version| version.parse::<u64>().ok());
        let (mut last_reached, mut moved_at) = (None, Instant::now());
        while goal.is_some() && moved_at.elapsed() < WAIT_PER_PAGE * (pages + 3) {
            let reached = store.lock().version.parse().ok();
            if reached >= goal {
                return Ok(true);
            }
            if reached != last_reached {
                (last_reached, moved_at) = (reached, Instant::now());
            }
            sleep(WAIT_PER_PAGE).await;
        }
        Ok(false)
    }
}

impl<T: Reflected> Store<T> {
    /// Renews the watch again and again, and ends at the first sign of trouble.
    async fn follow(self: Arc<Self>, kube: Kube, kind: Kind, changes: Changes) {
        loop {
            let version = self.lock().version.clone();
            let watched =
                timeout(WATCH_LIMIT, self.watch_once(&kube, &kind, &version, &changes)).await;
            let outcome = match watched {
                Ok(outcome) => outcome,
                Err(_) if self.lock().version == version => Err(Fault::transient("it fell silent")),
                // A watch that is working off a backlog is not silent, and goes on from where it is.
                Err(_) => Ok(()),
            };
            if let Err(fault) = outcome {
                return tracing::debug!("the watch of {} ended: {fault}", kind.resource());
            }
            sleep(BETWEEN_WATCHES).await;
        }
    }

    async fn watch_once(
        &self,
        kube: &Kube,
        kind: &Kind,
        from: &str,
        changes: &Changes,
    ) -> Result<(), Fault> {
        let mut events =
            pin!(kube.watch::<Object<T::Spec, T::Status>>(kind, from, WATCH_SECONDS).await?);
        while let Some(event) = events.try_next().await? {
            let Contents { objects, version } = &mut *self.lock();
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    version.clone_from(&object.meta.resource_version);
                    let object = T::from(object);
                    // An insert alone would keep the old key, which is a part of the old object.
                    objects.remove(&object.key());
                    objects.insert(object.key(), Arc::new(object));
                }
                WatchEvent::Deleted(object) => {
                    objects.remove(object.meta.path().as_str());
                    *version = object.meta.resource_version;
                }
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(answered(&status)),
            }
            changes.note();
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Contents<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
