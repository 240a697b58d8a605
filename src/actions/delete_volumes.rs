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
use crate::aws::{Owned, deleting};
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
/// These guard the EBS volume, and nothing else.
const VOLUME_FINALIZERS: [&str; 3] = [
    "external-provisioner.volume.kubernetes.io/finalizer",
    "kubernetes.io/pv-controller",
    EBS_ATTACHER_FINALIZER,
];

pub const DEFINITION: Definition =
    Definition::new("delete-volumes", stage::DRAINED, |keys, kind| {
        let timeout =
            keys.get("detach_timeout").unwrap_or(DrainPolicy::default_for(kind).detach_timeout);
        Action::new(move |_| DeleteVolumes::new(timeout))
            .removing(&[volume::FAMILY])
            .needing_rbac(&[(STORAGE, "delete")])
    })
    .with_keys(|| {
        let about = "How long a volume that is still attached is waited for. Default 2m.";
        json!({"properties": {"detach_timeout": key::duration(about)}})
    });

struct DeleteVolumes {
    detach_timeout: Duration,
    removal: Removal,
    /// By volume id, since when it has been attached, or since when unlisted.
    attached: BTreeMap<String, Instant>,
    unlisted: BTreeMap<String, Instant>,
    /// By id, those that were to go at some time.
    taken: BTreeMap<String, Subject>,
}

#[async_trait(?Send)]
impl Step for DeleteVolumes {
    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let (target, pass, mut findings) = (ctx.target, ctx.pass, Findings::default());
        if target.api().is_none() {
            findings.warn("no volume is deleted: without Kubernetes, nothing shows whose reclaim policy is Delete");
            return Ok(findings);
        }
        let records = ctx.volumes().await?;
        let handles = |disposable| {
            records
                .iter()
                .filter(move |(it, _)| it.is_disposable() == disposable)
                .filter_map(|(it, _)| it.ebs_id())
        };
        // Two PersistentVolumes can name one volume, and one `Retain` among them keeps it.
        let retained: BTreeSet<_> = handles(false).collect();
        let deletable: BTreeSet<_> = handles(true).filter(|id| !retained.contains(id)).collect();
        let ids: Vec<_> = deletable.iter().map(|id| (*id).to_owned()).collect();
        let mut volumes = volume::list_by(&target.aws, "volume-id", &ids).await?;
        let held = ctx.examiner().examine(&mut volumes, &[]).await?;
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
                if self.unlisted.entry(id.to_owned()).or_insert_with(Instant::now).elapsed()
                    >= SHORTEST_SILENCE
                    || pass.preview
                {
                    self.list_records(&mut findings, &record.meta, claim.as_ref());
                } else if is_first {
                    findings.waiting(
                        Subject::new("volume", id),
                        "waiting for EC2 to confirm that it is gone",
                    );
                    queue_records(&mut findings, &record.meta, claim.as_ref(), id);
                }
                continue;
            };
            self.unlisted.remove(id);
            match volume::own(&target.scope, volume, &deletable) {
                _ if !is_first => {}
                Err(veto) => findings.kept(volume.subject(), veto),
                Ok(volume) if held.contains_key(id) => {
                    resources::list(
                        &mut findings,
                        &Rc::new(volume),
                        held.get(id).cloned().unwrap_or(Readiness::FREE),
                    );
                }
                // An operator would put its pod back there for as long as the group lasts.
                Ok(volume) if is_on_a_group(&volume) => {
                    ctx.run.deferred_volumes.borrow_mut().insert(volume.id.clone());
                    findings.kept(volume.subject(), "it is attached to a node group's instance, so `delete-node-groups` deletes it");
                }
                Ok(volume) => {
                    self.taken.insert(volume.id.clone(), volume.subject());
                    self.list_volume(&mut findings, volume, pass);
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
    fn new(detach_timeout: Duration) -> Self {
        Self {
            detach_timeout,
            removal: Removal::privileged(),
            taken: BTreeMap::new(),
            attached: BTreeMap::new(),
            unlisted: BTreeMap::new(),
        }
    }

    fn list_volume(
        &mut self,
        findings: &mut Findings<Write>,
        volume: Owned<Resource>,
        pass: &Pass,
    ) {
        let readiness = match volume.detail() {
            Some(EbsVolume { state: VolumeState::Deleting, .. }) => {
                Readiness::stays(Status::Waiting, deleting::RESOURCE)
            }
            Some(EbsVolume { state: VolumeState::InUse, attached_to, .. }) if !pass.preview => {
                let hosts = if attached_to.is_empty() {
                    "its user".to_owned()
                } else {
                    attached_to.join(", ")
                };
                if self.attached.entry(volume.id.clone()).or_insert_with(Instant::now).elapsed()
                    < self.detach_timeout
                {
                    Readiness::stays(
                        Status::Waiting,
                        format!("waiting for it to detach from {hosts}"),
                    )
                } else {
                    Readiness::stays(
                        Status::Blocked,
                        format!(
                            "it is still attached to {hosts} after `detach_timeout`; stop the pod that uses it"
                        ),
                    )
                }
            }
            _ => Readiness::FREE,
        };
        resources::list(findings, &Rc::new(volume), readiness);
    }

    fn list_records(
        &mut self,
        findings: &mut Findings<Write>,
        record: &Meta,
        claim: Option<&Meta>,
    ) {
        if let Some(claim) = claim {
            self.removal.list(findings, &kind::VOLUME_CLAIM, claim, IfLingering::GiveUp);
            findings.queued(kind::VOLUME.of(record).subject(), "delete, after its claim");
        } else {
            let done = finalizers(record, |name| VOLUME_FINALIZERS.contains(&name));
            self.removal.list(findings, &kind::VOLUME, record, IfLingering::RemoveFinalizers(done));
        }
    }
}

fn queue_records(findings: &mut Findings<Write>, record: &Meta, claim: Option<&Meta>, id: &str) {
    if let Some(claim) = claim {
        findings
            .queued(kind::VOLUME_CLAIM.of(claim).subject(), format!("delete, once {id} is gone"));
    }
    findings.queued(
        kind::VOLUME.of(record).subject(),
        format!("delete with its claim, once {id} is gone"),
    );
}
