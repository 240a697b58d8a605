//! Kubernetes: reads, watches and writes, on views that hold only the fields lastout uses.

pub mod balancers;
mod budget;
mod changes;
mod client;
mod client_config;
mod controller;
mod controllers;
mod crd;
mod discovery;
mod error;
mod events;
mod external_dns;
pub mod finalized;
pub mod frozen;
pub mod gitops;
pub mod helm;
pub mod karpenter;
pub mod kind;
mod mirror;
mod node;
mod object;
pub mod opt_in;
mod pod;
mod pod_spec;
pub mod provider_id;
mod rbac;
mod salvage;
pub mod storage;
pub mod webhooks;
pub mod workloads;
mod write;

pub use budget::Budget;
pub use changes::Changes;
pub use client::{Kube, client};
pub use controller::Controller;
pub use controllers::Controllers;
pub use crd::Crd;

pub use events::Event;
pub use external_dns::ExternalDns;
pub use kind::{Kind, Ref};
pub use mirror::Mirror;
pub use node::{Condition as NodeCondition, Maker, Mark, Node};
pub use object::{Meta, Object, Secret};
pub use pod::{Pod, Traits};
pub use rbac::Grants;

pub use write::Deletion;
