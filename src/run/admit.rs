//! Kept means kept. A delete is admitted together with all that it brings down.
//!
//! Data in its way is made `Retain` first. For anything else in its way, the object stays.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::stakes::{Harm, Range, Refusal, Stake, Stakes, Worth};
use super::{Look, Write};
use crate::aws::Detail;
use crate::cause::Cause;
use crate::engine::{Fault, Findings, Reason, Status, Task};
use crate::inventory::{Family, Inventory};
use crate::k8s::balancers::{self, Front};
use crate::k8s::{Controller, Ref, kind, workloads};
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
        findings.overrule(|write| {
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

/// Whether its deletion sets off code that lastout knows nothing about.
fn has_an_operator(Ref { kind, .. }: &Ref) -> bool {
    kind.is_custom && !balancers::is_front(kind) && !kind.group.starts_with("karpenter.")
}

fn rule(
    stakes: &Stakes,
    balancers: &HashMap<String, Harm>,
    kept: &mut HashMap<String, Reason>,
    findings: &mut Findings<Write>,
) {
    let (mut saves, mut has_kept) = (BTreeMap::new(), false);
    findings.overrule(|write| {
        // A later step may remove what was in its way. It has been called kept all the same.
        let uid = write.deleted_object().filter(|_| !write.is_dismantling()).map(|it| &it.uid);
        if let Some(reason) = uid.and_then(|uid| kept.get(uid)) {
            has_kept = true;
            return Some((Status::Kept, reason.clone()));
        }
        if let Some(refusal) = refusal(write, stakes, balancers) {
            // A machine that stays is never clean, nor is a balancer that may be the cluster's.
            let fails = write.deleted_object().is_none()
                || matches!(refusal.harm, Harm::Unproven(..) | Harm::Unknown(_));
            has_kept |= !fails;
            let reason = Reason::new(refusal);
            kept.extend(uid.filter(|_| !fails).map(|uid| (uid.clone(), reason.clone())));
            return Some((if fails { Status::Blocked } else { Status::Kept }, reason));
        }
        let mut is_safe = true;
        for stake in claims_at_risk(write, stakes) {
            if let Worth::Data(volume) = &stake.worth {
                saves.insert(&volume.uid, (volume, &stake.object));
                is_safe = false;
            }
        }
        let what = if write.deleted_object().is_some() { "delete" } else { "goes" };
        (!is_safe)
            .then(|| (Status::Queued, Reason::new(format!("{what}, once the volumes are safe"))))
    });

    let mut first = Findings::default();
    for (volume, Ref { namespace, name, .. }) in saves.into_values() {
        let claim = format!("{}/{name}", namespace.as_deref().unwrap_or_default());
        let reason =
            format!("set its reclaim policy to Retain, or its data would go with claim {claim}");
        first.ready(
            kind::VOLUME.of(volume).subject().changing(),
            reason,
            Write::SaveVolume(volume.clone()),
        );
    }
    first.include(std::mem::take(findings));
    *findings = first;

    // Whatever is queued then waits for something that will never go.
    if has_kept
        && [Status::Ready, Status::Waiting, Status::Blocked].iter().all(|it| !findings.has(*it))
    {
        findings.amend(|item| {
            let reason = || Reason::new(format!("{}; but what goes before it stays", item.reason));
            (item.status == Status::Queued).then(|| (Status::Blocked, reason()))
        });
    }
}

fn refusal(write: &Write, stakes: &Stakes, balancers: &HashMap<String, Harm>) -> Option<Refusal> {
    let is_meant =
        |stake: &Stake| write.deleted_object().is_some_and(|it| it.uid == stake.object.uid);
    write.deleted_uids().flat_map(|uid| stakes.at_or_below(uid)).find_map(|stake| {
        let harm = match &stake.worth {
            Worth::Data(_) => None,
            Worth::Balancer(_) => balancers.get(&stake.object.uid).cloned(),
            Worth::Remote(place) => Some(Harm::Remote(place.clone())),
            Worth::Controller(_) | Worth::Myself | Worth::Pool
                if write.deleted_object().is_none() =>
            {
                None
            }
            Worth::Controller(Controller::Karpenter) | Worth::Pool if write.is_dismantling() => {
                None
            }
            Worth::Controller(_) if write.is_dismantling() && is_meant(stake) => None,
            Worth::Controller(controller) => Some(Harm::Needed(*controller)),
            Worth::Myself => Some(Harm::Myself),
            Worth::Pool => Some(Harm::Pool),
        };
        Some(Refusal { harm: harm?, through: (!is_meant(stake)).then(|| stake.object.clone()) })
    })
}

/// Generous, since `Retain` costs little, and `thaw` or `delete-volumes` undoes it.
fn claims_at_risk<'a>(write: &Write, stakes: &'a Stakes) -> Vec<&'a Stake> {
    let all = stakes.all.iter();
    let Some(object) = write.deleted_object() else {
        return match write {
            // Its pods go with it, and nobody has looked which those are.
            Write::DeleteGroup { .. } => all.filter(|it| it.lineage.has_pod).collect(),
            _ => write.deleted_uids().flat_map(|uid| stakes.at_or_below(uid)).collect(),
        };
    };
    let is_workload = object.kind == kind::POD || workloads::KINDS.contains(&object.kind);
    let is_at_risk = |stake: &&Stake| {
        let may_be_below =
            stake.lineage.unknown.is_some() && stake.object.namespace == object.namespace;
        // An operator may delete any claim, whether it owns that or not.
        has_an_operator(object)
            || (is_workload && stake.has_owner)
            || may_be_below
            || stake.lineage.above.contains(&object.uid)
            || (stake.object.uid == object.uid && !write.is_dismantling())
    };
    all.filter(is_at_risk).collect()
}

/// By UID, the fronts in the way of these writes whose controllers would delete too much.
async fn balancer_harms(
    look: &Look<'_>,
    stakes: &Stakes,
    findings: &Findings<Write>,
) -> Result<HashMap<String, Harm>, Fault> {
    let hit =
        findings.writes().flat_map(Write::deleted_uids).flat_map(|uid| stakes.at_or_below(uid));
    let fronts: Vec<_> = hit
        .filter_map(|it| if let Worth::Balancer(front) = &it.worth { Some(front) } else { None })
        .collect();
    if fronts.is_empty() {
        return Ok(HashMap::new());
    }
    let inventory = match look.inventory(&[Family::Balancing]).await {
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
    let made = inventory.owned.iter().filter(|it| front.stands_for(it));
    let mut balancers = made.flat_map(|it| match &it.detail {
        Detail::TargetGroup { balancers } => balancers.as_slice(),
        _ => std::slice::from_ref(&it.id),
    });
    // The controller would switch off a protection that was set outside Kubernetes.
    if let Some(id) = balancers.find(|id| inventory.is_protected(id)) {
        return Some(Harm::Protected(id.clone()));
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
    let unproven = inventory.all().find(|it| front.is_served_by(it) && !inventory.is_owned(&it.id));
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
    let going: HashSet<_> =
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
        }
    }
    Ok(())
}
