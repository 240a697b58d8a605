//! Keeping data: saves volumes from a cascade, and lists those that stay.

use std::collections::{BTreeMap, HashMap};

use super::Context;
use super::write::Write;
use crate::aws::Veto;
use crate::engine::{Fault, Findings};
use crate::inventory::Family;
use crate::k8s::{Kube, Meta, kind, storage};

pub const AFTER_SAVING: &str = "delete, once the volumes are safe";

/// Makes `Retain` every volume that would go with a claim that `may_go`.
pub async fn save_volumes(
    kube: &Kube,
    may_go: impl Fn(&Meta) -> bool,
) -> Result<Findings<Write>, Fault> {
    let mut findings = Findings::default();
    for (volume, claim) in storage::volumes(kube).await? {
        // A claim that is already being deleted is somebody's own decision.
        if let Some(claim) =
            claim.filter(|claim| volume.goes_with_claim() && !claim.is_deleting() && may_go(claim))
        {
            let subject = kind::VOLUME.of(&volume.meta).subject().changing();
            let reason = format!(
                "set its reclaim policy to Retain, or its data would go with claim {}",
                claim.path()
            );
            findings.ready(subject, reason, Write::SaveVolume(volume.meta));
        }
    }
    Ok(findings)
}

/// Every volume that a PersistentVolume or a tag ties to the cluster, with its size.
pub async fn kept_volumes<W>(context: &Context) -> Result<Findings<W>, Fault> {
    let (target, mut findings) = (&context.target, Findings::default());
    let volumes = match target.api() {
        Some(api) => storage::volumes(&api.kube).await?,
        None => Vec::new(),
    };
    let mut reasons = HashMap::new();
    for (volume, claim) in &volumes {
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
    let (named, tagged) =
        futures::try_join!(target.aws.volumes_by_id(&ids), context.inventory(&[Family::Volumes]))?;
    // No tag proves a volume, so each is a near miss.
    let tagged = tagged.near_misses.iter().map(|(volume, _)| volume.as_ref());
    let all: BTreeMap<_, _> =
        tagged.chain(&named).map(|volume| (volume.id.clone(), volume)).collect();
    for (id, volume) in all {
        let veto = || target.scope.own(volume).err().unwrap_or(Veto::Data).to_string();
        findings.kept(volume.subject(), reasons.remove(&id).unwrap_or_else(veto));
    }
    Ok(findings)
}
