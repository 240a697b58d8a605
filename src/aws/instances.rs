//! EC2 instances: what lastout reads of one, and the ways to list them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws_sdk_ec2::types::InstanceAttributeName::{DisableApiStop, DisableApiTermination};
use aws_sdk_ec2::types::{Filter, InstanceLifecycleType, InstanceStateName};
use internment::ArcIntern;
use jiff::Timestamp;

use super::calls::{by_values, ec2_tags, filter, flattened, tag_filter, timestamp, whole};
use super::client::Aws;
use super::quotas;
use super::tag::{
    CLUSTER_TAG_PREFIX, EKS_CLUSTER_TAG, KARPENTER_CLUSTER_TAG, NODE_GROUP_TAG, POOL_TAGS,
    SCALING_GROUP_TAG, Tags, clusters_named,
};
use crate::cause::InstanceProtection;
use crate::cost::{Cost, prices};
use crate::engine::{Fault, Operation};
use crate::item::{Handle, Subject};
use crate::plan::{ClusterName, Region};
use crate::words;

const DESCRIBE: Operation = Operation::limited("ec2:DescribeInstances", quotas::EC2_READ);
const DESCRIBE_ATTRIBUTE: Operation =
    Operation::limited("ec2:DescribeInstanceAttribute", quotas::EC2_READ);
const NOT_TERMINATED: [&str; 5] = ["pending", "running", "stopping", "stopped", "shutting-down"];

/// The kind of every subject whose removal terminates an instance.
pub const INSTANCE: &str = "instance";

/// An EC2 instance, reduced to the fields that lastout decides or reports by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub state: InstanceState,
    pub tags: Tags,
    pub vpc: Option<String>,
    pub launched: Option<Timestamp>,
    /// Its private DNS name, after which EKS names its Node.
    pub private_dns: Option<String>,
    /// Its instance type, such as `m5.large`.
    pub size: String,
    pub is_spot: bool,
    /// Whether an AWS service runs it, as EKS Auto Mode runs its own.
    pub is_managed: bool,
    /// The ARN of its instance profile.
    pub profile: Option<ArcIntern<String>>,
    /// The volumes, other than its root, that EC2 deletes together with it.
    pub disks: Box<[String]>,
}

impl InstanceProtection {
    /// Why the instance stays, and the command that changes that.
    pub fn words(self, id: &str, region: &Region) -> String {
        let name = if self == Self::Stop { "stop" } else { "termination" };
        format!(
            "it has {name} protection. If it is to go: `aws ec2 modify-instance-attribute --instance-id {id} --no-disable-api-{name} --region {region}`"
        )
    }
}

/// An instance's state in EC2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InstanceState {
    Pending,
    /// Running, or a state that this version does not know: running is the careful guess.
    #[default]
    Running,
    /// Stopped or stopping.
    Stopped,
    ShuttingDown,
    Terminated,
}

impl InstanceState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::ShuttingDown => "shutting down",
            Self::Terminated => "terminated",
        }
    }
}

impl Aws {
    /// Reads those of these instances that EC2 still knows, and returns them by id.
    pub async fn hosts(
        &self,
        ids: impl Iterator<Item = String>,
    ) -> Result<BTreeMap<String, Arc<Instance>>, Fault> {
        let found = self.instances_by_id(&Vec::from_iter(ids.collect::<BTreeSet<_>>())).await?;
        Ok(found.into_iter().map(|it| (it.id.clone(), Arc::new(it))).collect())
    }

    /// Instances that are not terminated and have a tag with one of these keys.
    pub async fn instances_with_tag_key(&self, keys: &[&str]) -> Result<Vec<Instance>, Fault> {
        self.unterminated(vec![filter("tag-key", keys)]).await
    }

    /// Instances that are not terminated and have the cluster's tag, whatever its value.
    pub async fn instances_of(&self, cluster: &ClusterName) -> Result<Vec<Instance>, Fault> {
        self.instances_with_tag_key(&[&format!("{CLUSTER_TAG_PREFIX}{cluster}")]).await
    }

