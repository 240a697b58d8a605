//! `sweep-leftovers`: whatever the cluster's controllers made and did not remove. It needs no
//! Kubernetes.

use std::collections::BTreeSet;
use std::time::Duration;

use super::shared::action::{Action, Definition};
use super::shared::{resources, stage};
use crate::aws::Aws;
use crate::cluster::Standing;
use crate::engine::{Fault, Findings, Reason, Status};
use crate::leftovers::interface::Interface;
use crate::leftovers::target_group::{self, TargetGroup};
use crate::leftovers::{self, Inventory, Resource, Verdict};
use crate::plan::Kind;
use crate::run::{Look, Observed, Observer};

pub const DEFINITION: Definition = Definition::new("sweep-leftovers", stage::SWEEP, |_, kind| {
    let health = (kind == Kind::Live).then_some(target_group::DESCRIBE_HEALTH.action);
    let mut action = Action::new(|_| SweepLeftovers).needing_iam(health.as_slice());
    action.needs.add_leftovers(&leftovers::families(), |kind| kind.is_swept);
    action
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
        let inventory = look.inventory(&leftovers::families()).await?;
        let serving = if kind == Kind::Live {
            serving(&target.aws, &inventory).await?
        } else {
            BTreeSet::new()
        };
        let mut findings = resources::unowned(&inventory);
        // A sign of life beside what it would not delete is no reason to refuse the run.
        findings.amend(|item| {
            let is_spared = item.subject.handle::<Resource>().is_some_and(|it| !it.kind().is_swept);
            is_spared.then(|| (item.status, Reason::new(item.reason.to_string())))
        });
        for resource in &inventory.owned {
            let verdict = match resource.detail() {
                // It is not kept: the steps before this one terminate its host.
                Some(Interface { host: Some(host), .. })
                    if look.pass.preview
                        && kind == Kind::Teardown
                        && !host.is_going()
                        && target.scope.own_instance(host).is_ok() =>
                {
                    Verdict::stays(Status::Queued, format!("delete, once {} is gone", host.id))
                }
                _ if !resource.kind().is_swept => {
                    let leftovers::Kind { removed_by, family, .. } = resource.kind();
                    Verdict::stays(
                        Status::Kept,
                        format!("only `{removed_by}` deletes {}", family.0),
                    )
                }
                _ if serving.contains(&resource.id) => Verdict::stays(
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
        if let Some(TargetGroup { balancers }) = group.detail()
            && inventory.owned.iter().any(|it| balancers.contains(&it.id))
            && target_group::has_healthy_target(aws, &group.id).await?
        {
            serving.extend(balancers.iter().cloned());
        }
    }
    Ok(serving)
}
