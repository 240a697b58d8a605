//! What several actions have in common.

pub mod action;
pub mod dns_handover;
mod drain_keys;
pub mod kept_volumes;
pub mod operators;
pub mod permissions;
pub mod removal;
pub mod resources;
pub mod stage;
