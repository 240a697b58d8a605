//! The marks of a pool whose nodes must not outlive it.

use super::object::Meta;

/// Set by the pool's owner.
const ANNOTATION: &str = "lastout.sh/delete-nodes-on-deletion";
/// On the pool.
pub const FINALIZER: &str = "lastout.sh/delete-nodes";
/// On its Nodes, where they outlast the pool.
pub const FLAG_LABEL: &str = "lastout.sh/delete-with-pool";
pub const CLUSTER_LABEL: &str = "lastout.sh/cluster-uid";

pub fn has_opted_in(pool: &Meta) -> bool {
    pool.annotation(ANNOTATION) == Some("true")
}

/// A flag that was restored from another cluster's backup counts for nothing.
pub fn is_flagged(node: &Meta, cluster_uid: &str) -> bool {
    node.label(FLAG_LABEL) == Some("true") && node.label(CLUSTER_LABEL) == Some(cluster_uid)
}
