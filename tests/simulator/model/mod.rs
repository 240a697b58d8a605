//! A model of everything outside lastout: Kubernetes, its controllers and AWS, on one paused clock.
//!
//! It is written from those systems' behaviour, and shares no logic with the product. Start at
//! `world`, which holds the state. Each system adds its behaviour to that in a file of its own. The
//! fixtures that furnish a world are in `machines`, `workloads`, `addons`, `resources`, `remains` and
//! `neighbours`.

mod addons;
mod api_server;
mod aws_api;
mod aws_request;
mod aws_writes;
mod basics;
mod call;
mod cloud;
mod extensions;
mod generation;
mod karpenter;
mod kube_request;
mod kubelet;
mod kubernetes;
mod machines;
mod neighbours;
mod object;
mod objects;
mod operators;
mod other_services;
mod remains;
mod resources;
mod thing;
mod workloads;
mod world;

pub use self::addons::BALANCER_CONTROLLER;
pub use self::aws_request::{AwsRequest, ENDPOINT};
pub use self::basics::{Actor, EPOCH, Reply, seconds};
pub use self::call::{Call, Fate, Request};
pub use self::generation::{ALPHA, ALPHA_WITHOUT_CLAIMS, BETA, Generation, V1};
pub use self::karpenter::FINALIZER;
pub use self::kube_request::KubeRequest;
pub use self::kubelet::Process;
pub use self::machines::{HOUR, Machine, base};
pub use self::object::{Object, each, merged, text};
pub use self::operators::{OPERATORS, PRUNING_FINALIZER, RETAIN, WIDGET_FINALIZER};
pub use self::resources::front;
pub use self::thing::{
    CLUSTER, CLUSTER_TAG, DELETE_ON_TERMINATION, DESCRIPTION, FAILURE, STOP_PROTECTION, Sort,
    State, Thing, VPC,
};
pub use self::workloads::{annotated, pinned_to, priority, stops_in, tolerant};
pub use self::world::{Deed, Hook, World};
