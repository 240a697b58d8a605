//! `delete-load-balancers`: deletes each balancer source (a Service, Ingress, Gateway or
//! TargetGroupBinding), and gives its controller a chance to clean up in AWS. If that makes no
//! progress, the step does the controller's work for it.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tokio::time::Instant;

use super::shared::action::{Action, Definition};
use super::shared::permissions::BALANCER_SOURCES;
use super::shared::removal::{CONTROLLERS_CHANCE, IfLingering, Removal, finalizers};
use super::shared::{resources, stage};
use crate::engine::Findings;
use crate::item::{Reason, Status};
use crate::k8s::balancers::{BalancerSource, is_balancer_finalizer};
use crate::leftovers::{Inventory, Readiness, Resource, SWEEP, balancing, sources};
use crate::plan::key;
use crate::run::{Observed, PassContext, Step, Write};

pub const DEFINITION: Definition =
    Definition::new("delete-load-balancers", stage::OPEN, |keys, _| {
        let takeover_after = keys.get("takeover_after").unwrap_or(CONTROLLERS_CHANCE);
        Action::new(move |_| DeleteLoadBalancers { takeover_after, ..Default::default() })
            .removing(&[balancing::FAMILY])
            .needing_rbac(&[(BALANCER_SOURCES, "list patch delete")])
    })
    .with_keys(|| {
        let about =
            "How long a controller may make no progress before lastout does its work. Default 30s.";
        json!({"properties": {"takeover_after": key::duration(about)}})
    });

#[derive(Default)]
struct DeleteLoadBalancers {
    takeover_after: Duration,
    removal: Removal,
    /// The ids of what was left at the last pass, and when something last went.
    progress: Option<(BTreeSet<String>, Instant)>,
    /// Whether the controller has had its chance, so that lastout now deletes in AWS itself.
    has_taken_over: bool,
}

#[async_trait(?Send)]
impl Step for DeleteLoadBalancers {
    fn pace(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let objects = ctx.sources().await?;
        let sources = objects.items.as_slice();
        let inventory = ctx.inventory(&[balancing::FAMILY]).await?;
        if !ctx.pass.preview {
            self.note_progress(sources, &inventory);
        }

        let mut findings = resources::unowned(&inventory);
        findings.include(objects.unlisted());
        for source in sources {
            self.list_source(&mut findings, source, &inventory);
        }
        let is_hidden =
            |it: &Resource| objects.denied.iter().any(|(kind, _)| sources::is_made_for(it, kind));
        // The controller deletes its shared security group with its last object, and never
        // finishes that object if it finds the group gone.
        let is_controller_busy = sources.iter().any(BalancerSource::has_a_controllers_finalizer);
        let mut serving = Vec::new();
        // What EKS has made is the sweep's, whose preview lists it.
        for resource in inventory.owned.iter().filter(|it| !it.detail.awaits_cluster(it)) {
            let its_sources = || sources.iter().filter(|source| source.stands_for(resource));
            let live_source = its_sources().find(|source| !source.meta.is_deleting());
            let has_source = its_sources().next().is_some();
            let is_the_controllers =
                has_source || (is_controller_busy && balancing::is_backend_group(resource));
            let readiness = match (inventory.readiness(resource), live_source) {
                // It may serve the cluster's own pods, and those stop before the sweep.
                (Readiness::Stays(_, Reason::Serving(_)), _) if ctx.run.plan.has(SWEEP) => {
                    serving.push(&resource.id);
                    continue;
                }
                (Readiness::Free { .. }, _) if !has_source && is_hidden(resource) => {
                    let reason = "its object may be among those that cannot be listed";
                    Readiness::stays(Status::Unread, reason)
                }
                (Readiness::Free { .. }, Some(BalancerSource { kind, meta, .. })) => {
                    Readiness::stays(Status::Queued, format!("goes with {}", kind.of(meta)))
                }
                (Readiness::Free { .. }, None) if is_the_controllers && !self.has_taken_over => {
                    Readiness::stays(Status::Waiting, "waiting for its controller to delete it")
                }
                (readiness, _) => readiness,
            };
            resources::list(&mut findings, resource, readiness);
        }
        let parts: Vec<_> = serving.into_iter().flat_map(|id| inventory.parts_of(id)).collect();
        findings.retain(|item| !parts.contains(&item.subject.id));
        self.removal.await_recreation(ctx, &mut findings);
        Ok(findings)
    }
}

impl DeleteLoadBalancers {
    /// Takes over once nothing has gone for `takeover_after`. A controller is judged by what it
    /// gets done, since a Ready one may lack its IAM permissions.
    fn note_progress(&mut self, sources: &[BalancerSource], inventory: &Inventory) {
        let objects = sources.iter().map(|source| source.meta.uid.clone());
        let left: BTreeSet<_> =
            objects.chain(inventory.owned.iter().map(|it| it.id.clone())).collect();
        let stalled = self.progress.take().filter(|(before, _)| before.is_subset(&left));
        let since = stalled.map_or_else(Instant::now, |(_, since)| since);
        self.has_taken_over |= since.elapsed() >= self.takeover_after;
        self.progress = Some((left, since));
    }

    fn list_source(
        &mut self,
        findings: &mut Findings<Write>,
        source: &BalancerSource,
        inventory: &Inventory,
    ) {
        let BalancerSource { kind, meta, .. } = source;
        let subject = kind.subject(meta);
        let made = inventory.owned.iter().find(|resource| source.stands_for(resource));
        let ours = finalizers(meta, is_balancer_finalizer);
        let if_lingering = match (made, inventory.all().find(|it| source.is_served_by(it))) {
            // Its controller is part of EKS, and does not die.
            _ if source.has_ekss_finalizer()
                || inventory.later.iter().any(|it| source.stands_for(it)) =>
            {
                IfLingering::Wait("waiting for EKS Auto Mode to clean up".to_owned())
            }
            _ if !meta.is_deleting() || ours.is_empty() => IfLingering::GiveUp,
            _ if !self.has_taken_over => {
                IfLingering::Wait("waiting for its controller to clean up".to_owned())
            }
            (Some(resource), _) => {
                return findings.queued(subject, format!("released once {} is gone", resource.id));
            }
            (None, Some(balancer)) => {
                let reason = format!(
                    "its controller does not delete {}, whose tags do not show it to be this cluster's",
                    balancer.id
                );
                return findings.blocked(subject, reason);
            }
            (None, None) => IfLingering::RemoveFinalizers(ours),
        };
        self.removal.list(findings, kind, meta, if_lingering);
    }
}
