//! The options of `delete-resources`.

use std::str::FromStr;
use std::time::Duration;

use super::LabelSelector;
use super::problem::Problem;
use super::table::Table;
use super::value::{NonEmpty, Raw, Value, parsed};

/// How long a controller may make no progress before lastout does its work.
pub const CONTROLLERS_CHANCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resources {
    pub kinds: Vec<KindName>,
    /// Empty if the key is absent.
    pub namespaces: Vec<String>,
    pub labels: Option<LabelSelector>,
    pub force_finalizers: Vec<String>,
    /// How long the operator gets before those finalizers are removed.
    pub force_after: Duration,
}

/// `certificates.cert-manager.io`, or `Certificate.cert-manager.io`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KindName {
    pub name: String,
    pub group: String,
}

impl Resources {
    pub fn read(table: &mut Table<'_>) -> Self {
        let help = "name them, for example `kinds = [\"certificates.cert-manager.io\"]`";
        Self {
            kinds: table.require("kinds", help).map(|NonEmpty(kinds)| kinds).unwrap_or_default(),
            namespaces: table.get("namespaces").map(|NonEmpty(names)| names).unwrap_or_default(),
            labels: table.get("labels"),
            force_finalizers: table.get("force_finalizers").unwrap_or_default(),
            force_after: table.get("force_after").unwrap_or(CONTROLLERS_CHANCE),
        }
    }
}

impl FromStr for KindName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_word = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        let parts = text
            .split_once('.')
            .filter(|(_, group)| group.contains('.') && text.split('.').all(is_word));
        match parts {
            None => Err(
                "write the kind or its plural, then its API group: certificates.cert-manager.io",
            ),
            Some((_, "karpenter.sh" | "karpenter.k8s.aws")) => Err(
                "deleting Karpenter's objects would skip the drain; use `drain-nodes` and `remove-provisioners`",
            ),
            Some((name, group)) => Ok(Self { name: name.to_owned(), group: group.to_owned() }),
        }
    }
}

impl Value for KindName {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        parsed(raw, "a kind that this action deletes")
    }
}
