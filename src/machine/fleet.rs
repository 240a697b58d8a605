//! Takes snapshots of all machines: from watches, and one batched read of EC2.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{try_join, try_join_all, try_join4};
use jiff::Timestamp;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::census::Census;
use super::join::{Records, Snapshot, join};
use crate::engine::Fault;
use crate::k8s::karpenter::Claim;
use crate::k8s::storage::Attachment;
use crate::k8s::{Controllers, Kube, Mirror, Node, Pod, kind};
use crate::plan::Owner;
use crate::target::Target;

/// How long one read of EC2 serves every step that asks.
const CENSUS_LASTS: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Instances, Nodes and claims.
    Machines,
    /// Their pods and volumes too.
    Contents,
}

/// Shared by all steps of a run.
pub struct Fleet {
    state: Mutex<State>,
    controllers: OnceCell<Controllers>,
}

struct State {
    census: Census,
    counted_at: Option<Instant>,
    nodes: Mirror<Node>,
    claims: Vec<Mirror<Claim>>,
    pods: Mirror<Pod>,
    attachments: Mirror<Attachment>,
    /// The Node name that each machine had, to find pod records that outlive the Node. By owner,
    /// so that a group's member is no machine to a step that has not asked for those.
    node_names: HashMap<Owner, HashMap<String, String>>,
}

impl Fleet {
    pub fn new(target: &Target) -> Self {
        let installed = target.api().into_iter().flat_map(|api| &api.karpenter);
        let state = State {
            census: Census::default(),
            counted_at: None,
            nodes: Mirror::new(kind::NODE),
            claims: installed
                .filter_map(|it| Some(Mirror::new(it.claims.as_ref()?.kind())))
                .collect(),
            pods: Mirror::new(kind::POD),
            attachments: Mirror::new(kind::ATTACHMENT),
            node_names: HashMap::new(),
        };
        Self { state: Mutex::new(state), controllers: OnceCell::new() }
    }

    pub async fn controllers(&self, kube: &Kube) -> Result<&Controllers, Fault> {
        self.controllers.get_or_try_init(|| Controllers::read(kube)).await
    }

    pub async fn snapshot(
        &self,
        target: &Target,
        depth: Depth,
        owner: Owner,
    ) -> Result<Snapshot, Fault> {
        let mut state = self.state.lock().await;
        let (records, controllers) = match target.api() {
            None => (Records::default(), None),
            Some(api) if depth == Depth::Machines => (state.records(&api.kube, depth).await?, None),
            Some(api) => {
                let read = try_join(state.records(&api.kube, depth), self.controllers(&api.kube));
                read.await.map(|(records, controllers)| (records, Some(controllers)))?
            }
        };
        let records = Records { owner, ..records };
        state.count(target, &records.instance_ids()).await?;
        let State { census, node_names, .. } = &mut *state;
        let node_names = node_names.entry(owner).or_default();
        let snapshot = join(&records, census, node_names, controllers, &target.myself);
        let named = snapshot
            .machines
            .iter()
            .filter_map(|it| Some((it.id.clone(), it.node.as_ref()?.meta.name.clone())));
        node_names.extend(named);
        Ok(snapshot)
    }

    /// From the watch that the snapshots use too.
    pub async fn pods(&self, kube: &Kube) -> Result<Vec<Arc<Pod>>, Fault> {
        self.state.lock().await.pods.read(kube).await
    }

    /// Makes the next snapshot ask both APIs afresh: a watch can lag, and say nothing of it.
    pub async fn distrust(&self) {
        let mut state = self.state.lock().await;
        state.counted_at = None;
        state.nodes.distrust();
        state.claims.iter_mut().for_each(Mirror::distrust);
        state.pods.distrust();
        state.attachments.distrust();
    }

    /// Between two passes of `watch`: forgets what is over, and stops following pods.
    pub fn tidy(&mut self) {
        let State { census, pods, attachments, node_names, .. } = self.state.get_mut();
        census.forget_the_finished();
        for names in node_names.values_mut() {
            names.retain(|id, _| census.presence(id).is_some());
        }
        pods.distrust();
        attachments.distrust();
        self.controllers = OnceCell::new();
    }

    /// Makes the next snapshot ask EC2 afresh.
    pub async fn recount(&self) {
        self.state.lock().await.counted_at = None;
    }
}

impl State {
    async fn records(&mut self, kube: &Kube, depth: Depth) -> Result<Records, Fault> {
        let deep = depth == Depth::Contents;
        let claims = try_join_all(self.claims.iter_mut().map(async |mirror| {
            let kind = Rc::new(mirror.kind().clone());
            let claims = mirror.read(kube).await?.into_iter();
            Ok(claims.map(|claim| (Rc::clone(&kind), claim)).collect::<Vec<_>>())
        }));
        let pods = async { if deep { self.pods.read(kube).await } else { Ok(Vec::new()) } };
        let attachments =
            async { if deep { self.attachments.read(kube).await } else { Ok(Vec::new()) } };
        let (nodes, claims, pods, attachments) =
            try_join4(self.nodes.read(kube), claims, pods, attachments).await?;
        Ok(Records { nodes, claims: claims.concat(), pods, attachments, ..Records::default() })
    }

    async fn count(&mut self, target: &Target, wanted: &HashSet<&str>) -> Result<(), Fault> {
        let is_fresh = self.counted_at.is_some_and(|at| at.elapsed() < CENSUS_LASTS);
        if is_fresh && wanted.iter().all(|id| self.census.presence(id).is_some()) {
            return Ok(());
        }
        let Target { aws, scope, .. } = target;
        let mut found = aws.instances_with_tag_key(&[&scope.cluster_tag()]).await?;
        if self.census.reads == 0 {
            // Never owned by this tag alone, but worth a line in the report.
            found.extend(aws.instances_tagged("eks:eks-cluster-name", scope.name.as_str()).await?);
        }
        // By id, without tag filters: a missing tag must not read as a missing instance.
        let asked = self.census.to_look_up(wanted, &found);
        found.extend(aws.instances_by_id(&asked).await?);
        self.census.record(&found, &asked, scope, Timestamp::now());
        self.counted_at = Some(Instant::now());
        Ok(())
    }
}
