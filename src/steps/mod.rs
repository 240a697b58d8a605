//! The steps of a run: one file in `actions` for each action, and here the parts that they share.

mod action;
mod actions;
mod context;
mod data;

pub mod permissions;
mod removal;
mod resources;
mod retire;

use action::Definition;
pub use action::{Action, Plan};
pub use actions::thaw;
pub use context::Context;
