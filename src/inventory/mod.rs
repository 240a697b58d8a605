//! What a cluster holds in AWS beside its machines. The steps, `verify` and `scan` all read it here.

mod holders;
mod listing;
mod survey;

use std::collections::BTreeSet;
use std::rc::Rc;

pub use holders::Verdict;
pub use listing::{Family, Listing};
pub use survey::{Leftover, Survey, leftovers, scan, verify};

use crate::aws::{Aws, Detail, Interface, Owned, Resource, Scope, Veto, VolumeState};
use crate::engine::{Fault, concurrently};

pub struct Inventory {
    pub owned: Vec<Rc<Owned<Resource>>>,
    /// Those that carry the cluster's name, and stay.
    pub near_misses: Vec<(Rc<Resource>, Veto)>,
    /// Everybody's, since anybody's may hold on to something of the cluster's.
    listed: Rc<[Rc<Resource>]>,
    /// The families that could not be listed, so that nothing is known of them.
    pub unknown: Vec<(Family, Fault)>,
    protected: BTreeSet<String>,
    /// The interfaces that use an owned security group.
    users: Vec<Resource>,
}

impl Inventory {
    pub async fn read(
        listing: &Listing,
        aws: &Aws,
        scope: &Scope,
        families: &[Family],
    ) -> Result<Self, Fault> {
        let mut inventory = Self::sort(listing.of(families, aws, Some(scope)).await?, scope);
        let ids = |is_wanted: fn(&Detail) -> bool| {
            inventory
                .owned
                .iter()
                .filter(|it| is_wanted(&it.detail))
                .map(|it| it.id.clone())
                .collect::<Vec<_>>()
        };
        let balancers = ids(|it| matches!(it, Detail::Balancer { is_classic: false, .. }));
        let groups = ids(|it| matches!(it, Detail::SecurityGroup { .. }));
        let protections =
            concurrently(balancers.iter().map(|arn| aws.has_deletion_protection(arn))).await;
        for (arn, is_protected) in balancers.into_iter().zip(protections) {
            inventory.protected.extend(is_protected?.then_some(arn));
        }
        inventory.users = aws.interfaces_by("group-id", &groups).await?;
        Ok(inventory)
    }

    /// Without the reads that show what holds a resource.
    pub fn sort(listed: Rc<[Rc<Resource>]>, scope: &Scope) -> Self {
        let (mut owned, mut near_misses) = (Vec::new(), Vec::new());
        for resource in listed.iter().filter(|it| scope.concerns(it) && !goes_with_its_host(it)) {
            match scope.own(resource) {
                Ok(resource) => owned.push(Rc::new(resource)),
                Err(veto) => near_misses.push((Rc::clone(resource), veto)),
            }
        }
        Self {
            owned,
            near_misses,
            listed,
            unknown: Vec::new(),
            protected: BTreeSet::new(),
            users: Vec::new(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Resource> {
        self.listed.iter().map(Rc::as_ref)
    }

    pub fn is_protected(&self, id: &str) -> bool {
        self.protected.contains(id)
    }
}

/// A part of a running instance or of a managed node group, which speaks for it in a report.
pub fn goes_with_its_host(resource: &Resource) -> bool {
    match &resource.detail {
        Detail::Interface(Interface { is_available: false, host: Some(host), .. }) => {
            !host.is_going()
        }
        Detail::Volume(volume) => volume.state == VolumeState::Deleting,
        Detail::ScalingGroup { .. } | Detail::LaunchTemplate { .. } => {
            resource.tag("eks:nodegroup-name").is_some()
        }
        _ => false,
    }
}
