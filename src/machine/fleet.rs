//! Takes snapshots of all machines: from watches, and batched reads of EC2.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::{try_join_all, try_join3, try_join4};
use jiff::Timestamp;
use tokio::sync::{Mutex, OnceCell, watch};

use super::join::{Records, Snapshot, join};
use super::roll_call::RollCall;
use crate::engine::Fault;
use crate::k8s::karpenter::Claim;
use crate::k8s::storage::Attachment;
use crate::k8s::{Controllers, Kube, Mirror, Node, Pod, kind};
use crate::plan::Owner;
use crate::target::Target;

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
    /// Apart, so that a step that wants only these need not wait for EC2.
    pods: Mutex<Mirror<Pod>>,
    controllers: OnceCell<Controllers>,
    changes: watch::Sender<()>,
}

struct State {
    roll_call: RollCall,
    mirrors: Mirrors,
    /// The Node name that each machine had, to find pod records that outlive the Node. By owner,
    /// so that a group's member is no machine to a step that has not asked for those.
    node_names: HashMap<Owner, HashMap<String, String>>,
}

struct Mirrors {
    nodes: Mirror<Node>,
    claims: Vec<Mirror<Claim>>,
    attachments: Mirror<Attachment>,
}

impl Fleet {
    pub fn new(target: &Target) -> Self {
        let changes = watch::Sender::new(());
        let installed = target.api().into_iter().flat_map(|api| &api.karpenter);
        let claims = installed.filter_map(|it| it.claims.as_ref());
        let mirrors = Mirrors {
            nodes: Mirror::new(kind::NODE, &changes),
            claims: claims.map(|crd| Mirror::new(crd.kind(), &changes)).collect(),
            attachments: Mirror::new(kind::ATTACHMENT, &changes),
        };
        Self {
            state: Mutex::new(State {
                roll_call: RollCall::default(),
                mirrors,
                node_names: HashMap::new(),
            }),
            pods: Mutex::new(Mirror::new(kind::POD, &changes)),
            controllers: OnceCell::new(),
            changes,
        }
    }

    pub async fn controllers(&self, kube: &Kube) -> Result<&Controllers, Fault> {
        self.controllers.get_or_try_init(|| Controllers::read(kube)).await
    }

    /// From the watch that the snapshots use too.
    pub async fn pods(&self, kube: &Kube) -> Result<Vec<Arc<Pod>>, Fault> {
        self.pods.lock().await.read(kube).await
    }

    /// Tells of each change that a watch brings.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub async fn snapshot(
        &self,
        target: &Target,
        depth: Depth,
        owner: Owner,
    ) -> Result<Snapshot, Fault> {
        let State { roll_call, mirrors, node_names } = &mut *self.state.lock().await;
        let (taken_at, kube) = (Timestamp::now(), target.api().map(|api| &api.kube));
        let controllers = async {
            let Some(kube) = kube.filter(|_| depth == Depth::Contents) else { return Ok(None) };
            self.controllers(kube).await.map(Some)
        };
        let scan = roll_call.scan(target);
        let (records, controllers, scanned) =
            try_join3(self.records(mirrors, kube, depth), controllers, scan).await?;
        let records = Records { owner, taken_at, ..records };
        roll_call.complete(target, scanned, &records.instance_ids()).await?;

        let node_names = node_names.entry(owner).or_default();
        let snapshot = join(&records, &roll_call.census, node_names, controllers, &target.myself);
        let named = snapshot.machines.iter();
        node_names.extend(
            named.filter_map(|it| Some((it.id.clone(), it.node.as_ref()?.meta.name.clone()))),
        );
        Ok(snapshot)
    }

    async fn records(
        &self,
        mirrors: &mut Mirrors,
        kube: Option<&Kube>,
        depth: Depth,
    ) -> Result<Records, Fault> {
        let Some(kube) = kube else { return Ok(Records::default()) };
        let deep = depth == Depth::Contents;
        let claims = try_join_all(mirrors.claims.iter_mut().map(async |mirror| {
            let kind = Rc::new(mirror.kind().clone());
            let claims = mirror.read(kube).await?.into_iter();
            Ok(claims.map(|claim| (Rc::clone(&kind), claim)).collect::<Vec<_>>())
        }));
        let pods = async { if deep { self.pods(kube).await } else { Ok(Vec::new()) } };
        let attachments =
            async { if deep { mirrors.attachments.read(kube).await } else { Ok(Vec::new()) } };
        let (nodes, claims, pods, attachments) =
            try_join4(mirrors.nodes.read(kube), claims, pods, attachments).await?;
        Ok(Records { nodes, claims: claims.concat(), pods, attachments, ..Records::default() })
    }

    /// Makes the next snapshot as current as fresh lists would be.
    pub async fn doubt_watches(&self) {
        let Mirrors { nodes, claims, attachments } = &mut self.state.lock().await.mirrors;
        nodes.doubt();
        claims.iter_mut().for_each(Mirror::doubt);
        attachments.doubt();
        self.pods.lock().await.doubt();
    }

    /// Makes the next snapshot scan EC2.
    pub async fn doubt_census(&self) {
        self.state.lock().await.roll_call.scan_next_time();
    }

    /// For a step that waits for nothing but more scans.
    pub async fn scan_soon(&self) {
        self.state.lock().await.roll_call.scan_soon();
    }

    /// For instances whose termination EC2 has accepted.
    pub async fn note_shutdowns(&self, target: &Target, ids: &[&String]) {
        let census = &mut self.state.lock().await.roll_call.census;
        for id in ids {
            census.note_shutdown(id, &target.scope);
        }
    }

    /// Between two passes of `watch`: forgets what is over, and stops following pods.
    pub fn tidy(&mut self) {
        let State { roll_call, mirrors, node_names } = self.state.get_mut();
        roll_call.census.forget_the_finished();
        roll_call.scan_next_time();
        for names in node_names.values_mut() {
            names.retain(|id, _| roll_call.census.presence(id).is_some());
        }
        self.pods.get_mut().stop();
        mirrors.attachments.stop();
        self.controllers = OnceCell::new();
    }
}
