//! What a cluster has in AWS beside its machines: one file for each kind, and their table.
//!
//! A kind's file says how it is listed, proved, held up and deleted, with the rate limit of each
//! call. The actions, `verify`, `scan` and `iam-policy` all read the table. It calls only AWS.

pub mod balancer;
pub mod balancing;
pub mod classic_balancer;
pub mod dns_record;
pub mod instance_profile;
pub mod interface;
mod inventory;
mod kind;
pub mod launch_template;
mod listing;
pub mod log_group;
pub mod oidc_provider;
pub mod queue;
pub mod scaling_group;
pub mod security_group;
pub mod snapshot;
pub mod sources;
pub mod stack;
mod survey;
pub mod target_group;
mod targets;
#[cfg(test)]
mod tests;
mod users;
pub mod volume;
pub mod vpc;

pub use inventory::Inventory;
pub use kind::{
    Family, Order, RETAINED, Readiness, Resource, ResourceKind, SWEEP, Surroundings, Tagging,
};
pub use listing::{Listing, families, named_families};
pub use survey::{AWAITS_CLUSTER, Leftover, Survey, has_trace, leftovers, scan, verify};
pub use users::Examiner;

pub static KINDS: &[&ResourceKind] = &[
    &balancer::KIND,
    &classic_balancer::KIND,
    &target_group::KIND,
    &security_group::KIND,
    &interface::KIND,
    &launch_template::KIND,
    &instance_profile::KIND,
    &volume::KIND,
    &scaling_group::KIND,
    &snapshot::KIND,
    &log_group::KIND,
    &dns_record::KIND,
    &oidc_provider::KIND,
    &stack::KIND,
    &queue::KIND,
];
