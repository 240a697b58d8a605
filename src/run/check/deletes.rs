//! Kept means kept. A delete is admitted together with all that it brings down.
//!
//! Here are the reads that this takes. The decision is in `diagnosis`.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::cascade::{Harm, check_cascade, has_an_operator};
use super::dns_first::DnsFirst;
use super::protected::{CascadeScope, ProtectedObject, ProtectedObjects};
use super::{lost_data, rerun_tags};
use crate::engine::{Failures, Fault, Findings, Task};
use crate::item::{Reason, Status};
use crate::k8s::balancers::BalancerSource;
use crate::leftovers::balancer::Balancer;
use crate::leftovers::target_group::TargetGroup;
use crate::leftovers::{Inventory, Readiness, Resource, balancing};
use crate::plan::PlanKind;
use crate::run::read::context::PassContext;
use crate::run::write::Write;

/// A drain passes several times a second, so it goes by one reading for this long, or for ten
/// times as long as that took.
const DRAIN_READING_LASTS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct DeleteChecks {
    /// With the end of its use.
    for_drains: Option<(ProtectedObjects, Instant)>,
    dns: DnsFirst,
}

impl DeleteChecks {
    pub async fn check(
        &mut self,
        ctx: &PassContext<'_>,
        findings: &mut Findings<Write>,
    ) -> Result<(), Fault> {
        findings.overrule(|_, write| {
            let cause = write.deleted_object()?.unreadable.as_ref()?;
            Some((Status::Blocked, Reason::from(format!("lastout cannot read it: {cause}"))))
        });
        let scope = findings.writes().filter_map(scope).max();
        let traces = ctx.run.kind == PlanKind::Teardown && ctx.target.api().is_some();
        let (started, mut until) = (Instant::now(), None);
        let protected = match (scope.filter(|_| traces), self.for_drains.take()) {
            (None, kept) => {
                self.for_drains = kept;
                None
            }
            (Some(CascadeScope::Machines), Some((protected, end))) if started < end => {
                until = Some(end);
                Some(protected)
            }
            (Some(scope), _) => Some(ProtectedObjects::read(ctx, scope).await?),
        };
        let until =
            until.unwrap_or(Instant::now() + DRAIN_READING_LASTS.max(started.elapsed() * 10));
        if let Some(protected) = &protected {
            let balancers = balancer_harms(ctx, protected, findings).await?;
            check_cascade(protected, &balancers, &ctx.run.kept, findings);
        }
        rerun_tags::secure(ctx, findings).await?;
        self.dns
            .order(ctx, protected.as_ref().unwrap_or(&ProtectedObjects::default()), findings)
            .await?;
        if let Some(protected) = protected.filter(|_| !ctx.pass.preview) {
            self.for_drains = Some((protected, until));
        }
        lost_data::list(ctx, findings).await
    }

    pub fn note_sending(&mut self, tasks: &[Task<Write>]) {
        if tasks.iter().any(|task| matches!(task.work, Write::RetainVolume(_))) {
            self.for_drains = None;
        }
        self.dns.note_sending(tasks);
    }

    pub fn note_failures(&mut self, failures: &Failures) {
        self.dns.note_failures(failures);
    }
}

/// `None` for a write that takes no object along.
fn scope(write: &Write) -> Option<CascadeScope> {
    match (write, write.deleted_object()) {
        (_, Some(object)) if object.namespace.is_none() || has_an_operator(object) => {
            Some(CascadeScope::Anything)
        }
        (_, Some(_)) => Some(CascadeScope::Namespaced),
        (Write::DeleteGroup { .. }, _) => Some(CascadeScope::Machines),
        _ => write.deleted_uids().next().map(|_| CascadeScope::Machines),
    }
}

/// By UID, the fronts in the way of these writes whose controllers would delete too much.
async fn balancer_harms(
    ctx: &PassContext<'_>,
    protected: &ProtectedObjects,
    findings: &Findings<Write>,
) -> Result<BTreeMap<String, Harm>, Fault> {
    let reached = findings.writes().flat_map(|write| protected.sources_reached_by(write));
    let untraced = protected
        .all
        .iter()
        .filter(|it| it.lineage.unknown.is_some())
        .filter_map(ProtectedObject::source);
    let sources: Vec<_> = reached.chain(untraced).collect();
    if sources.is_empty() {
        return Ok(BTreeMap::new());
    }
    let inventory = ctx.inventory(&[balancing::FAMILY]).await?;
    let harm = |source: &BalancerSource| {
        let unknown = inventory.unknown.first().map(|(_, fault)| Harm::Unknown(fault.to_string()));
        let harm = unknown.or_else(|| balancer_harm(source, &inventory))?;
        // An object of a kind that cannot be listed may stand for the same balancer.
        Some(
            protected
                .unlisted_sources
                .as_ref()
                .map_or(harm.clone(), |fault| Harm::Partly(Box::new(harm), fault.clone())),
        )
    };
    Ok(sources
        .into_iter()
        .filter_map(|source| Some((source.meta.uid.clone(), harm(source)?)))
        .collect())
}

fn balancer_harm(source: &BalancerSource, inventory: &Inventory) -> Option<Harm> {
    let made = inventory.proven().filter(|it| source.stands_for(it));
    let balancers = made.flat_map(|it| {
        it.detail().map_or(std::slice::from_ref(&it.id), |group: &TargetGroup| &group.balancers)
    });
    for id in balancers {
        if let Some(Readiness::Stays(Status::Unread, why)) =
            inventory.find_proven(id).map(|it| inventory.readiness(it))
        {
            return Some(Harm::Unknown(why.to_string()));
        }
        match inventory.find_proven(id).and_then(Resource::detail) {
            // The controller would switch off a protection that was set outside Kubernetes.
            Some(Balancer { is_protected: true, .. }) => return Some(Harm::Protected(id.clone())),
            Some(Balancer { endpoint_service: Some(service), .. }) => {
                return Some(Harm::Shared(
                    id.clone(),
                    format!("it is behind the endpoint service {service}"),
                ));
            }
            _ => {}
        }
    }
    // Deleting a binding only takes targets out of a group.
    let is_binding = source.kind.name == "TargetGroupBinding";
    let shared = inventory
        .near_misses
        .iter()
        .find(|(it, veto)| veto.is_explicit() && source.stands_for(it) && !is_binding);
    if let Some((resource, veto)) = shared {
        return Some(Harm::Shared(resource.id.clone(), veto.to_string()));
    }
    let unproven = inventory
        .all()
        .find(|it| source.is_served_by(it) && inventory.find_proven(&it.id).is_none());
    unproven.map(|balancer| Harm::Unproven(balancer.id.clone()))
}
