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

/// Holds the reclaim policy that a volume had before lastout made it `Retain`.
const SAVED: &str = "lastout.sh/reclaim-policy";
const DELETE: &str = "Delete";
const AUTO_MODE_DRIVER: &str = "ebs.csi.eks.amazonaws.com";
pub const EBS_DRIVER: &str = "ebs.csi.aws.com";
pub const EBS_ATTACHER_FINALIZER: &str = "external-attacher/ebs-csi-aws-com";

pub type Attachment = Object<AttachmentSpec>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSpec {
    pub attacher: String,
    pub node_name: String,
    pub source: AttachmentSource,
}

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

pub type PersistentVolume = Object<VolumeSpec>;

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
    let (volumes, claims) = try_join(
        kube.list::<PersistentVolume>(&kind::VOLUME),
        kube.list_metadata(&kind::VOLUME_CLAIM),
    )
    .await?;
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
        let csi = self
            .spec
            .csi
            .as_ref()
            .filter(|csi| [EBS_DRIVER, AUTO_MODE_DRIVER].contains(&csi.driver.as_str()));
        let in_tree = self.spec.aws_elastic_block_store.as_ref().map(|it| &it.volume_id);
        let id = csi.map(|csi| &csi.volume_handle).or(in_tree)?.rsplit('/').next()?;
        // EC2 would take anything else for a pattern.
        id.strip_prefix("vol-")
            .is_some_and(|digits| digits.chars().all(|c| c.is_ascii_alphanumeric()))
            .then_some(id)
    }

    /// Its driver and its handle, if it has any.
    pub fn storage(&self) -> Option<(&str, String)> {
        let csi = self.spec.csi.as_ref().map(|it| (it.driver.as_str(), it.volume_handle.clone()));
        csi.or(self.spec.nfs.as_ref().map(|it| ("NFS", format!("{}:{}", it.server, it.path))))
    }

    /// Whether its data lies on the own disk of a node that it names.
    pub fn is_local(&self) -> bool {
        let is_on_disk = self.spec.local.is_some() || self.spec.host_path.is_some();
        self.pins().any(|(key, _)| is_on_disk || names_a_node(key))
    }

    /// Whether its data lies on this Node's own disk.
    pub fn lies_on(&self, node: &Meta) -> bool {
        let is_its = |key: &str, value: &str| {
            let label =
                if key == "metadata.name" { Some(node.name.as_str()) } else { node.label(key) };
            label == Some(value)
        };
        let keys: BTreeSet<_> = self.pins().map(|(key, _)| key).collect();
        let fits =
            |key: &&str| self.pins().any(|(other, value)| other == *key && is_its(key, value));
        self.is_local() && keys.iter().all(fits)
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
        self.meta.annotation(SAVED) == Some(DELETE)
    }

    /// Whether its owner gave it the policy `Delete`, though lastout may have changed that since.
    pub fn is_disposable(&self) -> bool {
        self.goes_with_claim() || self.is_retained_by_lastout()
    }
}

/// CSI drivers for local disks each have a label of their own.
fn names_a_node(label: &str) -> bool {
    ["/hostname", "/node", "/nodename", "metadata.name"].iter().any(|end| label.ends_with(end))
}

impl Kube {
    /// Lets a volume outlive its claim, and notes the policy that it had.
    pub async fn retain_volume(&self, permit: &Permit, volume: &Meta) -> Result<(), Fault> {
        self.set_policy(permit, volume, "Retain", Some(DELETE)).await
    }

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
        let patch = json!({"metadata": {"annotations": {SAVED: former}}, "spec": {"persistentVolumeReclaimPolicy": policy}});
        self.update(permit, &kind::VOLUME.of(volume), &volume.resource_version, patch).await
    }
}
