//! TOML in, a checked DAG out. It reads a plan's file, and calls nothing.
//!
//! It knows no action: each brings its own keys and order rules, through [`Catalogue`].

mod action;
mod compile;
mod graph;
mod kind;
mod layers;
mod names;
mod order;
mod problem;
mod schema;
mod selector;
mod setting;
mod source;
mod syntax;
mod table;
mod value;

pub use action::{Catalogue, Definition, Requirement, Stage};
pub use compile::compile;
pub use graph::{ClusterSpec, Plan, PlanStep};
pub use kind::PlanKind;
pub use names::{Account, ClusterName, ClusterRef, Region, Vpc, nearest};
pub use problem::{Code, Invalid, Problem};
pub use schema::{key, schema};
pub use selector::{LabelSelector, sorted};
pub use setting::setting;
pub use source::{Source, SourceError};
pub use table::Table;
pub use value::{NonEmpty, Positive, Raw, Value, choice, duration, parsed, text};
