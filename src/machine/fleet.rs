//! Takes snapshots of all machines: from watches, and batched reads of EC2.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::{try_join_all, try_join3, try_join4};
use tokio::sync::Mutex;

use super::join::{Records, Snapshot, join};
use crate::engine::Fault;
use crate::k8s::karpenter::Claim;
use crate::k8s::storage::Attachment;
use crate::k8s::{Kube, Mirror, Node, kind};
use crate::plan::Owner;
use crate::run::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Instances, Nodes and claims.
    Machines,
    /// Their pods and volumes too.
    Contents,
}

/// Shared by all steps of a run.
pub struct Fleet(Mutex<State>);

struct State {
    mirrors: Mirrors,
    /// The Node name that each machine had, to find pod records that outlive the Node. By owner,
    /// so that a group's member is no machine to a step that has not asked for those.
    node_names: BTreeMap<Owner, BTreeMap<String, String>>,
}

struct Mirrors {
    nodes: Mirror<Node>,
    claims: Vec<Mirror<Claim>>,
    attachments: Mirror<Attachment>,
}

impl Fleet {
    pub fn new(Run { target, changes, .. }: &Run) -> Self {
        let installed = target.api().into_iter().flat_map(|api| &api.karpenter);
        let claims = installed.filter_map(|it| it.claims.as_ref());
        let mirrors = Mirrors {
            nodes: Mirror::new(kind::NODE, changes),
            claims: claims.map(|crd| Mirror::new(crd.kind(), changes)).collect(),
            attachments: Mirror::new(kind::ATTACHMENT, changes),
        };
        Self(Mutex::new(State { mirrors, node_names: BTreeMap::new() }))
    }

    pub async fn snapshot(&self, run: &Run, depth: Depth, owner: Owner) -> Result<Snapshot, Fault> {
        let State { mirrors, node_names } = &mut *self.0.lock().await;
        let (target, instances) = (&run.target, &mut *run.instances.lock().await);
        let (taken_at, kube) = (target.clock.now(), target.api().map(|api| &api.kube));
        let controllers = async {
            let Some(kube) = kube.filter(|_| depth == Depth::Contents) else { return Ok(None) };
            run.controllers(kube).await.map(Some)
        };
        let (records, controllers, scanned) =
            try_join3(mirrors.read(run, kube, depth), controllers, instances.scan(target)).await?;
        let records = Records { owner, taken_at, ..records };
        instances.complete(target, scanned, &records.instance_ids()).await?;

        let node_names = node_names.entry(owner).or_default();
        let snapshot = join(&records, &instances.census, node_names, controllers, &target.myself);
        let named = snapshot.machines.iter();
        node_names.extend(
            named.filter_map(|it| Some((it.id.clone(), it.node.as_ref()?.meta.name.clone()))),
        );
        Ok(snapshot)
    }

    /// Makes the next snapshot as current as fresh lists would be.
    pub async fn doubt_watches(&self, run: &Run) {
        let Mirrors { nodes, claims, attachments } = &mut self.0.lock().await.mirrors;
        nodes.doubt();
        claims.iter_mut().for_each(Mirror::doubt);
        attachments.doubt();
        run.doubt_pods().await;
    }

    /// Between two passes of `watch`, after [`Run::tidy`].
    pub fn tidy(&mut self, run: &mut Run) {
        let (State { mirrors, node_names }, census) =
            (self.0.get_mut(), &run.instances.get_mut().census);
        for names in node_names.values_mut() {
            names.retain(|id, _| census.presence(id).is_some());
        }
        mirrors.attachments.stop();
    }
}

impl Mirrors {
    async fn read(
        &mut self,
        run: &Run,
        kube: Option<&Kube>,
        depth: Depth,
    ) -> Result<Records, Fault> {
        let Some(kube) = kube else { return Ok(Records::default()) };
        let deep = depth == Depth::Contents;
        let claims = try_join_all(self.claims.iter_mut().map(async |mirror| {
            let kind = Rc::new(mirror.kind().clone());
            let claims = mirror.read(kube).await?.into_iter();
            Ok(claims.map(|claim| (Rc::clone(&kind), claim)).collect::<Vec<_>>())
        }));
        let pods = async { if deep { run.pods(kube).await } else { Ok(Vec::new()) } };
        let attachments =
            async { if deep { self.attachments.read(kube).await } else { Ok(Vec::new()) } };
        let (nodes, claims, pods, attachments) =
            try_join4(self.nodes.read(kube), claims, pods, attachments).await?;
        Ok(Records { nodes, claims: claims.concat(), pods, attachments, ..Records::default() })
    }
}
