//! The record of what custom resources may leave outside the cluster.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::k8s::Ref;
use crate::needs::{Effect, Needs};
use crate::plan::PlanKind;

/// A custom resource that no operator has finalized.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unfinalized {
    pub id: String,
    /// The ARN or other name of what it stands for.
    pub name: Option<String>,
}

/// The custom resources whose counterparts outside the cluster may outlive it.
#[derive(Default)]
pub struct Outside {
    /// Every resource that the last graph of needs had, by UID.
    present: RefCell<BTreeMap<String, Entry>>,
    /// Those that lastout has let go without their operator's destroying anything.
    gone: RefCell<Vec<Unfinalized>>,
}

struct Entry {
    object: Ref,
    /// `None` if it stands for nothing outside.
    what: Option<Unfinalized>,
    is_retained: bool,
    is_abandoned: bool,
    /// Whether the run answers for it. A partial plan does only for what it has abandoned.
    is_named: bool,
}

impl Outside {
    pub(super) fn note_present(&self, needs: &Needs, kind: PlanKind) {
        let entries = needs.settlements.iter().map(|it| {
            let (resource, stake) = (&it.resource, &it.stake);
            let what = || Unfinalized {
                id: resource.reference().to_string(),
                name: resource.outside_name(),
            };
            let entry = Entry {
                object: resource.reference(),
                what: stake.reaches_outside.then(what),
                is_retained: stake.effect == Effect::Retains || resource.object.is_abandoned(),
                is_abandoned: resource.object.is_abandoned(),
                is_named: kind == PlanKind::Teardown || resource.object.is_abandoned(),
            };
            (resource.meta().uid.clone(), entry)
        });
        self.present.replace(entries.collect());
    }

    /// Notes that lastout deletes this resource. What it stands for stays only if its policy says so.
    pub(super) fn note_deleted(&self, object: &Ref) {
        let present = self.present.borrow();
        let retained = present.get(&object.uid).filter(|it| it.is_retained);
        self.gone.borrow_mut().extend(retained.and_then(|it| it.what.clone()));
    }

    /// Notes that lastout removes this resource's finalizers, and so does none of its operator's work.
    pub(super) fn note_forced(&self, object: &Ref) {
        let unseen = || Some(Unfinalized { id: object.to_string(), name: None });
        let what = self.present.borrow().get(&object.uid).map_or_else(unseen, |it| it.what.clone());
        self.gone.borrow_mut().extend(what);
    }

    /// Notes that Terraform may delete any resource from now on. What a retained one stands for stays
    /// even then.
    pub fn note_retained(&self) {
        let retained = self.retained();
        self.gone.borrow_mut().extend(retained);
    }

    /// Those whose counterparts stay, whoever deletes them.
    pub fn retained(&self) -> Vec<Unfinalized> {
        let present = self.present.borrow();
        let retained = present.values().filter(|it| it.is_named && it.is_retained);
        retained.filter_map(|it| it.what.clone()).collect()
    }

    /// Those that this run or an earlier one has marked as abandoned.
    pub fn abandoned(&self) -> Vec<Unfinalized> {
        let present = self.present.borrow();
        present.values().filter(|it| it.is_abandoned).filter_map(|it| it.what.clone()).collect()
    }

    /// The resources that are named only until their operators have finalized them.
    pub(super) fn awaited(&self) -> Vec<Ref> {
        let present = self.present.borrow();
        let awaited = present.values().filter(|it| it.what.is_some() && !it.is_retained);
        awaited.map(|it| it.object.clone()).collect()
    }

    pub(super) fn note_finalized(&self, object: &Ref) {
        self.present.borrow_mut().remove(&object.uid);
    }

    /// All of them, sorted by id.
    pub fn list(&self) -> Vec<Unfinalized> {
        let present = self.present.borrow();
        let named = present.values().filter(|it| it.is_named).filter_map(|it| it.what.clone());
        let mut all: Vec<_> = named.chain(self.gone.borrow().clone()).collect();
        all.sort_unstable();
        all.dedup();
        all
    }
}
