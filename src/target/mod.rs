//! Which cluster this is: identity, guards and connection.

mod connect;
mod error;
pub mod guards;
mod myself;
mod wanted;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

pub use connect::Route;
pub use error::TargetError;
pub use myself::Myself;
pub use wanted::{Wanted, region_in_use};

use crate::aws::{Aws, Cluster, ClusterState, Instance, Owned, Scope};
use crate::engine::{Class, Fault};
use crate::k8s::Kube;
use crate::k8s::karpenter::Installed;
use crate::plan::{Account, ClusterName, ClusterSpec, Kind, Region};

pub const UNCONFIRMED: &str = "a second read has not confirmed its tags";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster: ClusterName,
    pub region: Region,
    pub account: Account,
}

/// What there is to work with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Active,
    /// Active, but `--aws-only` keeps Kubernetes out of it.
    Bypassed,
    Deleting,
    Failed,
    Gone,
}

pub struct Api {
    pub kube: Kube,
    pub karpenter: Vec<Installed>,
    /// Its endpoint and ARN, by which a GitOps tool may know it.
    pub addresses: Vec<String>,
}

pub struct Target {
    pub identity: Identity,
    pub aws: Aws,
    pub scope: Scope,
    pub myself: Myself,
    /// If EKS does not know the cluster, the names that it may be a slip for.
    pub near_misses: Vec<String>,
    /// The plan requires tags, and there is no cluster to read them from.
    pub has_unchecked_tags: bool,
    standing: Cell<Standing>,
    api: Option<Api>,
}

impl Target {
    /// Pins the cluster, applies the guards that need no preview, and connects. It writes nothing.
    pub async fn resolve(
        wanted: Wanted,
        spec: &ClusterSpec,
        kind: Kind,
        route: &Route,
    ) -> Result<Self, TargetError> {
        let aws = Aws::load(wanted.region.as_ref(), &wanted.login).await;
        let region = wanted::region_in_use(&aws)?;
        let account = aws.account().await?;
        guards::account(wanted.account.as_ref(), &account)?;
        let identity = Identity { cluster: wanted.cluster, region, account };

        let cluster = aws.cluster(&identity.cluster).await?;
        let scope = Scope {
            name: identity.cluster.clone(),
            region: identity.region.clone(),
            created: cluster.as_ref().map(|cluster| cluster.created),
            vpc: cluster.as_ref().and_then(|cluster| cluster.vpc.clone()),
        };
        let standing = standing(cluster.as_ref(), route)?;
        let (mut api, mut near_misses) = (None, Vec::new());
        if let Some(cluster) = &cluster {
            guards::cluster(cluster, spec, kind)?;
            if standing == Standing::Active {
                api = Some(connect::connect(&aws, cluster, route).await?);
            }
        } else {
            guards::no_other_control_plane(
                &aws.instances_with_tag_key(&[&scope.cluster_tag()]).await?,
                &scope,
            )?;
            near_misses = names_near(&aws, &identity.cluster).await;
        }
        Ok(Self {
            identity,
            aws,
            scope,
            myself: Myself::detect(),
            near_misses,
            has_unchecked_tags: cluster.is_none() && !spec.require_tags.is_empty(),
            standing: Cell::new(standing),
            api,
        })
    }

    pub fn standing(&self) -> Standing {
        self.standing.get()
    }

    /// `None` when the run goes by AWS alone.
    pub fn api(&self) -> Option<&Api> {
        self.api.as_ref().filter(|_| self.standing() == Standing::Active)
    }

    /// For writes, which only follow a read through the same API.
    pub fn kube(&self) -> Result<&Kube, Fault> {
        self.api()
            .map(|api| &api.kube)
            .ok_or_else(|| Fault::transient("the Kubernetes API has gone"))
    }

    /// Asks EKS again. A namesake shares every tag with the pinned cluster, so it stops the run.
    pub async fn cluster_now(&self) -> Result<Option<Owned<Cluster>>, Fault> {
        let Some(cluster) = self.aws.cluster(&self.scope.name).await? else { return Ok(None) };
        let message = format!(
            "a new cluster named {} was created at {}, during this run; review `lastout plan` before running again",
            cluster.name, cluster.created
        );
        self.scope.own_cluster(cluster).map(Some).ok_or(Fault::new(Class::Fatal, message))
    }

