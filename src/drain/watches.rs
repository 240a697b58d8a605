//! Reads the machines' parts: from watches, and from batched calls to EC2. It never writes.

use std::rc::Rc;

use futures::future::{try_join_all, try_join3, try_join4};

use super::join::instance_ids;
use super::select::Owner;
use super::snapshot::{Parts, Records};
use crate::engine::Fault;
use crate::k8s::karpenter::Claim;
use crate::k8s::storage::Attachment;
use crate::k8s::{Kube, Mirror, Node, kind};
use crate::run::{InstancePoller, Run};

pub struct Watches {
    nodes: Mirror<Node>,
    claims: Vec<Mirror<Claim>>,
    attachments: Mirror<Attachment>,
}

impl Watches {
    pub fn new(Run { target, changes, .. }: &Run) -> Self {
        let installed = target.api().into_iter().flat_map(|api| &api.karpenter);
        Self {
            nodes: Mirror::new(kind::NODE, changes),
            claims: installed
                .filter_map(|it| Some(Mirror::new(it.claims.as_ref()?.kind(), changes)))
                .collect(),
            attachments: Mirror::new(kind::ATTACHMENT, changes),
        }
    }

    pub async fn read<'a>(
        &mut self,
        run: &'a Run,
        instances: &'a mut InstancePoller,
        owner: Owner,
        with_contents: bool,
    ) -> Result<Parts<'a>, Fault> {
        let (target, taken_at) = (&run.target, run.target.clock.now());
        let kube = target.api().map(|api| &api.kube);
        let controllers = async {
            let Some(kube) = kube.filter(|_| with_contents) else { return Ok(None) };
            run.controllers(kube).await.map(Some)
        };
        let (records, controllers, scanned) =
            try_join3(self.records(run, kube, with_contents), controllers, instances.scan(target))
                .await?;
        instances.complete(target, scanned, &instance_ids(&records, owner)).await?;
        Ok(Parts {
            taken_at,
            instances: &instances.states,
            records,
            controllers,
            myself: &target.myself,
        })
    }

    /// Makes the next read as current as fresh lists would be.
    pub async fn doubt(&mut self, run: &Run, with_contents: bool) {
        self.nodes.doubt();
        self.claims.iter_mut().for_each(Mirror::doubt);
        if with_contents {
            self.attachments.doubt();
            run.pods.doubt().await;
        }
    }

    /// Between two passes of `watch`.
    pub fn tidy(&mut self) {
        self.attachments.stop();
    }

    async fn records(
        &mut self,
        run: &Run,
        kube: Option<&Kube>,
        with_contents: bool,
    ) -> Result<Records, Fault> {
        let Some(kube) = kube else { return Ok(Records::default()) };
        let claims = try_join_all(self.claims.iter_mut().map(async |mirror| {
            let kind = Rc::new(mirror.kind().clone());
            Ok(mirror
                .read(kube)
                .await?
                .into_iter()
                .map(|it| (Rc::clone(&kind), it))
                .collect::<Vec<_>>())
        }));
        let pods = async { if with_contents { run.pods.read(kube).await } else { Ok(None) } };
        let attachments = async {
            if with_contents { self.attachments.read(kube).await } else { Ok(Vec::new()) }
        };
        let (nodes, claims, pods, attachments) =
            try_join4(self.nodes.read(kube), claims, pods, attachments).await?;
        Ok(Records { nodes, claims: claims.concat(), pods, attachments })
    }
}
