//! What the compiler must know of an action. What an action does is for the layer above to say.

use std::time::Duration;

use super::Kind;
use super::problem::{Code, Problem};
use super::table::Table;
use super::value::{Raw, Value, choice};

/// The order rules name these.
pub const FREEZE: &str = "freeze";
pub const DRAIN_NODES: &str = "drain-nodes";
pub const TERMINATE_ORPHANS: &str = "terminate-orphans";
pub const CLOSING_CHECK: &str = "closing-check";

/// An action with its options, as a step of a plan holds it.
pub trait Catalogue: Clone + 'static {
    /// Every action that a plan file can name.
    const ACTIONS: &[Definition<Self>];

    /// The two that the compiler adds.
    fn freeze() -> Self;
    fn closing_check(settle: Duration) -> Self;
}

pub struct Definition<A> {
    pub name: &'static str,
    pub stage: Stage,
    /// Reads a step's own keys.
    pub read: fn(&mut Table<'_>, Kind) -> A,
    /// The JSON Schema of those keys.
    pub keys: fn() -> serde_json::Value,
    /// Whether a step with these keys leaves the cluster working.
    pub is_live: fn(&Table<'_>) -> bool,
}

/// Where an action may stand in a teardown plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Anywhere, while Kubernetes still works.
    Open,
    /// After the drain, while Kubernetes still works.
    Drained,
    /// Once every machine is retired, while Kubernetes still works.
    Emptied,
    /// After the closing check. No Kubernetes step may follow.
    Final,
    /// Once every machine is retired, with or without Kubernetes.
    Sweep,
}

impl<A> Definition<A> {
    /// Of an action that has no keys, and is for teardowns only.
    pub const fn new(
        name: &'static str,
        stage: Stage,
        read: fn(&mut Table<'_>, Kind) -> A,
    ) -> Self {
        Self { name, stage, read, keys: || serde_json::json!({}), is_live: |_| false }
    }

    pub const fn with_keys(self, keys: fn() -> serde_json::Value) -> Self {
        Self { keys, ..self }
    }

    pub const fn live_if(self, is_live: fn(&Table<'_>) -> bool) -> Self {
        Self { is_live, ..self }
    }
}

impl Stage {
    /// Whether the retiring action of this name must have ended first.
    pub fn follows(self, action: &str) -> bool {
        match self {
            Self::Open => false,
            Self::Drained => action == DRAIN_NODES,
            Self::Emptied | Self::Final | Self::Sweep => true,
        }
    }

    pub fn needs_kubernetes(self) -> bool {
        !matches!(self, Self::Final | Self::Sweep)
    }
}

impl<A: Catalogue> Value for &'static Definition<A> {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let rows: Vec<_> = A::ACTIONS.iter().map(|row| (row.name, row)).collect();
        choice(raw, "action", &rows)
            .map_err(|problem| Problem { code: Code::UnknownAction, ..problem })
    }
}
