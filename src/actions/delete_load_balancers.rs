//! `delete-load-balancers`: deletes each balancer source (a Service, Ingress, Gateway or
//! TargetGroupBinding), and gives its controller a chance to clean up in AWS. If that makes no
//! progress, the step does the controller's work for it.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tokio::time::Instant;

use super::shared::action::{Action, Definition};
use super::shared::permissions::{BALANCER_SOURCES, ROUTES};
use super::shared::removal::{CONTROLLERS_CHANCE, IfLingering, Removal, finalizers};
use super::shared::{resources, stage, terraforms};
use crate::engine::{Fault, Findings};
use crate::item::{Reason, Status};
use crate::k8s::balancers::{BalancerSource, is_balancer_finalizer};
use crate::k8s::finalizers::is_lattices;
use crate::k8s::{Controller, Kind, Meta};
use crate::leftovers::{Inventory, Readiness, Resource, SWEEP, balancing, binding_rule, sources};
use crate::needs::{Health, Settlement};
use crate::plan::key;
use crate::run::{Observed, PassContext, Step, Write};
use crate::words::some_of;

/// The chance that a controller gets of which the cluster shows no trace. It may run under a name that
/// lastout does not know, and then it starts at once.
const AN_UNSEEN_CONTROLLERS_CHANCE: Duration = Duration::from_secs(5);

pub const DEFINITION: Definition = Definition::new("delete-load-balancers", stage::OPEN, |keys, _| {
    let takeover_after = keys.get("takeover_after").unwrap_or(CONTROLLERS_CHANCE);
    let only_if_dead = keys.get("only_if_dead").unwrap_or(false);
    let action = Action::new(move |_| DeleteLoadBalancers { takeover_after, only_if_dead, ..Default::default() });
    Action { removes: (!only_if_dead).then(|| Rc::new(is_a_lattice_route) as _), ..action }
        .removing(&[balancing::FAMILY])
        .needing_rbac(&[(BALANCER_SOURCES, "list patch delete"), (ROUTES, "list delete")])
})
.also_partial()
.with_keys(|| {
    let about = "How long a controller may make no progress before lastout does its work. Default 30s.";
    let only = "Take only what the AWS Load Balancer Controller holds, and only if that is dead. Default false.";
    json!({"properties": {
        "takeover_after": key::duration(about),
        "only_if_dead": {"type": "boolean", "description": only},
    }})
});

#[derive(Default)]
struct DeleteLoadBalancers {
    takeover_after: Duration,
    only_if_dead: bool,
    removal: Removal,
    /// The ids of what was left at the last pass, and when something last went.
    progress: Option<(BTreeSet<String>, Instant)>,
    /// Whether every controller has had its chance, so that lastout now deletes in AWS itself.
    has_taken_over: bool,
    /// The same for the AWS Load Balancer Controller alone, which may be seen to be dead.
    has_replaced_the_controller: bool,
}

