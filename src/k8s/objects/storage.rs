//! PersistentVolumes and their attachments.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::kind;
use super::object::{Meta, Object};
use crate::engine::Fault;
use crate::k8s::client::read::Kube;
use crate::labels::Labels;
use crate::run::Permit;

/// The annotation that holds a volume's reclaim policy from before lastout made it `Retain`.
const FORMER_POLICY: &str = "lastout.sh/reclaim-policy";
const DELETE: &str = "Delete";
const AUTO_MODE_DRIVER: &str = "ebs.csi.eks.amazonaws.com";
pub const EBS_DRIVER: &str = "ebs.csi.aws.com";
pub const EBS_ATTACHER_FINALIZER: &str = "external-attacher/ebs-csi-aws-com";

/// A `VolumeAttachment`: the record that a volume is attached to a Node.
pub type Attachment = Object<AttachmentSpec>;

/// Which driver has attached which volume to which Node.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSpec {
    pub attacher: String,
    pub node_name: String,
    pub source: AttachmentSource,
}

/// The attached volume. An inline volume has no name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSource {
    pub persistent_volume_name: Option<String>,
}

impl Attachment {
    pub fn describe(&self) -> String {
        let volume =
            self.spec.source.persistent_volume_name.as_deref().unwrap_or("an inline volume");
        format!("{volume} (attachment {})", self.meta.name)
    }
}

/// A PersistentVolume: storage that a claim can be bound to.
pub type PersistentVolume = Object<VolumeSpec>;

