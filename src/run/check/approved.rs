//! The approved set of a saved plan. A run may remove what was reviewed as removed, and what churn
//! has put in its place, such as a new machine of the same pool.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::item::{Effect, Item, Origin, Status, Subject};

/// An item of a saved plan, as it is stored in the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApprovedItem {
    id: String,
    kind: String,
    about: String,
    fate: ReviewedAs,
    uid: Option<String>,
    /// The time of creation, which tells a thing that has only a name from its namesakes.
    created: Option<Timestamp>,
    pool: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ReviewedAs {
    Removed,
    Changed,
    Blocked,
    Kept,
}

/// Why a saved plan does not cover a removal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unapproved {
    #[error("it is not in the saved plan")]
    New,
    #[error("the saved plan has an earlier one of that name")]
    Namesake,
    #[error("the saved plan has it as kept")]
    Kept,
    #[error("the saved plan has it as blocked")]
    Blocked,
    #[error("{0} would go with it, and is not in the saved plan")]
    TakesAlong(String),
}

/// The kind of a machine's subject once its instance is gone.
pub const STALE_RECORD: &str = "stale record";

/// All that a saved plan allows a run to remove.
pub struct ApprovedSet {
    /// When the review began, by AWS's clock.
    pub(super) reviewed_at: Option<Timestamp>,
    /// The reviewed items by id, without those that were only to be changed.
    items: BTreeMap<String, ApprovedItem>,
    /// The UIDs of the objects that are to go.
    removed: BTreeSet<String>,
    /// The UIDs of the objects that were kept or blocked.
    staying: BTreeSet<String>,
    /// The pools whose new machines are covered.
    pools: BTreeSet<String>,
}

impl From<&Item> for ApprovedItem {
    fn from(Item { subject, status, .. }: &Item) -> Self {
        Self {
            id: subject.id.clone(),
            kind: subject.kind.to_string(),
            about: subject.about.clone(),
            fate: match (status, subject.effect) {
                (_, Effect::Change) => ReviewedAs::Changed,
                (Status::Kept, _) => ReviewedAs::Kept,
                (Status::Blocked, _) => ReviewedAs::Blocked,
                _ => ReviewedAs::Removed,
            },
            uid: subject.object().map(|it| it.uid.clone()),
            // An instance's time is that of its last start, and its id is never used again.
            created: subject.created.filter(|_| subject.instance_id().is_none()),
            // A pool that is left as it is brings no machines that are to go.
            pool: subject.pool.clone().filter(|_| status.is_planned()),
        }
    }
}

impl ApprovedSet {
    pub fn new(reviewed: &[ApprovedItem], reviewed_at: Option<Timestamp>) -> Self {
        let removals = reviewed.iter().filter(|it| it.fate != ReviewedAs::Changed);
        let uids = |fates: &[ReviewedAs]| {
            let items = reviewed.iter().filter(|it| fates.contains(&it.fate));
            items.filter_map(|it| it.uid.clone()).collect()
        };
        Self {
            reviewed_at,
            items: removals.map(|it| (it.id.clone(), it.clone())).collect(),
            removed: uids(&[ReviewedAs::Removed]),
            staying: uids(&[ReviewedAs::Kept, ReviewedAs::Blocked]),
            pools: reviewed.iter().filter_map(|it| it.pool.clone()).collect(),
        }
    }

    /// Whether a new Job is churn: its owner is to go, or already made Jobs at the time of the review.
    /// `owners` are the UIDs above it.
    pub(super) fn covers_jobs_of(&self, owners: &BTreeSet<String>, were_there: bool) -> bool {
        !owners.is_disjoint(&self.removed)
            || (were_there && !owners.is_empty() && owners.is_disjoint(&self.staying))
    }

    /// Why `subject` must not be removed, or `None` if it may be. `is_a_covered_job` is the answer
    /// of [`Self::covers_jobs_of`].
    pub fn objection(&self, subject: &Subject, is_a_covered_job: bool) -> Option<Unapproved> {
        let is_namesake = |item: &ApprovedItem| {
            item.uid.as_ref() != subject.object().map(|object| &object.uid)
                || item.created.zip(subject.created).is_some_and(|(then, now)| then != now)
        };
        match self.items.get(&subject.id) {
            Some(it) if !is_namesake(it) => match it.fate {
                ReviewedAs::Removed => None,
                ReviewedAs::Blocked => Some(Unapproved::Blocked),
                ReviewedAs::Kept | ReviewedAs::Changed => Some(Unapproved::Kept),
            },
            _ if is_a_covered_job => None,
            Some(_) => Some(Unapproved::Namesake),
            None => (!self.is_churn(subject)).then_some(Unapproved::New),
        }
    }

    fn is_churn(&self, subject: &Subject) -> bool {
        match subject.resource().map(|it| &it.origin) {
            _ if subject.holds_data || subject.object().is_some() => false,
            // Without its Node and NodeClaim, nothing shows the pool of a machine's last records.
            None if subject.kind == STALE_RECORD && subject.pool.is_none() => true,
            None => subject.pool.as_ref().is_some_and(|pool| self.pools.contains(pool)),
            Some(Origin::Machine(machine)) => self.objection(machine, false).is_none(),
            Some(Origin::AnyMachine) => !self.pools.is_empty(),
            Some(Origin::Itself) => false,
        }
    }
}
