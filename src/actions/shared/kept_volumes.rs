//! Lists the volumes that stay.

use std::collections::{BTreeMap, BTreeSet};

use super::stage;
use crate::aws::Scope;
use crate::engine::Findings;
use crate::item::Veto;
use crate::k8s::kind;
use crate::leftovers::{Resource, volume};
use crate::run::{Observed, PassContext};

/// Every volume that a PersistentVolume or a tag ties to the cluster, with its size.
pub async fn kept_volumes(ctx: &PassContext<'_>) -> Observed {
    Ok(ctx.unread.attempt("the volumes that stay", list(ctx)).await?.unwrap_or_default())
}

async fn list(ctx: &PassContext<'_>) -> Observed {
    let (target, mut findings) = (ctx.target, Findings::default());
    let (mut reasons, mut going) = (BTreeMap::new(), BTreeSet::new());
    let volumes = ctx.volumes().await?;
    let has_local = volumes.iter().any(|(it, _)| it.is_local());
    let nodes =
        if has_local { target.kube()?.list_metadata(&kind::NODE).await? } else { Vec::new() };
    for (volume, claim) in volumes {
        if volume.is_local()
            && (ctx.run.plan.has(stage::DELETE_NODE_GROUPS)
                || !nodes.iter().any(|it| volume.lies_on(it)))
        {
            findings.warn(format!(
                "{} is not kept: it lies on a node's own disk, and goes with that node",
                volume.data_id()
            ));
            continue;
        }
        if volume.is_being_reclaimed(claim.as_ref()) {
            let id = volume.data_id();
            findings.warn(format!(
                "{id} is not kept: somebody has deleted its claim, and its reclaim policy is Delete"
            ));
            going.insert(id);
            continue;
        }
        let claim =
            claim.as_ref().map(|claim| format!(", claim {}", claim.path())).unwrap_or_default();
        let why = if volume.is_disposable() {
            "only `delete-volumes` deletes data"
        } else {
            "its reclaim policy is not Delete"
        };
        match volume.ebs_id() {
            Some(id) => drop(reasons.insert(
                id.to_owned(),
                format!(
                    "{why} (PersistentVolume {}{claim}). To remove it: `{}`",
                    volume.meta.name,
                    volume::command(id, &target.scope)
                ),
            )),
            None => findings.kept(
                kind::VOLUME.of(&volume.meta).subject().about(volume.size()).holding_data(true),
                other_storage(volume.storage(), &target.scope),
            ),
        }
    }

    let ids: Vec<_> = reasons.keys().cloned().collect();
    let (named, tagged) = futures::try_join!(
        volume::list_by(&target.aws, "volume-id", &ids),
        ctx.inventory(&[volume::FAMILY])
    )?;
    tagged.unknown.first().map_or(Ok(()), |(_, fault)| Err(fault.clone()))?;
    // Unless `also` asks for volumes, each is a near miss.
    let tagged = tagged.near_misses.iter().map(|(volume, _)| volume.as_ref());
    // The sweep answers for these.
    let is_requested =
        |it: &Resource| ctx.run.plan.has(stage::DELETE_CLUSTER) && target.scope.own(it).is_ok();
    let all: BTreeMap<_, _> =
        tagged.chain(&named).map(|volume| (volume.id.clone(), volume)).collect();
    for (id, volume) in all.into_iter().filter(|(id, it)| !going.contains(id) && !is_requested(it))
    {
        let veto = || target.scope.own(volume).err().unwrap_or(Veto::Data).to_string();
        findings.kept(volume.subject(), reasons.remove(&id).unwrap_or_else(veto));
    }
    Ok(findings)
}

/// Only the PersistentVolume ties such storage to the cluster, and that goes with the cluster.
fn other_storage(storage: Option<(&str, String)>, scope: &Scope) -> String {
    let Some((driver, handle)) = storage else { return "it is no EBS volume".to_owned() };
    let part = |start| handle.split(':').find(|it| it.starts_with(start));
    let command = match driver {
        // Never the file system: others may share that.
        "efs.csi.aws.com" => {
            part("fsap-").map(|id| format!("efs delete-access-point --access-point-id {id}"))
        }
        "fsx.csi.aws.com" | "fsx.openzfs.csi.aws.com" => part("fsvol-")
            .map(|id| format!("fsx delete-volume --volume-id {id}"))
            .or(part("fs-").map(|id| format!("fsx delete-file-system --file-system-id {id}"))),
        _ => None,
    };
    let advice =
        command.map(|it| format!(". To remove it: `aws {it} --region {}`", scope.cluster.region));
    format!("it is no EBS volume: {driver} keeps {handle}{}", advice.unwrap_or_default())
}
