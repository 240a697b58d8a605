//! The cluster that a run has pinned, and what EKS says of it later.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use super::connect::{self, Api, Route};
use super::error::TargetError;
use super::host::Host;
use super::launch::Launcher;
use super::life::look_for_life;
use super::runner::RunnerIdentity;
use super::selector::ClusterSelector;
use super::{guards, hint, selector};
use crate::aws::{Aws, Cluster, ClusterState, Instance, Login, Owned, Scope};
use crate::clock::Clock;
use crate::engine::Fault;
use crate::k8s::Kube;
use crate::plan::{Account, ClusterName, ClusterSpec, PlanKind, Region};
use crate::words::command_line;

/// The name, region and account of the cluster that a run is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The cluster's name in EKS.
    pub cluster: ClusterName,
    /// The region that the run's AWS calls go to.
    pub region: Region,
    /// The account of the run's credentials, as STS reports it.
    pub account: Account,
}

impl Identity {
    /// The ARN that EKS gives a cluster of this name, whether or not there is one.
    pub fn arn(&self) -> String {
        let Self { cluster, region, account } = self;
        let partition = match region.as_str() {
            name if name.starts_with("cn-") => "aws-cn",
            name if name.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        };
        format!("arn:{partition}:eks:{region}:{account}:cluster/{cluster}")
    }

    /// `lastout VERB` for this cluster, which works whether or not anything is left of it.
    pub(crate) fn command(&self, verb: &str, vpc: Option<&str>, login: &Login) -> String {
        let mut words = vec!["--cluster".to_owned(), self.arn()];
        words.extend(vpc.into_iter().flat_map(|vpc| ["--vpc", vpc]).map(str::to_owned));
        words.extend(login.flags());
        format!("lastout {verb} {}", command_line(&words))
    }
}

// How much of the cluster a run can use. The doc comment is part of the JSON schema.
/// What there is to work with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Standing")]
pub enum ClusterAccess {
    Active,
    // Active, but `--aws-only` keeps Kubernetes out of it.
    Bypassed,
    Deleting,
    Failed,
    Gone,
}

/// The cluster that a run has pinned, with the clients that reach it. It may be gone already.
pub struct Target {
    pub identity: Identity,
    pub aws: Aws,
    pub login: Login,
    pub clock: Clock,
    pub scope: Scope,
    pub runner: RunnerIdentity,
    pub launcher: Rc<dyn Launcher>,
    /// If EKS does not know the cluster, the names that it may be a slip for.
    pub similar_names: Vec<String>,
    /// The plan requires tags, and there is no cluster to read them from.
    pub has_unchecked_tags: bool,
    /// The VPCs in which a sign of life is known to be what an EKS cluster has left.
    explained: BTreeSet<String>,

    cluster_access: Cell<ClusterAccess>,
    /// Whether EKS last reported the cluster as deleting or gone.
    is_deleting: Cell<bool>,
    api: Option<Api>,
}

impl Target {
    /// Pins the cluster, applies the guards that need no preview, and connects. It writes nothing.
    pub async fn resolve(
        selector: ClusterSelector,
        spec: &ClusterSpec,
        kind: PlanKind,
        route: &Route,
        host: &Host,
    ) -> Result<Self, TargetError> {
        let aws = host.aws(selector.region.as_ref(), &selector.login).await;
        let region = selector::region_in_use(&aws, &selector.login)?;
        let account = aws.account().await?;
        guards::account(selector.account.as_ref(), &account)?;
        // The answer from AWS has just set the clock.
        let began = host.clock.now().aws;
        let identity = Identity { cluster: selector.cluster, region, account };

        let cluster = aws.cluster(&identity.cluster).await?;
        let pinned = selector.vpc.as_ref().map(ToString::to_string);
        let mut scope = Scope::named(identity.cluster.clone(), identity.region.clone());
        scope.sweep_command = identity.command("apply orphans", None, &selector.login);
        scope.cluster.vpc.clone_from(&pinned);
        scope.facts.borrow_mut().run_began = Some(began);
        let access = cluster_access(cluster.as_ref(), route)?;
        let (mut api, mut similar_names) = (None, Vec::new());
        let mut explained: BTreeSet<_> = pinned.into_iter().filter(|_| selector.has_arn).collect();
        if let Some(cluster) = &cluster {
            selector.pin.map_or(Ok(()), |pin| guards::no_namesake(cluster, pin.created))?;
            scope.cluster.pin(cluster);
            guards::cluster(cluster, &ClusterSpec { vpc: selector.vpc, ..spec.clone() }, kind)?;
            // Without the API, every working machine would look like an orphan to a live plan.
            let needs_api = kind != PlanKind::Teardown && !matches!(route, Route::AwsOnly);
            if access == ClusterAccess::Active || (access == ClusterAccess::Failed && needs_api) {
                api = Some(connect::connect(&aws, cluster, route, host).await?);
            }
        } else {
            let tagged = aws.instances_of(&scope.cluster.name).await?;
            guards::no_other_control_plane(&tagged, &scope)?;
            let life = look_for_life(&aws, &scope, &tagged, explained).await?;
            scope.facts.borrow_mut().alive = life.unexplained;
            explained = life.explained;
            similar_names = hint::names_near(&aws, &scope).await;
        }
        let was_reviewed = selector.pin.is_some_and(|it| it.was_reviewed && it.created.is_some());
        Ok(Self {
            identity,
            aws,
            login: selector.login,
            clock: host.clock.clone(),
            scope,
            runner: host.runner.clone(),
            launcher: Rc::clone(&host.launcher),
            similar_names,
            has_unchecked_tags: cluster.is_none() && !spec.require_tags.is_empty() && !was_reviewed,
            explained,
            cluster_access: Cell::new(access),
            is_deleting: Cell::new(matches!(access, ClusterAccess::Deleting | ClusterAccess::Gone)),
            api,
        })
    }

