//! What one pass has read so far. Each read is made once, however many ask for it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::OnceCell;

use crate::engine::Fault;
use crate::k8s::balancers::BalancerSource;
use crate::k8s::gitops::Reconciler;
use crate::k8s::storage::PersistentVolume;
use crate::k8s::workloads::Workload;
use crate::k8s::{Kind, Listed, Meta};
use crate::leftovers::{Family, Listing};

/// By UID.
pub type Owners = Rc<BTreeMap<String, Meta>>;

pub type Read<T> = OnceCell<Result<T, Fault>>;

#[derive(Default)]
pub struct Reads {
    pub listing: Listing,
    pub families: Memo<Family, ()>,
    pub volumes: Read<Vec<(PersistentVolume, Option<Meta>)>>,
    /// What it finds is noted among the known facts.
    pub snapshots: Read<()>,
    pub workloads: Read<Listed<Workload>>,
    pub sources: Read<Listed<BalancerSource>>,
    pub reconcilers: Read<Vec<Reconciler>>,
    pub kinds: Memo<(String, String), (Kind, bool)>,
    pub objects: Memo<(Kind, Option<String>), Owners>,
}

/// One read for each key, however many ask for it at once.
pub struct Memo<K, V>(RefCell<BTreeMap<K, Rc<Answer<V>>>>);

type Answer<V> = OnceCell<Result<V, Fault>>;

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Ord, V: Clone> Memo<K, V> {
    pub async fn get(
        &self,
        key: K,
        read: impl Future<Output = Result<V, Fault>>,
    ) -> Result<V, Fault> {
        let cell = Rc::clone(self.0.borrow_mut().entry(key).or_default());
        cell.get_or_init(|| Box::pin(read)).await.clone()
    }
}
