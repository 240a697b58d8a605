//! `delete-volumes`: deletes the data of each PersistentVolume whose reclaim policy is `Delete`.
//!
//! The PersistentVolume is the proof that a volume may go, so it goes last.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tokio::time::Instant;

use super::shared::action::{Action, Definition};
use super::shared::permissions::STORAGE;
use super::shared::removal::{IfLingering, Removal, finalizers};
use super::shared::{resources, stage};
use crate::aws::deleting;
use crate::drain::DrainPolicy;
use crate::engine::{Findings, Pass};
use crate::item::{Status, Subject};
use crate::k8s::storage::EBS_ATTACHER_FINALIZER;
use crate::k8s::{Meta, kind};
use crate::leftovers::volume::{self, EbsVolume, VolumeState};
use crate::leftovers::{Readiness, Resource};
use crate::plan::key;
use crate::run::{Observed, PassContext, Step, Write};

/// How long EC2 must go on leaving a volume out before that is believed.
const SHORTEST_SILENCE: Duration = Duration::from_secs(2);
/// The PersistentVolume's finalizers that guard the EBS volume, and nothing else.
const VOLUME_FINALIZERS: [&str; 3] = [
    "external-provisioner.volume.kubernetes.io/finalizer",
    "kubernetes.io/pv-controller",
    EBS_ATTACHER_FINALIZER,
];

pub const DEFINITION: Definition =
    Definition::new("delete-volumes", stage::DRAINED, |keys, kind| {
        let default = DrainPolicy::default_for(kind).detach_timeout;
        let detach_timeout = keys.get("detach_timeout").unwrap_or(default);
        Action::new(move |_| DeleteVolumes {
            detach_timeout,
            removal: Removal::privileged(),
            ..Default::default()
        })
        .removing(&[volume::FAMILY])
        .needing_rbac(&[(STORAGE, "delete")])
    })
    .with_keys(|| {
        let about = "How long a volume that is still attached is waited for. Default 2m.";
        json!({"properties": {"detach_timeout": key::duration(about)}})
    });

#[derive(Default)]
struct DeleteVolumes {
    detach_timeout: Duration,
    removal: Removal,
    /// When each volume was first seen attached, by volume id.
    attached: BTreeMap<String, Instant>,
    /// Since when EC2's listing has left each volume out, by volume id.
    unlisted: BTreeMap<String, Instant>,
    /// The volumes that this step has set out to delete, by id, in case their policy changes.
    taken: BTreeMap<String, Subject>,
}

#[async_trait(?Send)]
impl Step for DeleteVolumes {
    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let PassContext { target, pass, .. } = ctx;
        let mut findings = Findings::default();
        if target.api().is_none() {
            findings.warn("no volume is deleted: without Kubernetes, nothing shows whose reclaim policy is Delete");
            return Ok(findings);
        }
        let records = ctx.volumes().await?;
        let handles = |disposable| {
            let alike = records.iter().filter(move |(it, _)| it.is_disposable() == disposable);
            alike.filter_map(|(record, _)| record.ebs_id())
        };
        // Two PersistentVolumes can name one volume, and one `Retain` among them keeps it.
        let retained: BTreeSet<_> = handles(false).collect();
        let deletable: BTreeSet<_> = handles(true).filter(|id| !retained.contains(id)).collect();
        let ids: Vec<_> = deletable.iter().map(|id| (*id).to_owned()).collect();
        let mut volumes = volume::list_by(&target.aws, "volume-id", &ids).await?;
        let mut held = ctx.examiner().examine(&mut volumes, &[]).await?;
        let volumes: BTreeMap<_, _> = volumes.into_iter().map(|it| (it.id.clone(), it)).collect();
        let is_on_a_group = |it: &Resource| {
            let hosts = it.detail.hosts();
            ctx.run.plan.has(stage::DELETE_NODE_GROUPS)
                && !pass.preview
                && !hosts.is_empty()
                && hosts.iter().all(|host| target.scope.has_member(host) && !host.is_deleting())
        };

