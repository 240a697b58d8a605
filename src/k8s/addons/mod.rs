//! What lastout knows of particular add-ons: one file for each.

pub mod balancers;
pub mod controller;
pub mod detect;
pub mod external_dns;
pub mod finalized;
pub mod gitops;
pub mod helm;
pub mod karpenter;
