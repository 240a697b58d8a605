//! The marks of a pool whose nodes must not outlive it.

use super::object::Meta;

/// The annotation by which a pool's owner opts in.
const ANNOTATION: &str = "lastout.sh/delete-nodes-on-deletion";
/// The finalizer that holds a deleted pool until its last instance is gone.
pub const FINALIZER: &str = "lastout.sh/delete-nodes";
/// The label that flags the pool's Nodes, so that the opt-in outlasts the pool.
pub const FLAG_LABEL: &str = "lastout.sh/delete-with-pool";
/// The label that says in which cluster a Node was flagged.
pub const CLUSTER_LABEL: &str = "lastout.sh/cluster-uid";

pub fn has_opted_in(pool: &Meta) -> bool {
    pool.annotation(ANNOTATION) == Some("true")
}

/// Whether a Node is to go with its pool. A flag that was restored from another cluster's backup
/// counts for nothing.
pub fn is_flagged(node: &Meta, cluster_uid: &str) -> bool {
    node.label(FLAG_LABEL) == Some("true") && node.label(CLUSTER_LABEL) == Some(cluster_uid)
}
