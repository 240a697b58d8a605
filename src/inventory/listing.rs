//! Lists resources by family.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use futures::future::{try_join_all, try_join3};
use tokio::sync::OnceCell;

use crate::aws::{Aws, Resource, Scope};
use crate::engine::Fault;

/// Resources that are listed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

type Listed = Vec<Rc<Resource>>;

/// Asks AWS for each family once, however many readers share it.
#[derive(Default)]
pub struct Listing(RefCell<HashMap<Family, Rc<OnceCell<Listed>>>>);

impl Listing {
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
