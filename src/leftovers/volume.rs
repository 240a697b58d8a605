//! EBS volumes. No tag says whether their data may go: only a PersistentVolume does, or `also`.

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_sdk_ec2::types::{Filter, VolumeAttachmentState, VolumeState as SdkState};
use futures::future::ok;

use super::kind::{
    Calls, DeleteRequest, Detail, Family, Readiness, Resource, ResourceKind, Surroundings, Use,
    User,
};
use crate::aws::tag::{CSI_CLUSTER_TAG, DELETABLE_TAG, KARPENTER_CLUSTER_TAG, KEEP_TAG};
use crate::aws::{
    Aws, CREATE_TAGS, Instance, MOST_FILTER_VALUES, Owned, Scope, Tags, by_values, deleting,
    ec2_tags, filter, flattened, quotas, tag_filter, timestamp, whole,
};
use crate::cost::{Cost, prices};
use crate::engine::{Fault, Operation};
use crate::item::{Status, Subject, Veto};

pub const FAMILY: Family = Family("volumes");
/// The value of [`KEEP_TAG`] on a volume that a stranger has had attached. No word of `also`
/// deletes such a volume.
pub const IN_USE: &str = "in-use";
const DESCRIBE: Operation = Operation::limited("ec2:DescribeVolumes", quotas::EC2_READ);
const DELETE: Operation = Operation::limited("ec2:DeleteVolume", quotas::EC2_FREQUENT_WRITE);

pub static KIND: ResourceKind = ResourceKind {
    find: Some(|aws, ids| Box::pin(list_by(aws, "volume-id", ids))),
    reads: &[DESCRIBE],
    writes: &[DELETE],
    holds_data: true,
    removed_by: "delete-volumes",
    is_swept: false,
    request: Some("volumes"),
    examine: Some(|aws, owned| Box::pin(examine(aws, owned))),
    uses: Some(|inquiry| Box::pin(ok(inquiry.about.iter().flat_map(uses).collect()))),
    tagged_by: Some(CREATE_TAGS),
    ..ResourceKind::new("volume", FAMILY, |aws, scope| Box::pin(list(aws, scope)))
};

/// What to say first of a volume that is called kept, if it may yet go with its claim while the cluster lasts.
pub fn caveat(id: &str, scope: &Scope) -> &'static str {
    let facts = scope.facts.borrow();
    let is_disposable = facts.disposable.contains(id) && !facts.retained.contains(id);
    if is_disposable && !scope.options.ends_the_cluster() && !scope.is_gone() {
        "only until Terraform or anybody deletes its claim or namespace; "
    } else {
        ""
    }
}

/// The detail of an EBS volume.
#[derive(Clone, Debug, Default)]
pub struct EbsVolume {
    pub gib: i32,
    pub cost: Cost,
    pub is_managed: bool,
    pub state: VolumeState,
    pub attached_to: Vec<String>,
    /// The instances that it is attached to. They are read only for the cluster's own volumes.
    pub(super) hosts: Vec<Arc<Instance>>,
    /// Whether EC2 deletes it with its instance, as it does a root volume.
    pub deletes_on_termination: bool,
    /// Whether its PersistentVolume has the policy `Delete`, so that its data may go.
    pub(super) has_delete_policy: bool,
}

/// A volume's state in EC2, reduced to what matters for a delete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VolumeState {
    /// Attached, or still being created.
    #[default]
    InUse,
    Available,
    Deleting,
}