#[async_trait(?Send)]
impl Step for DeleteLoadBalancers {
    fn pace(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let objects = ctx.sources().await?;
        let mut sources: Vec<_> = objects.items.iter().collect();
        let is_needed = sources.iter().any(|it| it.needs_the_balancer_controller());
        let health = if is_needed { ctx.health_of(Controller::Balancers).await? } else { None };
        if self.only_if_dead {
            sources.retain(|it| it.needs_the_balancer_controller());
            if !health.is_some_and(Health::is_dead) && !self.has_replaced_the_controller {
                let mut findings = objects.unlisted();
                if health == Some(Health::Unsettled) {
                    findings.wait_for(
                        "the load balancer controller to be ready, or to stay dead for a minute",
                    );
                }
                return Ok(findings);
            }
        }
        let inventory = ctx.inventory(&[balancing::FAMILY]).await?;
        if !ctx.pass.preview {
            self.note_progress(&sources, &inventory, health);
        }

        let mut findings = resources::unowned(&inventory);
        findings.include(objects.unlisted());
        let routes = if self.only_if_dead {
            Vec::new()
        } else {
            self.list_routes(ctx, &mut findings).await?
        };
        for source in &sources {
            if terraforms::must_stay(ctx, &source.kind, &source.meta) {
                list_terraforms(&mut findings, source, &inventory, health);
            } else {
                self.list_source(&mut findings, source, &inventory, &routes);
            }
        }
        let is_hidden =
            |it: &Resource| objects.denied.iter().any(|(kind, _)| sources::is_made_for(it, kind));
        // The controller deletes its shared security group with its last object, and never
        // finishes that object if it finds the group gone.
        let is_controller_busy = sources.iter().any(|it| it.has_a_controllers_finalizer());
        let is_released_in_place = |source: &BalancerSource| {
            terraforms::must_stay(ctx, &source.kind, &source.meta)
                && health.is_some_and(Health::is_dead)
        };
        let mut serving = Vec::new();
        // What EKS has made is the sweep's, whose preview lists it.
        for resource in inventory.owned.iter().filter(|it| !it.detail.awaits_cluster(it)) {
            let its_sources = || sources.iter().filter(|source| source.stands_for(resource));
            let live_source = its_sources()
                .find(|source| !source.meta.is_deleting() && !is_released_in_place(source));
            let has_source = its_sources().next().is_some();
            let is_shared = balancing::is_backend_group(resource) || binding_rule::is_one(resource);
            if self.only_if_dead && !has_source && !is_shared {
                continue;
            }
            let is_awaited = its_sources().any(|source| self.awaits_the_controller_of(source))
                || (is_shared && is_controller_busy && !self.has_replaced_the_controller);
            if !is_awaited
                && health == Some(Health::Running)
                && balancing::is_backend_group(resource)
            {
                findings.warn(format!(
                    "the load balancer controller may go on using the id of {}; if the cluster is to stay, restart it",
                    resource.id
                ));
            }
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
                (Readiness::Free { .. }, None) if is_awaited => {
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
    fn note_progress(
        &mut self,
        sources: &[&BalancerSource],
        inventory: &Inventory,
        health: Option<Health>,
    ) {
        let objects = sources.iter().map(|source| source.meta.uid.clone());
        let left: BTreeSet<_> =
            objects.chain(inventory.owned.iter().map(|it| it.id.clone())).collect();
        let stalled = self.progress.take().filter(|(before, _)| before.is_subset(&left));
        let since = stalled.map_or_else(Instant::now, |(_, since)| since);
        self.has_taken_over |= since.elapsed() >= self.takeover_after;
        self.has_replaced_the_controller |= self.has_taken_over
            || match health {
                Some(it) if it.is_absent() => since.elapsed() >= AN_UNSEEN_CONTROLLERS_CHANCE,
                other => other.is_some_and(Health::is_dead),
            };
        self.progress = Some((left, since));
    }

    /// Whether the controller of this source still has its chance.
    fn awaits_the_controller_of(&self, source: &BalancerSource) -> bool {
        if source.needs_the_balancer_controller() {
            !self.has_replaced_the_controller
        } else {
            !self.has_taken_over
        }
    }

    /// Lists the routes that stand for services in VPC Lattice, and returns their ids. Only their own
    /// controller can delete those services.
    async fn list_routes(
        &mut self,
        ctx: &PassContext<'_>,
        findings: &mut Findings<Write>,
    ) -> Result<Vec<String>, Fault> {
        let needs = ctx.recent_needs().await?;
        let mut ids = Vec::new();
        for Settlement { resource, standing, .. } in &needs.settlements {
            if is_a_lattice_route(&resource.kind, resource.meta()) {
                let if_lingering = if standing.health.is_dead() {
                    IfLingering::GiveUp
                } else {
                    IfLingering::Wait(
                        "waiting for VPC Lattice's controller to delete its service".to_owned(),
                    )
                };
                self.removal.list(findings, &resource.kind, resource.meta(), if_lingering);
                ids.push(resource.reference().to_string());
            }
        }
        Ok(ids)
    }

    fn list_source(
        &mut self,
        findings: &mut Findings<Write>,
        source: &BalancerSource,
        inventory: &Inventory,
        routes: &[String],
    ) {
        let BalancerSource { kind, meta, .. } = source;
        let subject = kind.subject(meta);
        if source.is_lattices() && meta.is_deleting() && !routes.is_empty() {
            return findings.queued(
                subject,
                format!("its controller lets it go after its routes: {}", some_of(routes)),
            );
        }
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
            _ if self.awaits_the_controller_of(source) => {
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

/// Lists an Ingress that only the destroy may delete. A living controller would replace its load
/// balancer, so only that of a dead one can go without it.
fn list_terraforms(
    findings: &mut Findings<Write>,
    source: &BalancerSource,
    inventory: &Inventory,
    health: Option<Health>,
) {
    let BalancerSource { kind, meta, .. } = source;
    let subject = kind.subject(meta);
    if !source.has_a_controllers_finalizer() {
        terraforms::leave(findings, subject);
    } else if !source.needs_the_balancer_controller() || !health.is_some_and(Health::is_dead) {
        let why = format!("its load balancer can go only with it, and {}", terraforms::WHY);
        let advice = "have Terraform destroy it before this hook".to_owned();
        findings.blocked(subject, Reason::Harm { why, advice });
    } else if let Some(resource) = inventory.owned.iter().find(|it| source.stands_for(it)) {
        findings.queued(subject.changing(), format!("released once {} is gone", resource.id));
    } else {
        let names = finalizers(meta, is_balancer_finalizer);
        let write = Write::RemoveFinalizers(kind.of(meta), Box::new(meta.clone()), names);
        findings.ready(subject.changing(), "remove its dead controller's finalizer", write);
    }
}

fn is_a_lattice_route(kind: &Kind, object: &Meta) -> bool {
    kind.is_custom && object.finalizers.iter().any(|name| is_lattices(name))
}
