//! What the compiler must know of an action. What it does, and why its place is what it is, is for
//! the layer above to say.

use std::time::Duration;

use super::kind::PlanKind;
use super::problem::{Code, Problem};
use super::table::Table;
use super::value::{Raw, Value, choice};

/// An action with its options, as a step of a plan holds it.
pub trait Catalogue: Clone + 'static {
    /// The values of its own keys that `[defaults]` and every step may have.
    type Common;

    /// Every action that a plan file can name.
    const ACTIONS: &[&Definition<Self>];
    /// The action that comes first in a teardown. The compiler adds it unless the author has.
    const OPENING: &str;
    /// The step that the compiler puts before the first action that ends something.
    const CLOSING: &str;
    /// For a plan that states the wrong kind.
    const WHAT_TEARS_DOWN: &str;
    const WHAT_IS_LIVE: &str;

    fn opening() -> Self;

    fn closing(settle: Duration) -> Self;

    fn common_default(kind: PlanKind) -> Self::Common;

    fn read_common(inherited: &Self::Common, table: &mut Table<'_>, kind: PlanKind)
    -> Self::Common;

    fn with_common(self, common: &Self::Common) -> Self;
}

pub struct Definition<A> {
    pub name: &'static str,
    pub stage: Stage,
    /// Reads a step's own keys.
    pub read: fn(&mut Table<'_>, PlanKind) -> A,
    /// The JSON Schema of those keys.
    pub keys: fn() -> serde_json::Value,
    /// Whether a step with these keys leaves the cluster working.
    pub is_live: fn(&Table<'_>) -> bool,
    pub required: Option<Requirement>,
}

/// Where an action may stand in a teardown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stage {
    /// The required actions that must have ended first.
    pub after: &'static [&'static str],
    /// What it cannot do without.
    pub needs: Option<&'static str>,
    /// What it takes away from all later steps.
    pub ends: Option<&'static str>,
}

/// Of an action that every teardown must have, and must not go on without.
#[derive(Clone, Copy, Debug)]
pub struct Requirement {
    /// What would be left.
    pub leaves: &'static str,
    /// A step with this key does only a part of the work, and does not count.
    pub unless: Option<&'static str>,
}

impl<A> Definition<A> {
    /// Of an action that has no keys, and is for teardowns only.
    pub const fn new(
        name: &'static str,
        stage: Stage,
        read: fn(&mut Table<'_>, PlanKind) -> A,
    ) -> Self {
        Self {
            name,
            stage,
            read,
            keys: || serde_json::json!({}),
            is_live: |_| false,
            required: None,
        }
    }

    pub const fn with_keys(self, keys: fn() -> serde_json::Value) -> Self {
        Self { keys, ..self }
    }

    pub const fn live_if(self, is_live: fn(&Table<'_>) -> bool) -> Self {
        Self { is_live, ..self }
    }

    pub const fn required(self, requirement: Requirement) -> Self {
        Self { required: Some(requirement), ..self }
    }
}

impl<A: Catalogue> Value for &'static Definition<A> {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let rows: Vec<_> = A::ACTIONS.iter().map(|row| (row.name, *row)).collect();
        choice(raw, "action", &rows)
            .map_err(|problem| Problem { code: Code::UnknownAction, ..problem })
    }
}
