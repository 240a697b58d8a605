//! What a cluster has in AWS beside its machines: one file for each kind, and their table.
//!
//! A kind's file says how it is listed, proved, held up and deleted, with the rate limit of each
//! call. The actions, `verify`, `scan` and `iam-policy` all read the table. It calls only AWS.

pub mod balancing;
pub mod fronts;
mod inventory;
mod kind;
mod listing;
mod survey;
mod targets;
#[cfg(test)]
mod tests;
mod users;
pub mod vpc;

pub use inventory::Inventory;
pub use kind::{
    Family, Kind, Order, Origin, RETAINED, Resource, SWEEP, Surroundings, Tagging, Verdict,
};
pub use listing::{Listing, families, named_families};
pub use survey::{AwaitsCluster, Leftover, Survey, has_trace, leftovers, scan, verify};
pub use users::{Examiner, Serving};

macro_rules! table {
    ($($file:ident,)*) => {
        $(pub mod $file;)*
        pub static KINDS: &[&Kind] = &[$(&$file::KIND),*];
    };
}

table! {
    balancer,
    classic_balancer,
    target_group,
    security_group,
    interface,
    launch_template,
    instance_profile,
    volume,
    scaling_group,
    snapshot,
    log_group,
    dns_record,
    oidc_provider,
    stack,
    queue,
}