impl Detail for EbsVolume {
    fn kind(&self) -> &'static ResourceKind {
        &KIND
    }

    fn cost(&self) -> Cost {
        self.cost
    }

    fn prove(&self, it: &Resource, scope: &Scope) -> Result<(), Veto> {
        let why = "it may hold data, and only `delete-volumes` or `also` deletes that";
        let why = &format!("{}{why}", caveat(&it.id, scope));
        if self.has_delete_policy {
            // The reclaim policy is both the proof and the request.
        } else if self.has_lasting_proof(it, scope) {
            KIND.if_requested(scope, why, command(&it.id, scope))?;
        } else if has_had_a_record(&it.id, scope) {
            KIND.if_requested_in_time(scope, why, command(&it.id, scope))?;
        } else {
            return Err(Veto::Data);
        }
        if self.is_managed { Err(Veto::Managed) } else { Ok(()) }
    }

    fn has_lasting_proof(&self, it: &Resource, scope: &Scope) -> bool {
        let marks = ["CSIVolumeName", "kubernetes.io/created-for/pv/name"];
        scope.is_tagged_deletable(&it.tags)
            || marks.iter().any(|mark| has_drivers_tags(it, scope, mark))
    }

    fn is_unretained(&self, it: &Resource, scope: &Scope) -> Result<(), Veto> {
        if it.tag(KEEP_TAG) == Some(IN_USE) {
            let why = "another cluster's instance has had it attached".to_owned();
            return Err(Veto::Retained { why, advice: format!("`{}`", command(&it.id, scope)) });
        }
        KIND.unless_retained(it, scope, &command(&it.id, scope))
    }

    fn readiness(&self, _: &Resource, _: Surroundings<'_>) -> Readiness {
        let is_deleting =
            |id: &String| self.hosts.iter().any(|it| it.id == *id && it.is_deleting());
        let hosts = self.attached_to.join(", ");
        match self.state {
            VolumeState::Available => Readiness::FREE,
            VolumeState::Deleting => Readiness::stays(Status::Waiting, deleting::RESOURCE),
            VolumeState::InUse if hosts.is_empty() => {
                Readiness::stays(Status::Kept, "it is in use")
            }
            VolumeState::InUse if self.attached_to.iter().all(is_deleting) => {
                Readiness::stays(Status::Waiting, format!("waiting for it to detach from {hosts}"))
            }
            VolumeState::InUse => {
                Readiness::stays(Status::Kept, format!("it is attached to {hosts}"))
            }
        }
    }

    fn hosts(&self) -> Vec<&Instance> {
        self.hosts.iter().map(AsRef::as_ref).collect()
    }

    fn concerns(&self, it: &Resource, scope: &Scope) -> bool {
        let facts = scope.facts.borrow();
        // While the driver lives to delete a reclaimed volume, that must not be called kept.
        let is_deleting = facts.reclaimed.contains(&it.id) && !scope.is_gone();
        !is_deleting && (it.names(scope) || has_had_a_record(&it.id, scope))
    }

    fn delete<'a>(
        &'a self,
        DeleteRequest { aws, permit, it, .. }: DeleteRequest<'a>,
    ) -> Calls<'a, ()> {
        aws.send(permit, DELETE.on(&it.id), aws.ec2.delete_volume().volume_id(&it.id).send())
    }

    fn goes_with_its_host(&self, _: &Resource) -> bool {
        self.state == VolumeState::Deleting
    }

    fn about(&self, _: &Resource) -> String {
        format!("{} GiB", self.gib)
    }
}

/// Whether this run has seen a PersistentVolume that names the volume.
fn has_had_a_record(id: &str, scope: &Scope) -> bool {
    let facts = scope.facts.borrow();
    facts.disposable.contains(id) || facts.retained.contains(id)
}

fn uses(it: &Resource) -> impl Iterator<Item = Use> {
    let hosts = it.detail().into_iter().flat_map(|volume: &EbsVolume| &volume.hosts);
    hosts.map(|host| it.use_by(User::Instance(Arc::clone(host))))
}

/// Whether the resource names the cluster and has the tag `mark`, in which a storage driver names
/// the object that it made the resource for.
pub fn has_drivers_tags(it: &Resource, scope: &Scope, mark: &str) -> bool {
    let is_named =
        [CSI_CLUSTER_TAG, KARPENTER_CLUSTER_TAG].iter().any(|key| scope.is_named_by(&it.tags, key));
    it.tags.has(mark) && (is_named || scope.has_tagged(&it.tags))
}

/// A filter for each tag by which a storage driver names the cluster. The last is EKS Auto Mode's.
pub fn by_drivers_tags(scope: &Scope) -> [Filter; 3] {
    let name = scope.cluster_name();
    let by_key = filter("tag-key", &[scope.cluster_tag()]);
    [by_key, tag_filter(CSI_CLUSTER_TAG, name), tag_filter(KARPENTER_CLUSTER_TAG, name)]
}

/// Adds a volume's claim to its subject, from its PersistentVolume or else from the driver's tags.
pub fn name_its_claim(subject: &mut Subject, scope: &Scope) {
    let recorded = scope.facts.borrow().claims.get(&subject.id).cloned();
    if subject.resource().is_some()
        && let Some(claim) = recorded.or_else(|| claim_in(&subject.tags))
    {
        subject.about = format!("{}, claim {claim}", subject.about);
    }
}

/// The claim that the driver has made a volume for, as `namespace/name`.
pub fn claim_in(tags: &Tags) -> Option<String> {
    let part = |name| tags.get(&format!("kubernetes.io/created-for/pvc/{name}"));
    Some(format!("{}/{}", part("namespace")?, part("name")?))
}

/// The command that deletes a volume by hand.
pub fn command(id: &str, scope: &Scope) -> String {
    format!("aws ec2 delete-volume --volume-id {id} --region {}", scope.cluster.region)
}

