//! A listing, sorted into what is the cluster's and what only looks like it.

use std::rc::Rc;

use super::kind::{Family, Resource, Surroundings, Verdict};
use super::listing::Listing;
use crate::aws::{Aws, Owned, Scope, Veto};
use crate::engine::Fault;

pub struct Inventory {
    pub owned: Vec<Rc<Owned<Resource>>>,
    /// Those that carry the cluster's name, and stay.
    pub near_misses: Vec<(Rc<Resource>, Veto)>,
    /// The families that could not be listed, so that nothing is known of them.
    pub unknown: Vec<(Family, Fault)>,
    listed: Rc<[Rc<Resource>]>,
}

impl Inventory {
    pub async fn read(
        listing: &Listing,
        aws: &Aws,
        scope: &Scope,
        families: &[Family],
    ) -> Result<Self, Fault> {
        let mut inventory = Self::sort(listing.of(families, aws, Some(scope)).await?, scope);
        let mut owned: Vec<_> = inventory.owned.iter().map(|it| Resource::clone(it)).collect();
        for of_a_kind in owned.chunk_by_mut(|one, next| std::ptr::eq(one.kind(), next.kind())) {
            if let Some(examine) = of_a_kind.first().and_then(|it| it.kind().examine) {
                examine(aws, of_a_kind).await?;
            }
        }
        inventory.owned = owned.iter().filter_map(|it| scope.own(it).ok()).map(Rc::new).collect();
        Ok(inventory)
    }

    /// Without the reads that show what stands in a resource's way.
    pub fn sort(listed: Rc<[Rc<Resource>]>, scope: &Scope) -> Self {
        let (mut owned, mut near_misses) = (Vec::new(), Vec::new());
        for resource in listed.iter().filter(|it| it.concerns(scope) && !it.goes_with_its_host()) {
            match scope.own(resource.as_ref()) {
                Ok(resource) => owned.push(Rc::new(resource)),
                Err(veto) => near_misses.push((Rc::clone(resource), veto)),
            }
        }
        Self { owned, near_misses, unknown: Vec::new(), listed }
    }

    /// Everybody's.
    pub fn all(&self) -> impl Iterator<Item = &Resource> {
        self.listed.iter().map(Rc::as_ref)
    }

    pub fn find_owned(&self, id: &str) -> Option<&Resource> {
        self.owned.iter().find(|it| it.id == id).map(|it| &***it)
    }

    pub fn verdict(&self, resource: &Resource) -> Verdict {
        resource.detail.verdict(resource, Surroundings { listed: &self.listed, owned: &self.owned })
    }
}
