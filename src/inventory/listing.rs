//! Lists resources by family.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::{try_join_all, try_join3};
use tokio::sync::OnceCell;

use crate::aws::{Aws, Detail, Resource, Scope};
use crate::engine::Fault;

/// Resources that are listed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    /// Balancers, target groups and security groups.
    Balancing,
    Interfaces,
    LaunchTemplates,
    InstanceProfiles,
    Volumes,
    ScalingGroups,
}

impl Family {
    pub const ALL: &[Self] = &[
        Self::Balancing,
        Self::Interfaces,
        Self::LaunchTemplates,
        Self::InstanceProfiles,
        Self::Volumes,
        Self::ScalingGroups,
    ];

    pub fn of(resource: &Resource) -> Self {
        match resource.detail {
            Detail::Balancer { .. } | Detail::TargetGroup { .. } | Detail::SecurityGroup { .. } => {
                Self::Balancing
            }
            Detail::Interface(_) => Self::Interfaces,
            Detail::LaunchTemplate { .. } => Self::LaunchTemplates,
            Detail::InstanceProfile { .. } => Self::InstanceProfiles,
            Detail::Volume(_) => Self::Volumes,
            Detail::ScalingGroup { .. } => Self::ScalingGroups,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Balancing => "load balancers, target groups and security groups",
            Self::Interfaces => "network interfaces",
            Self::LaunchTemplates => "launch templates",
            Self::InstanceProfiles => "instance profiles",
            Self::Volumes => "volumes",
            Self::ScalingGroups => "Auto Scaling groups",
        }
    }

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
            Self::LaunchTemplates => aws.launch_templates().await,
            Self::InstanceProfiles => aws.instance_profiles(scope).await,
            Self::Volumes => aws.volumes(scope).await,
            Self::ScalingGroups => aws.scaling_groups().await,
        }
    }
}

type Listed = Vec<Rc<Resource>>;

/// Asks AWS for each family once, however many readers share it.
#[derive(Default)]
pub struct Listing(RefCell<BTreeMap<Family, Rc<OnceCell<Listed>>>>);

impl Listing {
    /// Those of `wanted` that still exist, whatever has become of their tags.
    pub async fn find(
        &self,
        family: Family,
        wanted: &[String],
        aws: &Aws,
        scope: &Scope,
    ) -> Result<Vec<Resource>, Fault> {
        match family {
            Family::Interfaces => aws.interfaces_by("network-interface-id", wanted).await,
            Family::Volumes => aws.volumes_by_id(wanted).await,
            // No tag narrows these listings.
            _ => {
                let listed = self.of(&[family], aws, Some(scope)).await?;
                Ok(listed
                    .iter()
                    .filter(|it| wanted.contains(&it.id))
                    .map(|it| (**it).clone())
                    .collect())
            }
        }
    }

    /// Each resource once, by kind and then by id.
    pub async fn of(
        &self,
        families: &[Family],
        aws: &Aws,
        scope: Option<&Scope>,
    ) -> Result<Rc<[Rc<Resource>]>, Fault> {
        let lists = families.iter().map(async |family| {
            let cell = Rc::clone(self.0.borrow_mut().entry(*family).or_default());
            let list = async || {
                Ok(Box::pin(family.list(aws, scope)).await?.into_iter().map(Rc::new).collect())
            };
            cell.get_or_try_init::<Fault, _, _>(list).await.cloned()
        });
        let all = try_join_all(lists).await?.into_iter().flatten();
        let sorted: BTreeMap<_, _> = all.map(|it| ((it.kind(), it.id.clone()), it)).collect();
        Ok(sorted.into_values().collect())
    }
}