    /// Every owned instance that is not terminated, by one read of EC2 alone.
    pub async fn owned_instances(&self) -> Result<Vec<Owned<Instance>>, Fault> {
        let tagged = self.aws.instances_with_tag_key(&[&self.scope.cluster_tag()]).await?;
        Ok(tagged.iter().filter_map(|instance| self.scope.own_instance(instance).ok()).collect())
    }

    /// To be called after the read that found something in AWS, and before deleting it.
    pub async fn may_delete(&self) -> Result<(), Fault> {
        if self.has_unchecked_tags {
            return Err(Fault::new(Class::Fatal, guards::TAGS_UNCHECKABLE));
        }
        self.cluster_now().await.map(drop)
    }

    /// As [`Self::may_delete`], before instances are terminated, directly or with their group.
    ///
    /// Their proofs may be half a minute old. It returns the ids of those that EC2 does not confirm.
    pub async fn prepare_to_lose(
        &self,
        instances: &[&Owned<Instance>],
    ) -> Result<HashSet<String>, Fault> {
        let (allowed, doubtful, unnamed) = futures::join!(
            self.may_delete(),
            self.doubtful_among(instances),
            self.aws.unnamed_interfaces(instances)
        );
        let doubtful = allowed.and(doubtful)?;
        let named =
            async { self.aws.name_interfaces(unnamed?.without(&doubtful), &self.scope).await };
        match named.await {
            // Not worth a stranded instance: for an hour yet, the instance itself is the proof.
            Err(fault) if fault.class == Class::Permanent => {
                tracing::warn!("{fault}; interfaces that leak can be swept only within the hour");
            }
            // An interface went meanwhile, and took the rest of its batch with it.
            Err(fault) if fault.class == Class::Gone => {
                return Err(fault.with_class(Class::Transient));
            }
            named => named?,
        }
        Ok(doubtful)
    }

    async fn doubtful_among(
        &self,
        instances: &[&Owned<Instance>],
    ) -> Result<HashSet<String>, Fault> {
        let mut doubtful: HashMap<_, _> =
            instances.iter().map(|it| (it.id.clone(), &it.tags)).collect();
        for it in self.aws.instances_by_id(&doubtful.keys().cloned().collect::<Vec<_>>()).await? {
            // A group's member is proven by more than its tags, so for one, any change counts.
            let is_unchanged = doubtful.get(&it.id).is_some_and(|tags| **tags == it.tags);
            if it.is_going() || is_unchanged || self.scope.own_instance(&it).is_ok() {
                doubtful.remove(&it.id);
            }
        }
        Ok(doubtful.into_keys().collect())
    }

    /// Whether the cluster has begun to go since the run started, taking its API with it.
    pub async fn api_has_gone(&self) -> Result<bool, Fault> {
        let standing = match self.cluster_now().await? {
            None => Standing::Gone,
            Some(cluster) if cluster.state == ClusterState::Deleting => Standing::Deleting,
            Some(_) => return Ok(false),
        };
        self.standing.set(standing);
        Ok(true)
    }
}

fn standing(cluster: Option<&Cluster>, route: &Route) -> Result<Standing, TargetError> {
    let Some(cluster) = cluster else { return Ok(Standing::Gone) };
    match &cluster.state {
        ClusterState::Active if matches!(route, Route::AwsOnly) => Ok(Standing::Bypassed),
        ClusterState::Active => Ok(Standing::Active),
        ClusterState::Deleting => Ok(Standing::Deleting),
        ClusterState::Failed => Ok(Standing::Failed),
        ClusterState::Other(status) => Err(TargetError::unverified(
            format!("EKS reports cluster {} as {status}", cluster.name),
            "run again once it is ACTIVE or FAILED",
        )),
    }
}

/// Only a hint, so a denied listing is no failure.
async fn names_near(aws: &Aws, wanted: &ClusterName) -> Vec<String> {
    let wanted = wanted.as_str().to_lowercase();
    let mut names = aws.cluster_names().await.unwrap_or_default();
    names.retain(|name| {
        let name = name.to_lowercase();
        strsim::damerau_levenshtein(&name, &wanted) <= 2
            || strsim::jaro_winkler(&name, &wanted) >= 0.85
    });
    names.sort();
    names
}

impl Standing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Bypassed => "bypassed",
            Self::Deleting => "deleting",
            Self::Failed => "failed",
            Self::Gone => "gone",
        }
    }
}