        let mut listed = BTreeSet::new();
        for subject in retained.iter().filter_map(|id| self.taken.get(*id)) {
            findings.kept(subject.clone(), "its reclaim policy is no longer Delete");
        }
        for (record, claim) in records {
            let Some(id) = record.ebs_id().filter(|id| deletable.contains(id)) else { continue };
            let is_first = listed.insert(id);
            let Some(volume) = volumes.get(id) else {
                let since = self.unlisted.entry(id.to_owned()).or_insert_with(Instant::now);
                if since.elapsed() >= SHORTEST_SILENCE || pass.preview {
                    self.list_records(&mut findings, &record.meta, claim.as_ref());
                } else if is_first {
                    let reason = "waiting for EC2 to confirm that it is gone";
                    findings.waiting(Subject::new("volume", id), reason);
                    queue_records(&mut findings, &record.meta, claim.as_ref(), id);
                }
                continue;
            };
            self.unlisted.remove(id);
            match (volume::own(&target.scope, volume, &deletable), held.remove(id)) {
                _ if !is_first => {}
                (Err(veto), _) => findings.kept(volume.subject(), veto),
                (Ok(volume), Some(held)) => resources::list(&mut findings, &Rc::new(volume), held),
                // An operator would put its pod back there for as long as the group lasts.
                (Ok(volume), None) if is_on_a_group(&volume) => {
                    ctx.run.deferred_volumes.borrow_mut().insert(volume.id.clone());
                    findings.kept(volume.subject(), "it is attached to a node group's instance, so `delete-node-groups` deletes it");
                }
                (Ok(volume), None) => {
                    self.taken.insert(volume.id.clone(), volume.subject());
                    let readiness = self.readiness(&volume, pass);
                    resources::list(&mut findings, &Rc::new(volume), readiness);
                    queue_records(&mut findings, &record.meta, claim.as_ref(), id);
                }
            }
        }
        if pass.preview {
            self.unlisted.clear();
        }
        Ok(findings)
    }

    async fn observe_again(&mut self, ctx: &PassContext<'_>) -> Observed {
        if ctx.target.api().is_some() { self.observe(ctx).await } else { Ok(Findings::default()) }
    }
}

impl DeleteVolumes {
    /// Whether a volume can be deleted now. One that is attached gets `detach_timeout` to detach.
    fn readiness(&mut self, volume: &Resource, pass: &Pass) -> Readiness {
        match volume.detail() {
            Some(EbsVolume { state: VolumeState::Deleting, .. }) => {
                Readiness::stays(Status::Waiting, deleting::RESOURCE)
            }
            Some(EbsVolume { state: VolumeState::InUse, attached_to, .. }) if !pass.preview => {
                let hosts =
                    if attached_to.is_empty() { "its user" } else { &attached_to.join(", ") };
                let since = self.attached.entry(volume.id.clone()).or_insert_with(Instant::now);
                if since.elapsed() < self.detach_timeout {
                    let reason = format!("waiting for it to detach from {hosts}");
                    return Readiness::stays(Status::Waiting, reason);
                }
                let reason = format!(
                    "it is still attached to {hosts} after `detach_timeout`; stop the pod that uses it"
                );
                Readiness::stays(Status::Blocked, reason)
            }
            _ => Readiness::FREE,
        }
    }

    /// Lists the claim, and after it the PersistentVolume, of an EBS volume that is gone.
    fn list_records(
        &mut self,
        findings: &mut Findings<Write>,
        record: &Meta,
        claim: Option<&Meta>,
    ) {
        if let Some(claim) = claim {
            self.removal.list(findings, &kind::VOLUME_CLAIM, claim, IfLingering::GiveUp);
            findings.queued(kind::VOLUME.subject(record), "delete, after its claim");
        } else {
            let done = finalizers(record, |name| VOLUME_FINALIZERS.contains(&name));
            self.removal.list(findings, &kind::VOLUME, record, IfLingering::RemoveFinalizers(done));
        }
    }
}

/// Lists the claim and the PersistentVolume as queued behind the EBS volume `id`.
fn queue_records(findings: &mut Findings<Write>, record: &Meta, claim: Option<&Meta>, id: &str) {
    if let Some(claim) = claim {
        let reason = format!("delete, once {id} is gone");
        findings.queued(kind::VOLUME_CLAIM.subject(claim), reason);
    }
    let reason = format!("delete with its claim, once {id} is gone");
    findings.queued(kind::VOLUME.subject(record), reason);
}
