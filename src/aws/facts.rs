//! What a run has learnt while the cluster could still tell. Some proofs rest on it, since no tag says as much.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Debug, Default)]
pub struct ClusterFacts {
    /// Whether the run is past its preview.
    pub is_under_way: bool,
    /// By AWS's clock. For a rerun, when the first run began, if its freeze says so.
    pub run_began: Option<Timestamp>,
    /// EKS had the cluster at the start, and has since stopped knowing it.
    pub has_gone: bool,
    /// By VPC, a sign of life that no evidence of EKS explains. Empty while EKS knows the cluster.
    pub alive: BTreeMap<String, String>,
    /// Those that Karpenter reads for interruptions.
    pub queues: BTreeSet<String>,
    /// The EBS volumes that have been seen under the user's own reclaim policy `Delete`.
    pub disposable: BTreeSet<String>,
    /// The volumes and snapshots that have been seen under `Retain`. That outweighs `Delete`.
    pub retained: BTreeSet<String>,
    /// Those whose claims somebody had deleted at the last read. Their driver is about to delete them.
    pub reclaimed: BTreeSet<String>,
    /// By volume, its claim as `namespace/name`.
    pub claims: BTreeMap<String, String>,
    /// The CNI's, of the instances that the run has terminated.
    pub interfaces: BTreeSet<String>,
    /// Those of the run's first listing.
    pub snapshots: Option<BTreeSet<String>>,
    /// The DNS names of its load balancers.
    pub addresses: BTreeSet<String>,
    /// Those balancers' own names.
    pub balancers: BTreeSet<String>,
    /// What its Services, Ingresses and Gateways have stood for, as in `BalancerSource::keys`.
    pub source_keys: BTreeSet<String>,
    /// The UIDs of those objects at the last read, and when one of them was last found gone.
    pub sources: BTreeSet<String>,
    pub source_went_at: Option<Instant>,
    /// By id, what a living stranger has been seen to use, and that user. It stays for the rest of the run.
    pub users: BTreeMap<String, String>,
    /// The instances behind its Nodes, once an instance without a cluster's tag has made that matter.
    pub nodes: BTreeSet<String>,
    /// By VPC and address, the instance that has a target's address, if any does.
    pub address_holders: BTreeMap<(String, String), Option<String>>,
    /// One for each external-dns. `None` unless the workloads have been read.
    pub registries: Option<BTreeSet<Registry>>,
}

/// How an external-dns names and signs the TXT record that it puts beside each of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Registry {
    pub owner: String,
    pub prefix: String,
    pub suffix: String,
}
