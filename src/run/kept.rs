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
        self.add(subject, Status::Kept, reason.into());
    }

    /// Leaves a thing that the plan should remove, because the saved plan does not cover it.
    pub(super) fn withhold(&self, subject: &Subject, reason: Reason) {
        self.add(subject, Status::Blocked, reason);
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

    fn add(&self, subject: &Subject, status: Status, reason: Reason) {
        let item = || Item { subject: subject.clone(), status, reason };
        self.0.borrow_mut().entry(key(subject).to_owned()).or_insert_with(item);
    }
}

/// An object's key is its UID, since a later object of the same name is another thing.
fn key(subject: &Subject) -> &str {
    subject.object().map_or(&subject.id, |object| &object.uid)
}
