//! Pod records for a Node that is gone. A workload that names its node makes new ones for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use internment::ArcIntern;

use super::Tenant;

/// More than a late binding and a lagging watch can explain.
const MOST_GENERATIONS: u32 = 3;

/// Those of one machine.
#[derive(Default)]
pub(super) struct Ghosts {
    /// By UID, whether each counts as put back.
    seen: BTreeMap<Arc<str>, bool>,
    /// By controller, how many looks have found new pods of it.
    generations: BTreeMap<ArcIntern<String>, u32>,
}

impl Ghosts {
    pub fn annotate(&mut self, pods: &mut [Tenant]) {
        let mut renewed = BTreeSet::new();
        for Tenant { pod, has_returned, .. } in pods {
            *has_returned = *self.seen.entry(Arc::clone(&pod.uid)).or_insert_with(|| {
                let Some(owner) = &pod.traits.owner else { return false };
                renewed.insert(owner.clone());
                self.generations.get(owner).is_some_and(|count| *count >= MOST_GENERATIONS)
            });
        }
        for owner in renewed {
            *self.generations.entry(owner).or_default() += 1;
        }
    }
}
