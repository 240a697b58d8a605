//! Kept means kept. A delete is admitted together with all that it brings down.
//!
//! Here are the reads that this takes. The decision is in `ruling`.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::cascade::{Harm, has_an_operator, rule};
use super::dns_first::DnsFirst;
use super::protected::{Range, Stake, Stakes};
use super::{lost_data, rerun_tags};
use crate::engine::{Failures, Fault, Findings, Reason, Status, Task};
use crate::k8s::balancers::Front;
use crate::leftovers::balancer::Balancer;
use crate::leftovers::target_group::TargetGroup;
use crate::leftovers::{Inventory, Resource, Verdict, balancing};
use crate::plan::Kind;
use crate::run::read::context::Look;
use crate::run::write::Write;

/// A drain passes several times a second, so it goes by one reading for this long, or for ten
/// times as long as that took.
const DRAIN_READING_LASTS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Admission {
    /// With the end of its use.
    for_drains: Option<(Stakes, Instant)>,
    dns: DnsFirst,
}

impl Admission {
    pub async fn judge(
        &mut self,
        look: &Look<'_>,
        findings: &mut Findings<Write>,
    ) -> Result<(), Fault> {
        findings.overrule(|_, write| {
            let cause = write.deleted_object()?.unreadable.as_ref()?;
            Some((Status::Blocked, Reason::new(format!("lastout cannot read it: {cause}"))))
        });
        let range = findings.writes().filter_map(range).max();
        let traces = look.run.kind == Kind::Teardown && look.target.api().is_some();
        let (started, mut until) = (Instant::now(), None);
        let stakes = match (range.filter(|_| traces), self.for_drains.take()) {
            (None, kept) => {
                self.for_drains = kept;
                None
            }
            (Some(Range::Machines), Some((stakes, end))) if started < end => {
                until = Some(end);
                Some(stakes)
            }
            (Some(range), _) => Some(Stakes::read(look, range).await?),
        };
        let until =
            until.unwrap_or(Instant::now() + DRAIN_READING_LASTS.max(started.elapsed() * 10));
        if let Some(stakes) = &stakes {
            let balancers = balancer_harms(look, stakes, findings).await?;
            rule(stakes, &balancers, &mut look.run.kept.borrow_mut(), findings);
        }
        rerun_tags::secure(look, findings).await?;
        self.dns.order(look, stakes.as_ref().unwrap_or(&Stakes::default()), findings).await?;
        if let Some(stakes) = stakes.filter(|_| !look.pass.preview) {
            self.for_drains = Some((stakes, until));
        }
        lost_data::list(look, findings).await
    }

    pub fn note_sending(&mut self, tasks: &[Task<Write>]) {
        if tasks.iter().any(|task| matches!(task.work, Write::SaveVolume(_))) {
            self.for_drains = None;
        }
        self.dns.note_sending(tasks);
    }

    pub fn note_failures(&mut self, failures: &Failures) {
        self.dns.note_failures(failures);
    }
}

/// `None` for a write that takes no object along.
fn range(write: &Write) -> Option<Range> {
    match (write, write.deleted_object()) {
        (_, Some(object)) if object.namespace.is_none() || has_an_operator(object) => {
            Some(Range::Anything)
        }
        (_, Some(_)) => Some(Range::Namespaced),
        (Write::DeleteGroup { .. }, _) => Some(Range::Machines),
        _ => write.deleted_uids().next().map(|_| Range::Machines),
    }
}

/// By UID, the fronts in the way of these writes whose controllers would delete too much.
async fn balancer_harms(
    look: &Look<'_>,
    stakes: &Stakes,
    findings: &Findings<Write>,
) -> Result<BTreeMap<String, Harm>, Fault> {
    let reached = findings.writes().flat_map(|write| stakes.fronts_reached_by(write));
    let untraced =
        stakes.all.iter().filter(|it| it.lineage.unknown.is_some()).filter_map(Stake::front);
    let fronts: Vec<_> = reached.chain(untraced).collect();
    if fronts.is_empty() {
        return Ok(BTreeMap::new());
    }
    let inventory = look.inventory(&[balancing::FAMILY]).await?;
    let harm = |front: &Front| {
        let unknown = inventory.unknown.first().map(|(_, fault)| Harm::Unknown(fault.to_string()));
        let harm = unknown.or_else(|| balancer_harm(front, &inventory))?;
        // An object of a kind that cannot be listed may stand for the same balancer.
        Some(
            stakes
                .unlisted_fronts
                .as_ref()
                .map_or(harm.clone(), |fault| Harm::Partly(Box::new(harm), fault.clone())),
        )
    };
    Ok(fronts
        .into_iter()
        .filter_map(|front| Some((front.meta.uid.clone(), harm(front)?)))
        .collect())
}

fn balancer_harm(front: &Front, inventory: &Inventory) -> Option<Harm> {
    let made = inventory.proven().filter(|it| front.stands_for(it));
    let balancers = made.flat_map(|it| {
        it.detail().map_or(std::slice::from_ref(&it.id), |group: &TargetGroup| &group.balancers)
    });
    for id in balancers {
        if let Some(Verdict::Stays(Status::Unread, why)) =
            inventory.find_proven(id).map(|it| inventory.verdict(it))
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
    let is_binding = front.kind.name == "TargetGroupBinding";
    let shared = inventory
        .near_misses
        .iter()
        .find(|(it, veto)| veto.is_a_claim() && front.stands_for(it) && !is_binding);
    if let Some((resource, veto)) = shared {
        return Some(Harm::Shared(resource.id.clone(), veto.to_string()));
    }
    let unproven = inventory
        .all()
        .find(|it| front.is_served_by(it) && inventory.find_proven(&it.id).is_none());
    unproven.map(|balancer| Harm::Unproven(balancer.id.clone()))
}
