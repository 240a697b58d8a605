//! Lists the volumes that a teardown leaves, each with the reason and a way to remove it.

use std::collections::{BTreeMap, BTreeSet};

use super::stage;
use crate::aws::Scope;
use crate::cluster::Target;
use crate::cost::Cost;
use crate::engine::Findings;
use crate::item::Veto;
use crate::k8s::kind;
use crate::leftovers::{Resource, volume};
use crate::run::{Observed, PassContext};

/// Lists every volume that a PersistentVolume or a tag ties to the cluster, with its size. The read
/// is informational: if it fails, nothing is listed.
pub async fn kept_volumes(ctx: &PassContext<'_>) -> Observed {
    Ok(ctx.unread.attempt("the volumes that stay", list(ctx)).await?.unwrap_or_default())
}

async fn list(ctx: &PassContext<'_>) -> Observed {
    let Target { aws, scope, .. } = ctx.target;
    let mut findings = Findings::default();
    let mut reasons = BTreeMap::new();
    let mut reclaimed = BTreeSet::new();
    let volumes = ctx.volumes().await?;
    let has_local = volumes.iter().any(|(it, _)| it.is_local());
    let nodes =
        if has_local { ctx.target.kube()?.list_metadata(&kind::NODE).await? } else { Vec::new() };
    for (volume, claim) in volumes {
        let id = volume.data_id();
        let has_node = || nodes.iter().any(|node| volume.lies_on(node));
        if volume.is_local() && (stage::takes_node_groups(ctx.run) || !has_node()) {
            findings.warn(format!(
                "{id} is not kept: it lies on a node's own disk, and goes with that node"
            ));
            continue;
        }
        if volume.is_being_reclaimed(claim.as_ref()) {
            findings.warn(format!(
                "{id} is not kept: somebody has deleted its claim, and its reclaim policy is Delete"
            ));
            reclaimed.insert(id);
            continue;
        }
        let Some(id) = volume.ebs_id() else {
            let subject = kind::VOLUME.subject(&volume.meta).about(volume.size());
            findings.kept(
                subject.holding_data(true).costing(Cost::UNPRICED),
                other_storage(volume.storage(), scope),
            );
            continue;
        };
        let claim =
            claim.as_ref().map(|claim| format!(", claim {}", claim.path())).unwrap_or_default();
        let why = if volume.is_disposable() {
            "only `delete-volumes` deletes data"
        } else {
            "its reclaim policy is not Delete"
        };
        let (name, command) = (&volume.meta.name, volume::command(id, scope));
        let caveat = volume::caveat(id, scope);
        let reason =
            format!("{caveat}{why} (PersistentVolume {name}{claim}). To remove it: `{command}`");
        reasons.insert(id.to_owned(), reason);
    }

    let ids: Vec<_> = reasons.keys().cloned().collect();
    let (named, tagged) = futures::try_join!(
        volume::list_by(aws, "volume-id", &ids),
        ctx.inventory(&[volume::FAMILY])
    )?;
    tagged.unknown.first().map_or(Ok(()), |(_, fault)| Err(fault.clone()))?;
    // Unless `also` asks for volumes, each is a near miss.
    let tagged = tagged.near_misses.iter().map(|(volume, _)| volume.as_ref());
    // The sweep answers for the volumes that `also` asks for, once the cluster has gone.
    let is_swept = |it: &Resource| scope.options.ends_the_cluster() && scope.own(it).is_ok();
    let all: BTreeMap<_, _> =
        tagged.chain(&named).map(|volume| (volume.id.clone(), volume)).collect();
    for (id, volume) in all.into_iter().filter(|(id, it)| !reclaimed.contains(id) && !is_swept(it))
    {
        let veto = || scope.own(volume).err().unwrap_or(Veto::Data).to_string();
        findings.kept(volume.subject(), reasons.remove(&id).unwrap_or_else(veto));
    }
    Ok(findings)
}

/// The reason to show for storage other than EBS. It names the storage in full, since only the
/// PersistentVolume ties that to the cluster, and the PersistentVolume goes with the cluster.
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
