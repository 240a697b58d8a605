//! Kept means kept: the one record of what a run has promised to leave.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::item::{Item, Reason, Status, Subject};

/// All that a run has decided to leave. An entry lasts for the whole run, even if its reason goes.
///
/// It is for reasons that could go, such as an operator that a later step removes. A reason that each
/// pass finds anew, such as a missing tag, needs no entry.
///
/// The cascade check holds each ordinary delete of a Kubernetes object to this record. A step that
/// adds a thing should also [`recall`](Self::recall) it, so that its other items do not queue
/// behind a delete that will not come.
#[derive(Default)]
pub struct Kept(RefCell<BTreeMap<String, Item>>);

impl Kept {
    /// Leaves a thing on purpose. The first reason stands.
    pub fn keep(&self, subject: &Subject, reason: impl Into<Reason>) {
        let item =
            || Item { subject: subject.clone(), status: Status::Kept, reason: reason.into() };
        self.0.borrow_mut().entry(key(subject).to_owned()).or_insert_with(item);
    }

    /// Leaves a thing that the plan should remove, because the saved plan does not cover it. This
    /// replaces any earlier reason, since it also stops the deletes that would take the thing along.
    pub(super) fn withhold(&self, subject: &Subject, reason: Reason) {
        let item = Item { subject: subject.clone(), status: Status::Blocked, reason };
        self.0.borrow_mut().insert(key(subject).to_owned(), item);
    }

    /// The item as a step is to list it, if the run has left this thing.
    pub fn recall(&self, subject: &Subject) -> Option<Item> {
        let Item { status, reason, .. } = self.0.borrow().get(key(subject))?.clone();
        Some(Item { subject: subject.clone(), status, reason })
    }

    /// Whether the run has left the Kubernetes object with this UID.
    pub fn has(&self, uid: &str) -> bool {
        self.0.borrow().contains_key(uid)
    }

    /// The names of the objects that the saved plan has withheld, by UID.
    pub(super) fn withheld(&self) -> BTreeMap<String, String> {
        let items = self.0.borrow();
        let blocked = items.iter().filter(|(_, item)| item.status == Status::Blocked);
        blocked.map(|(uid, item)| (uid.clone(), item.subject.id.clone())).collect()
    }
}

/// An object's key is its UID, since a later object of the same name is another thing.
fn key(subject: &Subject) -> &str {
    subject.object().map_or(&subject.id, |object| &object.uid)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::{Meta, kind};

    #[test]
    fn what_a_saved_plan_withholds_is_withheld_whether_it_is_kept_before_or_after() {
        let meta = Meta { name: "karpenter".into(), uid: "u1".into(), ..Meta::default() };
        let (kept, subject) = (Kept::default(), kind::DEPLOYMENT.subject(&meta));
        kept.keep(&subject, "it is a controller");
        assert!(kept.withheld().is_empty());
        kept.withhold(&subject, "it is not in the saved plan".into());
        kept.keep(&subject, "it is a controller");
        assert_eq!(kept.withheld(), [("u1".to_owned(), subject.id)].into());
    }
}
