//! Data that goes with a machine, though no delete names it. A preview lists it as destroyed.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::{Fault, Findings};
use crate::item::Subject;
use crate::k8s::storage::PersistentVolume;
use crate::k8s::{Meta, Node, kind, provider_id};
use crate::plan::PlanKind;
use crate::run::read::context::PassContext;
use crate::run::write::Write;

/// Outside a preview it only warns, and only in a live plan: a teardown's closing check does the rest.
pub(in crate::run) async fn list(
    ctx: &PassContext<'_>,
    findings: &mut Findings<Write>,
) -> Result<(), Fault> {
    let going = findings
        .items()
        .filter(|item| item.status.is_planned())
        .filter_map(|item| item.subject.instance_id());
    let instances: BTreeSet<_> = going.cloned().collect();
    let is_live = ctx.run.kind == PlanKind::Live;
    let stops_a_user =
        || findings.writes().any(|write| matches!(write, Write::Retire(it) if it.has_claims));
    if instances.is_empty()
        || ctx.target.api().is_none()
        || !(ctx.pass.preview || (is_live && stops_a_user()))
    {
        return Ok(());
    }
    let read = async {
        let volumes = ctx.volumes().await?;
        let has_local = volumes.iter().any(|(it, _)| it.is_local());
        let nodes = if has_local {
            ctx.target.kube()?.list::<Node>(&kind::NODE).await?
        } else {
            Vec::new()
        };
        Ok((volumes, nodes))
    };
    let Some((volumes, mut nodes)) = ctx.unread.attempt("the data on the machines", read).await?
    else {
        return Ok(());
    };
    nodes.retain(|it| {
        provider_id::instance_id(&it.spec.provider_id).is_some_and(|id| instances.contains(id))
    });
    let uids: BTreeSet<_> =
        findings.writes().flat_map(Write::deleted_uids).map(str::to_owned).collect();
    let mut lost = BTreeMap::new();
    for (volume, claim) in volumes {
        let on_disk = nodes
            .iter()
            .find(|node| volume.lies_on(&node.meta))
            .map(|node| format!("node {}, on whose disk it lies", node.meta.name));
        let cause = on_disk.or_else(|| {
            claim.as_ref().filter(|_| is_live).and_then(|claim| with_its_pod(volume, claim, &uids))
        });
        lost.extend(cause.map(|cause| (volume.data_id(), (volume, claim, cause))));
    }
    for (data, (volume, claim, cause)) in lost {
        findings.warn(format!("{data} goes with {cause}"));
        if ctx.pass.preview {
            let claim =
                claim.as_ref().map(|it| format!(", claim {}", it.path())).unwrap_or_default();
            let subject = Subject::new("volume", data).about(format!("{}{claim}", volume.size()));
            findings.queued(subject.holding_data(true), format!("goes with {cause}"));
        }
    }
    Ok(())
}

/// On a live cluster, a claim that a pod owns goes with that pod, as on any eviction. Keeping each
/// such volume would leak them for ever.
fn with_its_pod(
    volume: &PersistentVolume,
    claim: &Meta,
    going: &BTreeSet<String>,
) -> Option<String> {
    let owner = claim
        .owner_references
        .iter()
        .find(|it| volume.goes_with_claim() && going.contains(&it.uid))?;
    Some(format!("{} {}, which owns its claim {}", owner.kind, owner.name, claim.path()))
}
