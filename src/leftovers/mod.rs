//! What a cluster has in AWS beside its machines: one file for each kind of resource, and their
//! table, [`KINDS`].
//!
//! A kind's file says how it is listed, proved to be the cluster's, found to be in use and deleted,
//! with the rate limit of each call. The actions, `verify`, `scan` and `iam-policy` all read the
//! table. Start with `kind.rs`, and then `launch_template.rs`, which is a short kind. The files
//! that are not kinds are:
//!
//! | File | Holds |
//! |---|---|
//! | `kind.rs` | what a kind must provide: [`ResourceKind`], and the `Detail` of a [`Resource`] |
//! | `listing.rs` | the cache that lists each family of kinds once |
//! | `inventory.rs` | a listing, sorted into the cluster's resources and near misses |
//! | `request.rs` | the rule that some kinds go only if `also` asks for them |
//! | `users.rs` | the rule that what a stranger uses stays |
//! | `survey.rs` | the judgement behind `verify`, `scan` and the end of a teardown |
//! | `scan.rs` | the search for deleted clusters that have left something |
//! | `bill.rs` | what a running cluster bills for |
//! | `stack_contents.rs`, `stack_users.rs` | what a stack holds, and who needs that |
//! | `balancing.rs` | what load balancers, target groups and security groups share |
//! | `balancer_tags.rs` | the tags of load balancers and target groups, which take calls of their own |
//! | `targets.rs` | the instances behind a load balancer |
//! | `sources.rs` | the Service, Ingress or Gateway that a load balancer serves |
//! | `vpc.rs` | what others keep in the cluster's VPC |

pub mod balancer;
mod balancer_tags;
pub mod balancing;
mod bill;
pub mod binding_rule;
pub mod classic_balancer;
pub mod dns_record;
pub mod gateway;
pub mod instance_profile;
pub mod interface;
mod inventory;
mod kind;
pub mod launch_template;
mod listing;
pub mod log_group;
pub mod oidc_provider;
pub mod queue;
mod request;
pub mod scaling_group;
mod scan;
pub mod security_group;
pub mod snapshot;
pub mod sources;
pub mod stack;
mod stack_contents;
mod stack_users;
mod survey;
pub mod target_group;
mod targets;
#[cfg(test)]
mod tests;
mod users;
pub mod volume;
pub mod vpc;

pub use bill::{Bills, RunningCluster};
pub use inventory::Inventory;
pub use kind::{
    DeleteRequest, Family, Readiness, Resource, ResourceKind, SWEEP, Surroundings, Tagging,
};
pub use listing::{Listing, families, named_families};
pub use request::RETAINED;
pub use scan::scan;
pub use survey::{AWAITS_CLUSTER, Leftover, Survey, has_trace, leftovers, verify};
pub use users::Examiner;

/// Every kind of leftover. Families are listed in the order in which they first appear here.
pub static KINDS: &[&ResourceKind] = &[
    &balancer::KIND,
    &classic_balancer::KIND,
    &target_group::KIND,
    &security_group::KIND,
    &binding_rule::KIND,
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
    &gateway::KIND,
    &gateway::ADDRESS_KIND,
    &queue::KIND,
];
