//! The format of a saved plan. This is stored data: see `docs/reference/saved-plans.md`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::error::Error;
use crate::actions::Plan;
use crate::cluster::{ClusterSelector, Pin, Route, Target, TargetError};
use crate::plan::{Account, ClusterName, ClusterRef, ClusterSpec, Region, Source, Vpc, compile};
use crate::report::escape;
use crate::run::{ApprovedItem, ApprovedSet};

const FORMAT: &str = "lastout saved plan";
const VERSION: u64 = 1;

/// A reviewed preview, as `plan --out` saves it: the plan, its cluster, and the approved items.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedPlan {
    plan: PlanText,
    cluster: SavedCluster,
    aws_only: bool,
    /// When the preview began, by AWS's clock.
    reviewed_at: Option<Timestamp>,
    /// The volumes and snapshots that were under the user's own `Retain`.
    retained: BTreeSet<String>,
    items: Vec<ApprovedItem>,
}

/// The fields that say what a file is.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    format: String,
    version: Option<u64>,
    checksum: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanText {
    name: String,
    text: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedCluster {
    name: ClusterName,
    region: Region,
    account: Account,
    vpc: Option<Vpc>,
    created: Option<Timestamp>,
    /// Whether EKS knew the cluster, or the reviewer named it by its ARN.
    is_eks: bool,
    require_tags: BTreeMap<String, String>,
}

impl SavedPlan {
    pub(super) fn new(
        plan: &Plan,
        selector: &ClusterSelector,
        route: &Route,
        Target { identity, scope, .. }: &Target,
        items: Vec<ApprovedItem>,
    ) -> Self {
        let facts = scope.facts.borrow();
        Self {
            plan: PlanText { name: plan.name.clone(), text: plan.text.clone() },
            cluster: SavedCluster {
                name: identity.cluster.clone(),
                region: identity.region.clone(),
                account: identity.account.clone(),
                vpc: scope.cluster.vpc.as_ref().and_then(|id| id.parse().ok()),
                created: scope.cluster.created,
                is_eks: scope.cluster.created.is_some() || selector.has_arn,
                require_tags: plan.cluster.require_tags.clone(),
            },
            aws_only: matches!(route, Route::AwsOnly),
            reviewed_at: facts.run_began,
            retained: facts.retained.clone(),
            items,
        }
    }

    /// The text of the file: JSON, with its format, version and checksum.
    pub fn to_text(&self) -> String {
        let mut file = json!(self);
        let head = json!({"format": FORMAT, "version": VERSION, "checksum": checksum(&mut file)});
        if let (Value::Object(file), Value::Object(head)) = (&mut file, head) {
            file.extend(head);
        }
        escape::json(&format!("{file:#}\n"))
    }

    /// Parses a file, and checks its version and checksum. `name` is what an error calls the file.
    pub fn read(name: &str, bytes: &[u8]) -> Result<Self, TargetError> {
        let damaged = |cause: &dyn std::fmt::Display| {
            let message = format!("{name} is damaged, or is no saved plan: {cause}");
            TargetError::usage(message, "save it again with `lastout plan --out`, and review that")
        };
        // The head alone first: a tree of other JSON can take fifty times its size.
        let Head { format, version, checksum: sum } =
            serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
        let Some(version @ VERSION..) = version.filter(|_| format == FORMAT) else {
            return Err(damaged(&"it does not state its format and version"));
        };
        if version > VERSION {
            return Err(TargetError::usage(
                format!(
                    "{name} is a saved plan of version {version}, and this lastout reads version {VERSION}"
                ),
                "apply it with the lastout that has saved it, or upgrade this one",
            ));
        }
        let mut file: Map<_, _> = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
        file.retain(|key, _| !["format", "version", "checksum"].contains(&key.as_str()));
        let mut file = Value::Object(file);
        if sum != checksum(&mut file) {
            return Err(damaged(&"its checksum does not match"));
        }
        Self::deserialize(file).map_err(|error| damaged(&error))
    }

    /// Compiles the plan, pinned to its cluster, so that a flag which says otherwise is an error.
    pub fn plan(&self) -> Result<Plan, Error> {
        let PlanText { name, text } = self.plan.clone();
        let SavedCluster { name: cluster, region, account, vpc, require_tags, .. } =
            self.cluster.clone();
        let plan: Plan = compile(&Source { name, text }, &[])?;
        let name = Some(ClusterRef { name: cluster, region: None, account: None });
        let (region, account) = (Some(region), Some(account));
        let cluster = ClusterSpec { name, region, account, vpc, require_tags, ..plan.cluster };
        Ok(Plan { cluster, ..plan })
    }

    /// Holds a selector to the very cluster that was reviewed, and not a namesake.
    pub(super) fn pin(&self, selector: ClusterSelector) -> ClusterSelector {
        let pin = Some(Pin { created: self.cluster.created, was_reviewed: true });
        ClusterSelector { has_arn: self.cluster.is_eks, pin, ..selector }
    }

    /// The route that keeps to the review, given the one that the flags have `asked` for.
    pub(super) fn route(&self, asked: Route) -> Result<Route, TargetError> {
        match (self.aws_only, asked) {
            (true, _) => Ok(Route::AwsOnly),
            (false, Route::AwsOnly) => Err(TargetError::usage(
                "--aws-only would terminate without draining, which is not what was reviewed",
                "drop the flag, or save the plan again with it",
            )),
            (false, asked) => Ok(asked),
        }
    }

    /// Returns what the review has approved, and gives `target` the facts that the review knew. The
    /// run counts as having begun with the review.
    pub(super) fn approved_set(&self, target: &Target) -> ApprovedSet {
        let facts = &mut *target.scope.facts.borrow_mut();
        facts.run_began = self.reviewed_at.or(facts.run_began);
        if target.api().is_none() {
            facts.retained.clone_from(&self.retained);
        }
        ApprovedSet::new(&self.items, self.reviewed_at)
    }
}

/// A checksum that guards against accidents, not against whoever can write the file. The file's
/// layout and the order of its keys do not count.
fn checksum(content: &mut Value) -> String {
    content.sort_all_objects();
    let mut crc = flate2::Crc::new();
    crc.update(content.to_string().as_bytes());
    format!("{:08x}", crc.sum())
}
