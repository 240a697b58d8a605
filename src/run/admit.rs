//! Kept means kept. A delete is admitted together with all that it brings down.
//!
//! Here are the reads that this takes. The decision is in `ruling`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::look::Look;
use super::ruling::{Harm, has_an_operator, rule};
use super::stakes::{Range, Stakes, Worth};
use super::write::Write;
use crate::cause::Cause;
use crate::engine::{Fault, Findings, Reason, Status, Subject, Task};
use crate::k8s::balancers::Front;
use crate::leftovers::balancer::Balancer;
use crate::leftovers::target_group::TargetGroup;
use crate::leftovers::{Inventory, Resource, balancing};
use crate::plan::Kind;

/// A drain passes several times a second, so it goes by one reading for this long, or for ten
/// times as long as that took.
const DRAIN_READING_LASTS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Admission {
    /// With the end of its use.
    for_drains: Option<(Stakes, Instant)>,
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
        let range =
            findings.writes().filter_map(range).max().filter(|_| look.target.api().is_some());
        let Some(range) = range else { return Ok(()) };
        if look.run.kind == Kind::Live {
            return warn_of_ephemeral_data(look, findings).await;
        }

        let (started, mut until) = (Instant::now(), None);
        let stakes = match self.for_drains.take() {
            Some((stakes, end)) if range == Range::Machines && started < end => {
                until = Some(end);
                stakes
            }
            _ => Stakes::read(look, range).await?,
        };
        let until =
            until.unwrap_or(Instant::now() + DRAIN_READING_LASTS.max(started.elapsed() * 10));
        let balancers = balancer_harms(look, &stakes, findings).await?;
        rule(&stakes, &balancers, &mut look.run.kept.borrow_mut(), findings);
        self.for_drains = (!look.pass.preview).then_some((stakes, until));
        Ok(())
    }

    pub fn note_sending(&mut self, tasks: &[Task<Write>]) {
        if tasks.iter().any(|task| matches!(task.work, Write::SaveVolume(_))) {
            self.for_drains = None;
        }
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
    let hit =
        findings.writes().flat_map(Write::deleted_uids).flat_map(|uid| stakes.at_or_below(uid));
    let fronts: Vec<_> = hit
        .filter_map(|it| if let Worth::Balancer(front) = &it.worth { Some(front) } else { None })
        .collect();
    if fronts.is_empty() {
        return Ok(BTreeMap::new());
    }
    let inventory = match look.inventory(&[balancing::FAMILY]).await {
        Err(fault) if fault.cause != Cause::Denied => return Err(fault),
        read => read
            .and_then(|it| it.unknown.first().map(|(_, fault)| fault.clone()).map_or(Ok(it), Err)),
    };
    let harm = |front: &Front| match &inventory {
        Ok(inventory) => balancer_harm(front, inventory),
        Err(fault) => Some(Harm::Unknown(fault.clone())),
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

/// On a live cluster, a claim that a pod owns goes with that pod, as on any eviction. Keeping each
/// such volume would leak them for ever.
async fn warn_of_ephemeral_data(
    look: &Look<'_>,
    findings: &mut Findings<Write>,
) -> Result<(), Fault> {
    if !findings.writes().any(|write| matches!(write, Write::Retire(it) if it.has_claims)) {
        return Ok(());
    }
    let going: BTreeSet<_> =
        findings.writes().flat_map(Write::deleted_uids).map(str::to_owned).collect();
    for (volume, claim) in
        look.if_allowed("PersistentVolumes", look.volumes().await)?.unwrap_or_default()
    {
        let Some(claim) = claim.as_ref().filter(|_| volume.goes_with_claim()) else { continue };
        if let Some(owner) = claim.owner_references.iter().find(|it| going.contains(&it.uid)) {
            let (data, path) = (volume.data_id(), claim.path());
            findings.warn(format!(
                "{data} goes with {} {}, which owns its claim {path}",
                owner.kind, owner.name
            ));
            if look.pass.preview {
                let about = format!("{}, claim {path}", volume.size());
                let subject = Subject::new("volume", data).about(about).holding_data(true);
                findings.queued(subject, format!("goes with {} {}", owner.kind, owner.name));
            }
        }
    }
    Ok(())
}
