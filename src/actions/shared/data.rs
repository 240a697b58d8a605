//! Lists the volumes that stay.

use std::collections::{BTreeMap, BTreeSet};

use crate::aws::Veto;
use crate::engine::Findings;
use crate::k8s::kind;
use crate::leftovers::volume;
use crate::run::{Look, Observed};

/// Every volume that a PersistentVolume or a tag ties to the cluster, with its size.
pub async fn kept_volumes(look: &Look<'_>) -> Observed {
    let (target, mut findings) = (look.target, Findings::default());
    let (mut reasons, mut going) = (BTreeMap::new(), BTreeSet::new());
    for (volume, claim) in look.volumes().await? {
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
                format!("{why} (PersistentVolume {}{claim})", volume.meta.name),
            )),
            None => findings.kept(
                kind::VOLUME.of(&volume.meta).subject().about(volume.size()),
                "it is no EBS volume",
            ),
        }
    }

    let ids: Vec<_> = reasons.keys().cloned().collect();
    let (named, tagged) = futures::try_join!(
        volume::list_by(&target.aws, "volume-id", &ids),
        look.inventory(&[volume::FAMILY])
    )?;
    // No tag proves a volume, so each is a near miss.
    let tagged = tagged.near_misses.iter().map(|(volume, _)| volume.as_ref());
    let all: BTreeMap<_, _> =
        tagged.chain(&named).map(|volume| (volume.id.clone(), volume)).collect();
    for (id, volume) in all.into_iter().filter(|(id, _)| !going.contains(id)) {
        let veto = || target.scope.own(volume).err().unwrap_or(Veto::Data).to_string();
        findings.kept(volume.subject(), reasons.remove(&id).unwrap_or_else(veto));
    }
    Ok(findings)
}
