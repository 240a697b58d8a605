//! `sweep-leftovers`: whatever the cluster's controllers made and did not remove. It needs no
//! Kubernetes.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use crate::aws::{Aws, Detail};
use crate::engine::{Failures, Fault, Findings, Pass, Step, Task};
use crate::inventory::{Family, Inventory, Verdict};
use crate::plan::{Kind, Stage};
use crate::steps::permissions::SWEEP;
use crate::steps::write::{self, Write};
use crate::steps::{Action, Context, Definition};
use crate::target::Standing;

pub const DEFINITION: Definition = Definition::new("sweep-leftovers", Stage::Sweep, |_, kind| {
    let health = (kind == Kind::Live).then_some("elasticloadbalancing:DescribeTargetHealth");
    Action::new(|context| SweepLeftovers { context })
        .needing_iam(SWEEP)
        .needing_iam(health.as_slice())
})
.live_if(|_| true);

struct SweepLeftovers {
    context: Rc<Context>,
}

impl Step for SweepLeftovers {
    type Work = Write;
    const PACE: Duration = Duration::from_secs(2);

    async fn observe(&mut self, _: &Pass) -> Result<Findings<Write>, Fault> {
        let Context { target, kind, .. } = &*self.context;
        if *kind == Kind::Live && target.standing() != Standing::Gone {
            let mut findings = Findings::default();
            findings.warn("the cluster still exists, so a live plan sweeps nothing");
            return Ok(findings);
        }
        let inventory = self.context.inventory(Family::ALL).await?;
        let serving = if *kind == Kind::Live {
            serving(&target.aws, &inventory).await?
        } else {
            HashSet::new()
        };
        let mut findings = write::near_misses(&inventory);
        for resource in &inventory.owned {
            let verdict = match resource.detail {
                Detail::ScalingGroup { .. } => Verdict::Kept(
                    "only `delete-node-groups` deletes Auto Scaling groups".to_owned(),
                ),
                _ if serving.contains(&resource.id) => Verdict::Waiting(
                    "it still has a healthy target. If that lasts, it serves something else under this name".to_owned(),
                ),
                _ => inventory.verdict(resource),
            };
            write::list_resource(&mut findings, resource, verdict);
        }
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Write>>) -> Failures {
        write::carry_out(tasks, &self.context.target).await
    }
}

/// The balancers that still have a healthy target, though the cluster's instances are gone.
///
/// Their tag holds whatever name their controller was given. That need not be any cluster's, so EKS
/// not knowing it does not show them to be dead.
async fn serving(aws: &Aws, inventory: &Inventory) -> Result<HashSet<String>, Fault> {
    let mut serving = HashSet::new();
    for group in inventory.all() {
        if let Detail::TargetGroup { balancers } = &group.detail
            && inventory.owned.iter().any(|it| balancers.contains(&it.id))
            && aws.has_healthy_target(&group.id).await?
        {
            serving.extend(balancers.iter().cloned());
        }
    }
    Ok(serving)
}
