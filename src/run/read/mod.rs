//! The reads that the steps and the checks share.

pub mod cache;
pub mod context;
pub mod instance_poller;
pub mod instance_states;
pub mod owners;
pub mod pods;
pub mod recreation;
pub mod settle;