/// The fields of a PersistentVolume's spec that say where its data lies, and what deletes it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    persistent_volume_reclaim_policy: String,
    claim_ref: Option<ClaimRef>,
    csi: Option<CsiSource>,
    aws_elastic_block_store: Option<InTreeSource>,
    nfs: Option<NfsSource>,
    local: Option<IgnoredAny>,
    host_path: Option<IgnoredAny>,
    node_affinity: Value,
    capacity: Labels,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ClaimRef {
    uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CsiSource {
    driver: String,
    volume_handle: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NfsSource {
    server: String,
    path: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct InTreeSource {
    #[serde(rename = "volumeID")]
    volume_id: String,
}

/// The PersistentVolumes, each with the claim that is bound to it.
pub async fn volumes(kube: &Kube) -> Result<Vec<(PersistentVolume, Option<Meta>)>, Fault> {
    let (volumes, claims) =
        try_join(kube.list(&kind::VOLUME), kube.list_metadata(&kind::VOLUME_CLAIM)).await?;
    let mut claims: BTreeMap<_, _> =
        claims.into_iter().map(|claim| (claim.uid.clone(), claim)).collect();
    let with_claim = |volume: PersistentVolume| {
        let claim = volume.spec.claim_ref.as_ref().and_then(|it| claims.remove(&it.uid));
        (volume, claim)
    };
    Ok(volumes.into_iter().map(with_claim).collect())
}

impl PersistentVolume {
    /// The id of its EBS volume, if it has one.
    pub fn ebs_id(&self) -> Option<&str> {
        let is_ebs = |csi: &&CsiSource| [EBS_DRIVER, AUTO_MODE_DRIVER].contains(&&*csi.driver);
        let csi = self.spec.csi.as_ref().filter(is_ebs);
        let in_tree = self.spec.aws_elastic_block_store.as_ref().map(|it| &it.volume_id);
        let id = csi.map(|csi| &csi.volume_handle).or(in_tree)?.rsplit('/').next()?;
        is_ec2_id("vol-", id).then_some(id)
    }

    /// The volume's CSI driver and handle, or `NFS` and its `server:path`.
    pub fn storage(&self) -> Option<(&str, String)> {
        let csi = self.spec.csi.as_ref().map(|it| (it.driver.as_str(), it.volume_handle.clone()));
        csi.or(self.spec.nfs.as_ref().map(|it| ("NFS", format!("{}:{}", it.server, it.path))))
    }

    /// Whether its data lies on a node's own disk, going by its source and its node affinity.
    pub fn is_local(&self) -> bool {
        let is_on_disk = self.spec.local.is_some() || self.spec.host_path.is_some();
        self.pins().any(|(key, _)| is_on_disk || names_a_node(key))
    }

    /// Whether its data lies on this Node's own disk.
    pub fn lies_on(&self, node: &Meta) -> bool {
        let label =
            |key: &str| if key == "metadata.name" { Some(&*node.name) } else { node.label(key) };
        let allows =
            |key| self.pins().any(|(other, value)| other == key && label(key) == Some(value));
        let keys: BTreeSet<_> = self.pins().map(|(key, _)| key).collect();
        self.is_local() && keys.into_iter().all(allows)
    }

    /// Each label and value that its node affinity allows. Network storage has at most a zone.
    fn pins(&self) -> impl Iterator<Item = (&str, &str)> {
        fn each(list: Option<&Value>) -> impl Iterator<Item = &Value> {
            list.and_then(Value::as_array).into_iter().flatten()
        }
        let terms = each(self.spec.node_affinity.pointer("/required/nodeSelectorTerms"));
        let rules = terms.flat_map(|term| {
            each(term.get("matchExpressions")).chain(each(term.get("matchFields")))
        });
        rules.filter(|rule| rule.get("operator").is_some_and(|it| it == "In")).flat_map(|rule| {
            let key = rule.get("key").and_then(Value::as_str);
            each(rule.get("values")).filter_map(move |value| key.zip(value.as_str()))
        })
    }

    pub fn size(&self) -> &str {
        self.spec.capacity.get("storage").unwrap_or("of no stated size")
    }

    /// Whether its data is deleted as soon as its claim is.
    pub fn goes_with_claim(&self) -> bool {
        self.spec.persistent_volume_reclaim_policy == DELETE
    }

    /// Whether its data will go without any further delete: its claim is gone, or about to be.
    pub fn is_being_reclaimed(&self, claim: Option<&Meta>) -> bool {
        let was_bound = self.spec.claim_ref.as_ref().is_some_and(|it| !it.uid.is_empty());
        self.goes_with_claim() && was_bound && claim.is_none_or(Meta::is_deleting)
    }

    /// The id by which a report knows its data.
    pub fn data_id(&self) -> String {
        self.ebs_id().map_or_else(|| kind::VOLUME.of(&self.meta).to_string(), str::to_owned)
    }

    pub fn is_retained_by_lastout(&self) -> bool {
        self.meta.annotation(FORMER_POLICY) == Some(DELETE)
    }

    /// Whether its owner gave it the policy `Delete`, though lastout may have changed that since.
    pub fn is_disposable(&self) -> bool {
        self.goes_with_claim() || self.is_retained_by_lastout()
    }
}

/// Whether `id` is this prefix and then only letters and digits. EC2 would take anything else for
/// a pattern.
pub(super) fn is_ec2_id(prefix: &str, id: &str) -> bool {
    id.strip_prefix(prefix).is_some_and(|rest| rest.chars().all(|c| c.is_ascii_alphanumeric()))
}

/// Whether a label names one node. CSI drivers for local disks each have a label of their own.
fn names_a_node(label: &str) -> bool {
    ["/hostname", "/node", "/nodename", "metadata.name"].iter().any(|end| label.ends_with(end))
}

impl Kube {
    /// Lets a volume outlive its claim, and notes the policy that it had.
    pub async fn retain_volume(&self, permit: &Permit, volume: &Meta) -> Result<(), Fault> {
        self.set_policy(permit, volume, "Retain", Some(DELETE)).await
    }

    /// Gives a volume that lastout has retained its policy `Delete` back.
    pub async fn unretain_volume(&self, permit: &Permit, volume: &Meta) -> Result<(), Fault> {
        self.set_policy(permit, volume, DELETE, None).await
    }

    async fn set_policy(
        &self,
        permit: &Permit,
        volume: &Meta,
        policy: &str,
        former: Option<&str>,
    ) -> Result<(), Fault> {
        let patch = json!({"metadata": {"annotations": {FORMER_POLICY: former}}, "spec": {"persistentVolumeReclaimPolicy": policy}});
        self.update(permit, &kind::VOLUME.of(volume), &volume.resource_version, patch).await
    }
}