    /// The instances that are not terminated and whose tags name the cluster, whoever has made them.
    pub async fn instances_naming(&self, cluster: &ClusterName) -> Result<Vec<Instance>, Fault> {
        let lists = naming(cluster).map(|filter| self.unterminated(vec![filter]));
        let mut found = flattened(lists).await?;
        found.retain(|it| it.names(cluster));
        found.sort_by(|one, other| one.id.cmp(&other.id));
        found.dedup_by(|one, other| one.id == other.id);
        Ok(found)
    }

    /// Whether EC2 lists any instance whose tags name the cluster, even a terminated one.
    pub async fn remembers(&self, cluster: &ClusterName) -> Result<bool, Fault> {
        for filter in naming(cluster) {
            if !self.instances_keeping(&[filter], |it| it.names(cluster)).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Members of node groups and Auto Scaling groups that have this tag and are not terminated.
    pub async fn members_tagged(&self, key: &str, value: &str) -> Result<Vec<Instance>, Fault> {
        let in_a_group = filter("tag-key", &[NODE_GROUP_TAG, SCALING_GROUP_TAG]);
        let mut found = self.unterminated(vec![tag_filter(key, value), in_a_group]).await?;
        found.retain(|it| it.tags.get(key) == Some(value));
        Ok(found)
    }

    async fn unterminated(&self, mut filters: Vec<Filter>) -> Result<Vec<Instance>, Fault> {
        filters.push(filter("instance-state-name", &NOT_TERMINATED));
        let mut found = self.instances(&filters).await?;
        // Filters only narrow a listing.
        found.retain(|it| it.state != InstanceState::Terminated);
        Ok(found)
    }

    /// Lists which of these instances are terminated. It is the cheapest way to wait for a
    /// shutdown, since most answers are empty.
    pub async fn terminated_among(&self, ids: &[String]) -> Result<Vec<Instance>, Fault> {
        by_values("instance-id", ids, async |mut filters| {
            filters.push(filter("instance-state-name", &["terminated"]));
            self.instances(&filters).await
        })
        .await
    }

    /// Reads these instances through a filter, since one unknown id in `InstanceIds` fails the
    /// whole call.
    pub async fn instances_by_id(&self, ids: &[String]) -> Result<Vec<Instance>, Fault> {
        by_values("instance-id", ids, async |filters| self.instances(&filters).await).await
    }

    /// Reads whether an instance is protected. No listing shows that, so it takes two calls.
    pub async fn protection_of(&self, id: &str) -> Result<Option<InstanceProtection>, Fault> {
        use InstanceProtection::{Stop, Termination};
        let has = async |protection| {
            let read = self.limiter.read(DESCRIBE_ATTRIBUTE, async || {
                let request = self.ec2.describe_instance_attribute().instance_id(id);
                let ask = |attribute| request.attribute(attribute).send();
                let found = match protection {
                    Termination => ask(DisableApiTermination).await?.disable_api_termination,
                    Stop => ask(DisableApiStop).await?.disable_api_stop,
                };
                let is_on = found.and_then(|it| it.value);
                is_on.ok_or_else(|| Fault::transient("the answer does not say"))
            });
            Ok::<_, Fault>((Fault::unless_gone(read.await)? == Some(true)).then_some(protection))
        };
        let (termination, stop) = futures::try_join!(has(Termination), has(Stop))?;
        Ok(termination.or(stop))
    }

    /// Instances that are not terminated and have one of these instance profiles.
    pub async fn instances_with_profile(&self, arns: &[&str]) -> Result<Vec<Instance>, Fault> {
        let has_one =
            |it: &Instance| it.profile.as_ref().is_some_and(|arn| arns.contains(&arn.as_str()));
        self.instances_keeping(&[filter("instance-state-name", &NOT_TERMINATED)], has_one).await
    }

    async fn instances(&self, filters: &[Filter]) -> Result<Vec<Instance>, Fault> {
        self.instances_keeping(filters, |_| true).await
    }

    async fn instances_keeping(
        &self,
        filters: &[Filter],
        keep: impl Fn(&Instance) -> bool,
    ) -> Result<Vec<Instance>, Fault> {
        self.pages_keeping(DESCRIBE, keep, async |token| {
            let request = self.ec2.describe_instances().set_filters(Some(filters.to_vec()));
            let request = request.max_results(1000).set_next_token(token);
            let list =
                async |flag| Ok(request.clone().set_include_managed_resources(flag).send().await?);
            let page = self.including_managed(list).await?;
            let instances = page.reservations.map(|reservations| {
                reservations.into_iter().flat_map(|it| it.instances.unwrap_or_default()).collect()
            });
            Ok((whole(instances, Instance::from_sdk)?, page.next_token))
        })
        .await
    }
}

/// A filter for each tag by which an instance can name its cluster.
fn naming(cluster: &ClusterName) -> [Filter; 3] {
    let name = cluster.as_str();
    let by_key = filter("tag-key", &[format!("{CLUSTER_TAG_PREFIX}{name}")]);
    [by_key, tag_filter(EKS_CLUSTER_TAG, name), tag_filter(KARPENTER_CLUSTER_TAG, name)]
}

impl Instance {
    fn names(&self, cluster: &ClusterName) -> bool {
        clusters_named(&self.tags).any(|name| name == cluster.as_str())
    }

    pub fn node_group(&self) -> Option<&str> {
        self.tags.get(NODE_GROUP_TAG)
    }

    pub fn scaling_group(&self) -> Option<&str> {
        self.tags.get(SCALING_GROUP_TAG)
    }

    /// Its managed node group, or else its Auto Scaling group.
    pub fn group(&self) -> Option<&str> {
        self.node_group().or(self.scaling_group())
    }

    /// Its Karpenter NodePool or Provisioner. The name may be blank: one version wrote it so.
    pub fn pool(&self) -> Option<&str> {
        POOL_TAGS.iter().find_map(|key| self.tags.get(key))
    }

    pub fn subject(&self) -> Subject {
        let about = format!("{} {}", self.state.name(), self.size);
        let group = self.group().map(words::group);
        Subject::new(INSTANCE, &self.id)
            .in_pool(group.or(self.pool().map(words::pool)))
            .about(about.trim_end())
            .created(self.launched)
            .costing(self.cost())
            .tagged(&self.tags)
            .with_handle(Handle::Instance)
    }

    fn cost(&self) -> Cost {
        match self.state {
            // Only its disks bill, and no listing of instances has their sizes.
            InstanceState::Stopped => Cost::UNPRICED,
            _ if self.is_spot => prices::instance(&self.size).at_most(),
            _ => prices::instance(&self.size),
        }
    }

    pub fn is_deleting(&self) -> bool {
        matches!(self.state, InstanceState::ShuttingDown | InstanceState::Terminated)
    }

    fn from_sdk(instance: aws_sdk_ec2::types::Instance) -> Option<Self> {
        let mappings = instance.block_device_mappings.into_iter().flatten();
        let disks = mappings.filter(|it| it.device_name != instance.root_device_name);
        let disks =
            disks.filter_map(|it| it.ebs.filter(|ebs| ebs.delete_on_termination == Some(true)));
        Some(Self {
            disks: disks.filter_map(|it| it.volume_id).collect(),
            profile: instance.iam_instance_profile.and_then(|it| it.arn).map(ArcIntern::new),
            id: instance.instance_id?,
            state: match instance.state?.name? {
                InstanceStateName::Pending => InstanceState::Pending,
                InstanceStateName::Stopping | InstanceStateName::Stopped => InstanceState::Stopped,
                InstanceStateName::ShuttingDown => InstanceState::ShuttingDown,
                InstanceStateName::Terminated => InstanceState::Terminated,
                _ => InstanceState::Running,
            },
            tags: ec2_tags(instance.tags),
            vpc: instance.vpc_id.filter(|id| !id.is_empty()),
            launched: instance.launch_time.and_then(timestamp),
            private_dns: instance.private_dns_name.filter(|name| !name.is_empty()),
            size: instance.instance_type.map(|size| size.to_string()).unwrap_or_default(),
            is_spot: instance.instance_lifecycle == Some(InstanceLifecycleType::Spot),
            is_managed: instance.operator.and_then(|it| it.managed).unwrap_or(false),
        })
    }
}
