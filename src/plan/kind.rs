//! The two kinds of plan: a live plan leaves the cluster working, and a teardown does not.

use super::problem::Problem;
use super::value::{Raw, Value, choice};

/// After a live plan, the cluster goes on working.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Kind")]
pub enum PlanKind {
    Live,
    Teardown,
}

impl PlanKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Teardown => "teardown",
        }
    }
}

impl Value for PlanKind {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        choice(raw, "kind of plan", &[Self::Live, Self::Teardown].map(|it| (it.name(), it)))
    }
}
