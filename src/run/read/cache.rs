//! What has been read so far, by one pass or by the run. Each read is made once, however many ask for
//! it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::recent::Recent;
use crate::aws::Capability;
use crate::engine::{Fault, Memo};
use crate::k8s::backend::{Backend, ServiceRef};
use crate::k8s::balancers::BalancerSource;
use crate::k8s::extension::Backends;
use crate::k8s::finalized::Census;
use crate::k8s::gitops::Reconciler;
use crate::k8s::storage::PersistentVolume;
use crate::k8s::workloads::Workload;
use crate::k8s::{Extension, Grants, Kind, Listed, Meta, Node};
use crate::leftovers::Listing;
use crate::needs::Needs;

/// One kind and its objects by UID, among which an owner reference is looked up.
pub type Owners = Rc<(Kind, BTreeMap<String, Meta>)>;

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
    pub needs: Read<Rc<Needs>>,
    pub extensions: Read<Vec<Extension>>,
    pub backends: Memo<ServiceRef, Backend>,
    /// Each kind and whether it is namespaced, by API version and name.
    pub kinds: Memo<(String, String), (Kind, bool)>,
    /// The possible owners, by kind and namespace.
    pub objects: Memo<(Kind, Option<String>), Owners>,
}

/// The costly reads behind the graph of needs, which outlast a pass.
#[derive(Default)]
pub struct Surveys {
    pub backends: OnceCell<Backends>,
    pub census: Recent<Census>,
    pub grants: Recent<Grants>,
    pub nodes: Recent<Vec<Node>>,
    pub survivors: Recent<BTreeSet<String>>,
    pub capabilities: Recent<Vec<Capability>>,
    /// The last graph, and when it was worked out.
    pub needs: RefCell<Option<(Rc<Needs>, Instant)>>,
}

impl Surveys {
    /// Makes the next graph rest on a fresh look at every custom kind.
    pub async fn renew(&self) {
        self.needs.take();
        self.census.forget().await;
        self.grants.forget().await;
    }
}