/// Proves that a volume is the cluster's to delete. `deletable` holds the handles of the
/// PersistentVolumes whose reclaim policy is `Delete`.
pub fn own(
    scope: &Scope,
    it: &Resource,
    deletable: &BTreeSet<&str>,
) -> Result<Owned<Resource>, Veto> {
    let volume = EbsVolume {
        has_delete_policy: deletable.contains(it.id.as_str()),
        ..it.detail().cloned().ok_or(Veto::Data)?
    };
    scope.own(&Resource { detail: Arc::new(volume), ..it.clone() })
}

/// Lists the volumes that are tagged for the cluster, some of them twice, or without a scope all
/// that are unattached. Root volumes and others that go with their instance are left out.
async fn list(aws: &Aws, scope: Option<&Scope>) -> Result<Vec<Resource>, Fault> {
    let mut queries = match scope {
        None => vec![filter("status", &["available"])],
        Some(scope) => {
            [&by_drivers_tags(scope)[..], &[tag_filter(DELETABLE_TAG, scope.cluster_name())]]
                .concat()
        }
    };
    // Unless it is given an option, the driver does not tag volumes with their cluster. So also ask
    // for each one that a PersistentVolume has named.
    if let Some(scope) = scope.filter(|it| KIND.is_requested(&it.options.also)) {
        let facts = scope.facts.borrow();
        let recorded = facts.disposable.union(&facts.retained);
        let ids: Vec<_> = recorded.filter(|id| id.starts_with("vol-")).collect();
        queries.extend(ids.chunks(MOST_FILTER_VALUES).map(|ids| filter("volume-id", ids)));
    }
    let lasts = |it: &Resource| {
        it.detail().is_some_and(|volume: &EbsVolume| !volume.deletes_on_termination)
    };
    flattened(queries.into_iter().map(|filter| describe(aws, vec![filter], lasts))).await
}

async fn examine(aws: &Aws, volumes: &mut [Resource]) -> Result<(), Fault> {
    let details = volumes.iter().filter_map(Resource::detail);
    let all = aws.hosts(details.flat_map(|it: &EbsVolume| it.attached_to.clone())).await?;
    for it in volumes {
        let volume: EbsVolume = it.detail().cloned().unwrap_or_default();
        let hosts = volume.attached_to.iter().filter_map(|id| all.get(id).cloned()).collect();
        it.detail = Arc::new(EbsVolume { hosts, ..volume });
    }
    Ok(())
}

/// Lists volumes by one of EC2's filters, such as `volume-id`.
pub async fn list_by(aws: &Aws, name: &str, values: &[String]) -> Result<Vec<Resource>, Fault> {
    by_values(name, values, |filters| describe(aws, filters, |_| true)).await
}

async fn describe(
    aws: &Aws,
    filters: Vec<Filter>,
    keep: impl Fn(&Resource) -> bool,
) -> Result<Vec<Resource>, Fault> {
    aws.pages_keeping(DESCRIBE, keep, async |token| {
        let request = aws.ec2.describe_volumes().set_filters(Some(filters.clone()));
        let request = request.max_results(500).set_next_token(token);
        let list =
            async |flag| Ok(request.clone().set_include_managed_resources(flag).send().await?);
        let page = aws.including_managed(list).await?;
        let mut volumes = page.volumes;
        if let Some(all) = &mut volumes {
            all.retain(|it| it.state != Some(SdkState::Deleted));
        }
        Ok((whole(volumes, resource)?, page.next_token))
    })
    .await
}

fn resource(it: aws_sdk_ec2::types::Volume) -> Option<Resource> {
    let id = it.volume_id?;
    let mut attachments = it.attachments.unwrap_or_default();
    attachments.retain(|it| it.state != Some(VolumeAttachmentState::Detached));
    let [gib, iops, throughput] = [it.size, it.iops, it.throughput].map(Option::unwrap_or_default);
    let detail = Arc::new(EbsVolume {
        cost: it
            .volume_type
            .map_or(Cost::UNPRICED, |it| prices::volume(it.as_str(), gib, iops, throughput)),
        has_delete_policy: false,
        hosts: Vec::new(),
        gib,
        state: match it.state? {
            SdkState::Available | SdkState::Error => VolumeState::Available,
            SdkState::Deleting => VolumeState::Deleting,
            _ => VolumeState::InUse,
        },
        is_managed: it.operator.and_then(|it| it.managed) == Some(true),
        deletes_on_termination: attachments.iter().any(|it| it.delete_on_termination == Some(true)),
        attached_to: attachments.into_iter().filter_map(|it| it.instance_id).collect(),
    });
    let created = it.create_time.and_then(timestamp);
    Some(Resource { name: id.clone(), id, tags: ec2_tags(it.tags), vpc: None, created, detail })
}
