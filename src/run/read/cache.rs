//! What one pass has read so far. Each read is made once, however many ask for it.

use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::OnceCell;

use crate::engine::{Fault, Memo};
use crate::k8s::balancers::BalancerSource;
use crate::k8s::gitops::Reconciler;
use crate::k8s::storage::PersistentVolume;
use crate::k8s::workloads::Workload;
use crate::k8s::{Kind, Listed, Meta};
use crate::leftovers::Listing;

/// The objects of one kind, by UID, among which an owner reference is looked up.
pub type Owners = Rc<BTreeMap<String, Meta>>;

/// One read that is made at most once. A failure is remembered too.
pub type Read<T> = OnceCell<Result<T, Fault>>;

/// The read cache of one pass, or of a whole preview.
#[derive(Default)]
pub struct Reads {
    pub listing: Listing,
    pub volumes: Read<Vec<(PersistentVolume, Option<Meta>)>>,
    /// The read of retained snapshots, whose result goes into the cluster facts.
    pub snapshots: Read<()>,
    pub workloads: Read<Listed<Workload>>,
    pub sources: Read<Listed<BalancerSource>>,
    pub reconcilers: Read<Vec<Reconciler>>,
    /// Each kind and whether it is namespaced, by API version and name.
    pub kinds: Memo<(String, String), (Kind, bool)>,
    /// The possible owners, by kind and namespace.
    pub objects: Memo<(Kind, Option<String>), Owners>,
}
