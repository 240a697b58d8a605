//! `delete-cluster`: the point of no return, so it checks once more that no instance is alive.

use std::time::Duration;

use async_trait::async_trait;

use super::shared::action::{Action, Definition};
use super::shared::permissions::CHILDREN;
use super::shared::stage;
use crate::aws::{ClusterState, deleting};
use crate::engine::Findings;
use crate::item::Subject;
use crate::run::{LAUNCHED_LATE, Observed, PassContext, Step, Write};

pub const DEFINITION: Definition = Definition::new(stage::DELETE_CLUSTER, stage::FINAL, |_, _| {
    Action::new(|_| DeleteCluster)
        .needing_iam(&[CHILDREN, "eks:ListCapabilities eks:DeleteCapability eks:DeleteCluster"])
});

struct DeleteCluster;

#[async_trait(?Send)]
impl Step for DeleteCluster {
    fn pace(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let (target, mut findings) = (ctx.target, Findings::default());
        let subject = Subject::new("cluster", format!("cluster/{}", target.scope.cluster.name));
        let cluster = target.cluster_now().await?;
        if cluster.as_ref().is_some_and(|cluster| cluster.state == ClusterState::Deleting) {
            findings.waiting(subject, deleting::IN_EKS);
            return Ok(findings);
        }
        // Also once the cluster has gone: a launch may have been under way.
        for instance in if ctx.pass.preview { Vec::new() } else { target.owned_instances().await? }
        {
            if instance.is_deleting() {
                findings.waiting(instance.subject(), deleting::INSTANCE);
            } else {
                findings.blocked(instance.subject(), LAUNCHED_LATE);
            }
        }
        let Some(cluster) = cluster else { return Ok(findings) };
        for child in target.aws.children(&cluster).await? {
            if child.is_deleting {
                findings.waiting(child.subject(), deleting::IN_EKS);
            } else {
                findings.blocked(
                    child.subject(),
                    "EKS keeps a cluster that has it; put a `delete-node-groups` step first",
                );
            }
        }
        let [mut capabilities, mut last] = std::array::from_fn(|_| Findings::default());
        for it in ctx
            .unread
            .attempt("capabilities", target.aws.capabilities(&cluster))
            .await?
            .into_iter()
            .flatten()
        {
            if it.is_deleting {
                capabilities.waiting(it.subject(), deleting::IN_EKS);
            } else {
                capabilities.ready(
                    it.subject(),
                    "delete; what it manages stays",
                    Write::DeleteCapability(cluster.clone(), it.name),
                );
            }
        }
        findings.then(capabilities, "delete, once the cluster can go");
        last.ready(subject, "delete", Write::DeleteCluster(cluster));
        findings.then(last, "delete, once it is empty");
        Ok(findings)
    }
}
