//! What a run has learnt while the cluster could still tell. Some proofs rest on it, since no tag says as much.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

#[derive(Debug, Default)]
pub struct Known {
    /// By AWS's clock.
    pub run_began: Option<Timestamp>,
    /// EKS had the cluster at the start, and has since stopped knowing it.
    pub has_gone: bool,
    /// The one that EKS made for the cluster.
    pub security_group: Option<String>,
    /// Of its service accounts' tokens, without `https://`.
    pub issuer: Option<String>,
    /// The CloudFormation stack that made it.
    pub stack: Option<String>,
    /// Those that Karpenter reads for interruptions.
    pub queues: BTreeSet<String>,
    /// The EBS volumes that have been seen under the user's own reclaim policy `Delete`.
    pub disposable: BTreeSet<String>,
    /// Likewise, under `Retain`. That outweighs the other.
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
