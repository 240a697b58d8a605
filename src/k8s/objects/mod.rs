//! Views of Kubernetes' own kinds, which hold only the fields that lastout uses.

pub mod backend;
pub mod budget;
pub mod crd;
pub mod events;
pub mod frozen;
pub mod kind;
pub mod node;
pub mod object;
pub mod opt_in;
pub mod pod;
pub mod pod_spec;
pub mod provider_id;
pub mod rbac;
pub mod snapshots;
pub mod storage;
pub mod webhooks;
pub mod workloads;