    /// Whether EKS had the cluster as deleting or gone when it was last asked.
    pub fn is_deleting(&self) -> bool {
        self.is_deleting.get()
    }

    pub fn cluster_access(&self) -> ClusterAccess {
        self.cluster_access.get()
    }

    /// The Kubernetes API. `None` when the run goes by AWS alone.
    pub fn api(&self) -> Option<&Api> {
        match self.cluster_access() {
            ClusterAccess::Active | ClusterAccess::Failed => self.api.as_ref(),
            _ => None,
        }
    }

    /// Does `work` by AWS alone. Nothing else may use this target meanwhile.
    pub async fn without_kubernetes<T>(&self, work: impl Future<Output = T>) -> T {
        let before = self.cluster_access();
        if self.api().is_some() {
            self.cluster_access.set(ClusterAccess::Bypassed);
        }
        let done = work.await;
        if self.cluster_access() == ClusterAccess::Bypassed {
            self.cluster_access.set(before);
        }
        done
    }

    /// The Kubernetes client for a write. A write follows a read through the same API, so it is a
    /// fault if that has gone since.
    pub fn kube(&self) -> Result<&Kube, Fault> {
        let api = self.api().ok_or_else(|| Fault::transient("the Kubernetes API has gone"))?;
        Ok(&api.kube)
    }

    /// Asks EKS for the cluster again. Once it is known to be gone, one "not found" will do.
    pub async fn cluster_now(&self) -> Result<Option<Owned<Cluster>>, Fault> {
        if self.scope.is_gone() {
            self.recognise(self.aws.describe_cluster(&self.scope.cluster.name).await?)
        } else {
            self.cluster_for_certain().await
        }
    }

    /// Asks EKS for the cluster, and believes only a repeated "not found". This is for use before a
    /// delete, where one false answer could hide a namesake.
    pub async fn cluster_for_certain(&self) -> Result<Option<Owned<Cluster>>, Fault> {
        self.recognise(self.aws.cluster(&self.scope.cluster.name).await?)
    }

    /// Notes what EKS has said, and checks that it is the pinned cluster. A namesake shares every
    /// tag with that one, so it stops the run.
    fn recognise(&self, cluster: Option<Cluster>) -> Result<Option<Owned<Cluster>>, Fault> {
        self.is_deleting.set(cluster.as_ref().is_none_or(|it| it.state == ClusterState::Deleting));
        self.scope.facts.borrow_mut().has_gone = cluster.is_none();
        let Some(cluster) = cluster else { return Ok(None) };
        let Cluster { name, created, .. } = &cluster;
        let message =
            format!("a new cluster named {name} was created at {created}, during this run");
        let namesake = || guards::trip(message, "review `lastout plan` before running again");
        self.scope.own_cluster(cluster).map(Some).ok_or_else(namesake)
    }

    /// Stops the run if the cluster was gone at the start, and another of its name has come to life
    /// since.
    pub async fn check_for_life(&self) -> Result<(), Fault> {
        let Self { aws, scope, .. } = self;
        let tagged = aws.instances_of(&scope.cluster.name).await?;
        guards::no_other_control_plane(&tagged, scope)?;
        // The run may have deleted the evidence by now, so what was judged at the start stands.
        let judged =
            self.explained.iter().chain(scope.facts.borrow().alive.keys()).cloned().collect();
        let life = look_for_life(aws, scope, &tagged, judged).await?;
        let is_in_scope =
            |vpc: &String| scope.cluster.vpc.as_ref().is_none_or(|pinned| pinned == vpc);
        let new = life.unexplained.iter().find(|(vpc, _)| is_in_scope(vpc));
        new.map_or(Ok(()), |(vpc, sign)| Err(guards::alive(vpc, sign)))
    }

    /// Every owned instance that is not terminated, by one read of EC2 alone.
    pub async fn owned_instances(&self) -> Result<Vec<Owned<Instance>>, Fault> {
        let tagged = self.aws.instances_of(&self.scope.cluster.name).await?;
        Ok(tagged.iter().filter_map(|instance| self.scope.own_instance(instance).ok()).collect())
    }

    /// Whether the cluster is now deleting or gone, and its API with it. If so, the run goes by AWS
    /// alone from here on.
    pub async fn api_has_gone(&self) -> Result<bool, Fault> {
        let access = match self.cluster_now().await? {
            None => ClusterAccess::Gone,
            Some(cluster) if cluster.state == ClusterState::Deleting => ClusterAccess::Deleting,
            Some(_) => return Ok(false),
        };
        self.cluster_access.set(access);
        Ok(true)
    }
}

fn cluster_access(cluster: Option<&Cluster>, route: &Route) -> Result<ClusterAccess, TargetError> {
    let Some(cluster) = cluster else { return Ok(ClusterAccess::Gone) };
    match &cluster.state {
        ClusterState::Active if matches!(route, Route::AwsOnly) => Ok(ClusterAccess::Bypassed),
        ClusterState::Active => Ok(ClusterAccess::Active),
        ClusterState::Deleting => Ok(ClusterAccess::Deleting),
        ClusterState::Failed => Ok(ClusterAccess::Failed),
        ClusterState::Other(status) => Err(TargetError::unverified(
            format!("EKS reports cluster {} as {status}", cluster.name),
            "run again once it is ACTIVE or FAILED",
        )),
    }
}

impl ClusterAccess {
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
