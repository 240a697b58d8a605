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

/// By UID.
pub type Owners = Rc<BTreeMap<String, Meta>>;

pub type Read<T> = OnceCell<Result<T, Fault>>;

#[derive(Default)]
pub struct Reads {
    pub listing: Listing,

    pub volumes: Read<Vec<(PersistentVolume, Option<Meta>)>>,
    /// What it finds is noted among the known facts.
    pub snapshots: Read<()>,
    pub workloads: Read<Listed<Workload>>,
    pub sources: Read<Listed<BalancerSource>>,
    pub reconcilers: Read<Vec<Reconciler>>,
    pub kinds: Memo<(String, String), (Kind, bool)>,
    pub objects: Memo<(Kind, Option<String>), Owners>,
}
