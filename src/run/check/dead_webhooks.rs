//! The plan's setting `remove_dead_webhooks`.

use crate::plan::{Problem, Raw, Value};

/// Which admission webhooks a step may remove, once one blocks a write and has no backend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeadWebhooks {
    /// No webhook: a live plan only reports them.
    Report,
    /// Karpenter's, the balancer controller's, and these webhooks or configurations.
    KnownAnd(Vec<String>),
    Any,
}

impl Value for DeadWebhooks {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        match raw.get_ref().as_bool() {
            Some(true) => Ok(Self::Any),
            Some(false) => Ok(Self::KnownAnd(Vec::new())),
            None => Vec::read(raw).map(Self::KnownAnd).map_err(|problem| Problem {
                help: "write true, or a list of webhook configurations: [\"policy\"]".to_owned(),
                ..problem
            }),
        }
    }
}
