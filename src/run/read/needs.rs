//! The reads from which the graph of needs is worked out.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use super::context::PassContext;
use super::owners::Parents;
use crate::aws::{Capability, Instance};
use crate::cause::Cause;
use crate::cluster::Api;
use crate::engine::Fault;
use crate::k8s::extension::Backends;
use crate::k8s::finalized::{Census, Finalized};
use crate::k8s::workloads::Workload;
use crate::k8s::{
    Controller, Grants, Meta, Node, PodState, karpenter, kind, pod_state, provider_id,
};
use crate::labels::Labels;
use crate::leftovers::volume;
use crate::needs::{self, Ancestry, Health, Inputs, Needs, Nodes, Standing, Terms};
use crate::plan::PlanKind;

/// How long the roles, and the list of kinds that have finalizers, are used.
const SURVEYS_LAST: Duration = Duration::from_secs(30);
const NODES_LAST: Duration = Duration::from_secs(1);
/// How long a drain goes by one graph while resources are on their way out.
const A_PASSING_GRAPH_LASTS: Duration = Duration::from_secs(2);

impl PassContext<'_> {
    /// What is still needed, as the cluster is now.
    pub async fn needs(&self) -> Result<Rc<Needs>, Fault> {
        let read = async |api: &Api| {
            let needs = Rc::new(self.read_needs(api).await?);
            self.run.outside.note_present(&needs, self.run.kind);
            self.run.surveys.needs.replace(Some((Rc::clone(&needs), Instant::now())));
            Ok(needs)
        };
        self.once(&self.reads.needs, read).await.cloned()
    }

    /// The same for a drain, which makes several passes a second: it is read again only while it is
    /// about to change.
    pub async fn recent_needs(&self) -> Result<Rc<Needs>, Fault> {
        let last = self.run.surveys.needs.borrow().clone();
        match last {
            Some((needs, at))
                if !needs.are_about_to_change() || at.elapsed() < A_PASSING_GRAPH_LASTS =>
            {
                Ok(needs)
            }
            _ => self.needs().await,
        }
    }

    /// The cluster's Nodes, and which of them the plan takes.
    pub async fn nodes(&self) -> Result<Nodes, Fault> {
        let all =
            self.run.surveys.nodes.get(NODES_LAST, self.target.kube()?.list(&kind::NODE)).await?;
        let has_lost_groups = self.run.has_lost_groups.get();
        let mut survivors = Rc::default();
        if has_lost_groups {
            survivors = self.run.surveys.survivors.get(NODES_LAST, self.survivors(&all)).await?;
        }
        Ok(Nodes { all, loss: self.run.plan.loss, has_lost_groups, survivors })
    }

    /// The names of those Nodes that no group or Fargate profile has taken along. Only EC2 tells
    /// them from the others, which look healthy for a while yet. Its silence shows no loss.
    async fn survivors(&self, nodes: &[Node]) -> Result<BTreeSet<String>, Fault> {
        let instance =
            |node: &Node| provider_id::instance_id(&node.spec.provider_id).map(str::to_owned);
        let ids: Vec<_> = nodes.iter().filter_map(instance).collect();
        let mut lost = self.target.aws.instances_by_id(&ids).await?;
        lost.retain(Instance::is_deleting);
        let survives = |node: &&Node| match instance(node) {
            _ if karpenter::pool_of(&node.meta.labels).is_some() => false,
            Some(id) => lost.iter().all(|it| it.id != id),
            None => node.compute_type() != Some("fargate"),
        };
        Ok(nodes.iter().filter(survives).map(|it| it.meta.name.clone()).collect())
    }

    /// How the program stands whose pods have these labels, given what becomes of `nodes`.
    pub async fn standing(
        &self,
        namespace: &str,
        selector: &Labels,
        nodes: &Nodes,
    ) -> Result<Standing, Fault> {
        let pods = pod_state::selected(self.target.kube()?, namespace, selector);
        let (workloads, pods) = futures::try_join!(self.workloads(), pods)?;
        let behind: Vec<_> =
            workloads.whole()?.iter().filter(|it| it.is_behind(namespace, selector)).collect();
        Ok(Standing::of(&behind, &Vec::from_iter(&pods), nodes, self.target.clock.now().kubernetes))
    }

    /// The labels of each namespace, by its name. A webhook's selector goes by them.
    pub async fn namespace_labels(&self) -> Result<BTreeMap<String, Labels>, Fault> {
        let all = self.target.kube()?.list_metadata(&kind::NAMESPACE).await?;
        Ok(all.into_iter().map(|it| (it.name, it.labels)).collect())
    }

    /// How the best of a controller's installations is. `None` if the role may not see that.
    pub async fn health_of(&self, controller: Controller) -> Result<Option<Health>, Fault> {
        let read = async {
            let (workloads, nodes) = futures::try_join!(self.workloads(), self.nodes())?;
            let is_its = |it: &&Workload| it.is_lasting() && it.controller == Some(controller);
            let standings = workloads.whole()?.iter().filter(is_its).map(|it| {
                self.standing(it.meta.namespace.as_deref().unwrap_or_default(), &it.labels, &nodes)
            });
            Ok::<_, Fault>(try_join_all(standings).await?.into_iter().map(|it| it.health).min())
        };
        match read.await {
            Err(fault) if fault.cause == Cause::Denied => Ok(None),
            best => Ok(Some(best?.unwrap_or(Health::ABSENT))),
        }
    }

    async fn read_needs(&self, api: &Api) -> Result<Needs, Fault> {
        let backends = self.run.backends(&api.kube);
        if !self.run.kind.deletes_objects() {
            return Ok(Needs::of_backends(backends.await?));
        }
        let census = self.run.surveys.census.get(SURVEYS_LAST, Census::take(&api.kube));
        let (backends, census) = futures::try_join!(backends, census)?;
        self.unread.update(&census.unread);
        match Box::pin(self.with_operators(api, backends, &census)).await {
            Err(fault) if fault.cause == Cause::Denied => {
                Ok(Needs::without_operators(backends, fault))
            }
            needs => needs,
        }
    }

    async fn with_operators(
        &self,
        api: &Api,
        backends: &Backends,
        census: &Census,
    ) -> Result<Needs, Fault> {
        let (kube, run) = (&api.kube, self.run);
        let resources: Vec<_> = census.list(kube).await?.into_iter().map(Rc::new).collect();
        if resources.is_empty() && census.unlisted.is_empty() {
            return Ok(Needs::of_backends(backends));
        }
        let (grants, workloads, nodes, reconcilers, namespaces, pools, claims) = futures::try_join!(
            run.surveys.grants.get(SURVEYS_LAST, Grants::read(kube)),
            self.workloads(),
            self.nodes(),
            self.reconcilers(),
            async { kube.list_metadata(&kind::NAMESPACE).await },
            karpenter::pools(kube, &api.karpenter),
            self.claims_to_spare(),
        )?;
        let workloads = workloads.whole()?;
        let pools: Vec<_> = pools.into_iter().map(|it| it.pool.meta).collect();

        let parents = Parents::new(reconcilers, namespaces);
        let objects = (resources.iter().map(|it| it.meta()))
            .chain(workloads.iter().map(|it| &it.meta))
            .chain([&parents.namespaces, &claims, &pools].into_iter().flatten());
        let (ancestry, pods, capabilities) = futures::try_join!(
            self.ancestry(objects, &parents),
            operators_pods(api, &grants, &resources),
            self.capabilities(&resources),
        )?;

        let inputs = Inputs {
            resources: &resources,
            unlisted: &census.unlisted,
            grants: &grants,
            workloads,
            pods: &pods,
            nodes: &nodes,
            namespaces: &parents.namespaces,
            reconcilers,
            claims: &claims,
            pools: &pools,
            capabilities: capabilities.as_deref().map(Vec::as_slice),
            ancestry: &ancestry,
            now: self.target.clock.now().kubernetes,
        };
        let terms = Terms {
            is_partial: run.kind == PlanKind::Partial,
            deletes_cluster: self.target.scope.options.deletes_cluster,
            hands_over: self.target.scope.options.hands_over,
            is_under_way: !self.pass.preview,
            settlings: &run.plan.settlings,
            removes: &|kind, object| run.plan.removes(kind, object),
            is_kept: &|uid| run.kept.has(uid),
            // The drain must have time left to end in.
            patience: run.plan.policy.timeout / 2,
        };
        Ok(Needs::new(backends, &inputs, &terms))
    }

    /// The claims whose data would go with them, and that the plan does not ask to delete.
    async fn claims_to_spare(&self) -> Result<Vec<Meta>, Fault> {
        if self.run.plan.has(volume::KIND.removed_by) {
            return Ok(Vec::new());
        }
        let disposable = self.volumes().await?.iter().filter(|(volume, _)| volume.is_disposable());
        Ok(disposable.filter_map(|(_, claim)| claim.clone()).collect())
    }

    async fn ancestry(
        &self,
        objects: impl Iterator<Item = &Meta>,
        parents: &Parents<'_>,
    ) -> Result<BTreeMap<String, Ancestry>, Fault> {
        let traced = objects.map(async |object| {
            Ok::<_, Fault>((object.uid.clone(), self.lineage_among(object, parents).await?.above))
        });
        Ok(try_join_all(traced).await?.into_iter().collect())
    }

    /// The operators that EKS runs, if any could be among these resources'. `None` if that is unknown.
    async fn capabilities(
        &self,
        resources: &[Rc<Finalized>],
    ) -> Result<Option<Rc<Vec<Capability>>>, Fault> {
        if !resources.iter().any(|it| Capability::may_operate(&it.kind.group)) {
            return Ok(Some(Rc::default()));
        }
        let read = async {
            match self.target.cluster_now().await? {
                Some(cluster) => self.target.aws.capabilities(&cluster).await,
                None => Ok(Vec::new()),
            }
        };
        self.unread
            .attempt("capabilities", self.run.surveys.capabilities.get(SURVEYS_LAST, read))
            .await
    }
}

/// The pods that run as any account which may be the operator of one of these resources.
async fn operators_pods(
    api: &Api,
    grants: &Grants,
    resources: &[Rc<Finalized>],
) -> Result<Vec<PodState>, Fault> {
    let accounts: BTreeSet<_> = resources
        .iter()
        .map(|it| needs::accounts(grants, it))
        .flat_map(|it| [it.all, it.next])
        .flatten()
        .collect();
    let lists =
        try_join_all(accounts.iter().map(|it| pod_state::of_account(&api.kube, it))).await?;
    let by_uid: BTreeMap<_, _> =
        lists.into_iter().flatten().map(|it| (it.meta.uid.clone(), it)).collect();
    Ok(by_uid.into_values().collect())
}
