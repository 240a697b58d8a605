//! `sweep-leftovers`: whatever the cluster's controllers made and did not remove. It needs no
//! Kubernetes.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::aws::{Aws, Detail};
use crate::engine::{Fault, Findings, Reason, Status};
use crate::inventory::{Family, Inventory, Verdict};
use crate::plan::{Kind, Stage};
use crate::target::Standing;

use crate::aws::{Interface, Resource};
use crate::run::{Look, Observed, Observer};
use crate::steps::action::{Action, Definition};
use crate::steps::permissions::SWEEP;
use crate::steps::resources;

pub const DEFINITION: Definition = Definition::new("sweep-leftovers", Stage::Sweep, |_, kind| {
    let health = (kind == Kind::Live).then_some("elasticloadbalancing:DescribeTargetHealth");
    Action::new(|_| SweepLeftovers).needing_iam(SWEEP).needing_iam(health.as_slice())
})
.live_if(|_| true);

struct SweepLeftovers;

impl Observer for SweepLeftovers {
    const PACE: Duration = Duration::from_secs(2);

    async fn observe(&mut self, look: &Look<'_>) -> Observed {
        let (target, kind) = (look.target, look.run.kind);
        if kind == Kind::Live && target.standing() != Standing::Gone {
            let mut findings = Findings::default();
            findings.warn("the cluster still exists, so a live plan sweeps nothing");
            return Ok(findings);
        }
        let inventory = look.inventory(Family::ALL).await?;
        let serving = if kind == Kind::Live {
            serving(&target.aws, &inventory).await?
        } else {
            BTreeSet::new()
        };
        let mut findings = resources::unowned(&inventory);
        // It would not delete a group, so a sign of life beside one is no reason to refuse the run.
        findings.amend(|item| {
            let is_group = item
                .subject
                .handle::<Resource>()
                .is_some_and(|it| Family::of(it) == Family::ScalingGroups);
            is_group.then(|| (item.status, Reason::new(item.reason.to_string())))
        });
        for resource in &inventory.owned {
            let verdict = match &resource.detail {
                // It is not kept: the steps before this one terminate its host.
                Detail::Interface(Interface { host: Some(host), .. })
                    if look.pass.preview
                        && kind == Kind::Teardown
                        && !host.is_going()
                        && target.scope.own_instance(host).is_ok() =>
                {
                    Verdict::held(Status::Queued, format!("delete, once {} is gone", host.id))
                }
                Detail::ScalingGroup { .. } => Verdict::held(
                    Status::Kept,
                    "only `delete-node-groups` deletes Auto Scaling groups",
                ),
                _ if serving.contains(&resource.id) => Verdict::held(
                    Status::Waiting,
                    "it still has a healthy target. If that lasts, it serves something else under this name",
                ),
                _ => inventory.verdict(resource),
            };
            resources::list(&mut findings, resource, verdict);
        }
        Ok(findings)
    }
}

/// The balancers that still have a healthy target, though the cluster's instances are gone.
///
/// Their tag holds whatever name their controller was given. That need not be any cluster's, so EKS
/// not knowing it does not show them to be dead.
async fn serving(aws: &Aws, inventory: &Inventory) -> Result<BTreeSet<String>, Fault> {
    let mut serving = BTreeSet::new();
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
