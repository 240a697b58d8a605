//! What a cluster holds in AWS beside its machines. The steps, `verify` and `scan` all read it here.

mod holders;
mod survey;

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use futures::future::{try_join_all, try_join3};

pub use holders::Verdict;
pub use survey::{Survey, scan, verify};

use crate::aws::{Aws, Detail, Interface, Owned, Resource, Scope, Veto, VolumeState};
use crate::engine::{Fault, concurrently};

/// Resources that are listed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Balancers, target groups and security groups.
    Balancing,
    Interfaces,
    /// Launch templates and instance profiles.
    Launch,
    Volumes,
    ScalingGroups,
}

impl Family {
    pub const ALL: &[Self] =
        &[Self::Balancing, Self::Interfaces, Self::Launch, Self::Volumes, Self::ScalingGroups];

    /// A scope only narrows the listing. What it returns may be anybody's.
    async fn list(self, aws: &Aws, scope: Option<&Scope>) -> Result<Vec<Resource>, Fault> {
        match self {
            Self::Balancing => {
                let balancing =
                    try_join3(aws.classic_balancers(), aws.balancers(), aws.target_groups());
                let ((classic, modern, targets), groups) =
                    futures::try_join!(balancing, aws.security_groups())?;
                Ok([classic, modern, targets, groups].concat())
            }
            Self::Interfaces => aws.interfaces(scope).await,
            Self::Launch => {
                let (templates, profiles) =
                    futures::try_join!(aws.launch_templates(), aws.instance_profiles(scope))?;
                Ok([templates, profiles].concat())
            }
            Self::Volumes => aws.volumes(scope).await,
            Self::ScalingGroups => aws.scaling_groups().await,
        }
    }
}

/// Each resource once, by kind and then by id.
async fn list(
    aws: &Aws,
    families: &[Family],
    scope: Option<&Scope>,
) -> Result<Rc<[Resource]>, Fault> {
    let lists =
        try_join_all(families.iter().map(|family| Box::pin(family.list(aws, scope)))).await?;
    let sorted: BTreeMap<_, _> =
        lists.into_iter().flatten().map(|it| ((it.kind(), it.id.clone()), it)).collect();
    Ok(sorted.into_values().collect())
}

pub struct Inventory {
    pub owned: Vec<Rc<Owned<Resource>>>,
    /// Those that carry the cluster's name, and stay.
    pub near_misses: Vec<(Resource, Veto)>,
    /// Everybody's, since anybody's may hold on to something of the cluster's.
    pub listed: Rc<[Resource]>,
    protected: HashSet<String>,
    /// The interfaces that use an owned security group.
    users: Vec<Resource>,
}

impl Inventory {
    pub async fn read(aws: &Aws, scope: &Scope, families: &[Family]) -> Result<Self, Fault> {
        let mut inventory = Self::sort(list(aws, families, Some(scope)).await?, scope);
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
        inventory.users = aws.interfaces_in_groups(&groups).await?;
        Ok(inventory)
    }

    fn sort(listed: Rc<[Resource]>, scope: &Scope) -> Self {
        let (mut owned, mut near_misses) = (Vec::new(), Vec::new());
        for resource in listed.iter().filter(|it| scope.concerns(it) && !goes_with_its_host(it)) {
            match scope.own(resource) {
                Ok(resource) => owned.push(Rc::new(resource)),
                Err(veto) => near_misses.push((resource.clone(), veto)),
            }
        }
        Self { owned, near_misses, listed, protected: HashSet::new(), users: Vec::new() }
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
        Detail::Volume(volume) => volume.is_disposable || volume.state == VolumeState::Deleting,
        Detail::ScalingGroup { .. } | Detail::LaunchTemplate { .. } => {
            resource.tag("eks:nodegroup-name").is_some()
        }
        _ => false,
    }
}
