//! Reasons to refuse a run before its first write. No flag turns one off.

use super::{Target, TargetError};
use crate::aws::{Aws, Cluster, ClusterState, Instance, Scope};
use crate::plan::{Account, ClusterSpec, Kind, Plan};

pub(super) const TAGS_UNCHECKABLE: &str =
    "the plan has `require_tags`, and EKS has no cluster to read them from";

/// What a preview showed that a run would do.
pub struct Reach {
    pub changes_anything: bool,
    pub instances: usize,
    /// The machine that this process runs on, if the run would retire it.
    pub own_machine: Option<String>,
}

pub fn account(wanted: Option<&Account>, actual: &Account) -> Result<(), TargetError> {
    match wanted {
        Some(wanted) if wanted != actual => Err(TargetError::refused(
            format!("the credentials are for account {actual}, not {wanted}"),
            "check AWS_PROFILE, --profile or the role that the job assumed",
        )),
        _ => Ok(()),
    }
}

pub(super) fn cluster(
    cluster: &Cluster,
    spec: &ClusterSpec,
    kind: Kind,
) -> Result<(), TargetError> {
    let name = &cluster.name;
    for (key, wanted) in &spec.require_tags {
        let found = cluster.tags.get(key);
        if found != Some(wanted) {
            let found = found.map_or("no such tag".to_owned(), |value| format!("{key}={value}"));
            return Err(TargetError::refused(
                format!("`require_tags` asks for {key}={wanted}, and cluster {name} has {found}"),
                "check that this is the cluster you meant",
            ));
        }
    }
    // Also when Terraform is to delete the cluster: it would find it gutted, and protected.
    if kind == Kind::Teardown && cluster.is_protected && cluster.state != ClusterState::Deleting {
        return Err(TargetError::refused(
            format!("cluster {name} has deletion protection"),
            format!(
                "if it is to go: aws eks update-cluster-config --name {name} --no-deletion-protection"
            ),
        ));
    }
    Ok(())
}

/// kOps and Cluster API tag their instances as EKS does, and EKS has never heard of their clusters.
pub(super) async fn no_other_control_plane(aws: &Aws, scope: &Scope) -> Result<(), TargetError> {
    let tag = scope.cluster_tag();
    let instances = aws.instances_with_tag_key(&[&tag]).await?;
    match instances.iter().find(|it| it.tags.contains_key(&tag) && is_control_plane(it)) {
        None => Ok(()),
        Some(instance) => Err(TargetError::refused(
            format!(
                "EKS has no cluster {}, but {} is the control plane of one by that name",
                scope.name, instance.id
            ),
            "that cluster is not EKS's; take it down with the tool that made it, such as kOps",
        )),
    }
}

pub fn is_control_plane(instance: &Instance) -> bool {
    let has_role = instance.tags.iter().any(|(key, value)| {
        matches!(key.as_str(), "k8s.io/role/master" | "k8s.io/role/control-plane")
            || (key == "sigs.k8s.io/cluster-api-provider-aws/role" && value == "control-plane")
    });
    has_role && !instance.is_going()
}

pub fn reach(reach: &Reach, target: &Target, plan: &Plan) -> Result<(), TargetError> {
    if target.has_unchecked_tags && reach.changes_anything {
        let help = "review the preview, then run a plan without `require_tags`, such as `orphans`";
        return Err(TargetError::refused(TAGS_UNCHECKABLE, help));
    }
    if let Some(most) = plan.cluster.max_instances.filter(|most| reach.instances > *most as usize) {
        return Err(TargetError::refused(
            format!(
                "the run would terminate {} instances, and `max_instances` is {most}",
                reach.instances
            ),
            "check that this is the cluster you meant, then raise `max_instances`",
        ));
    }
    match &reach.own_machine {
        None => Ok(()),
        Some(machine) => Err(TargetError::refused(
            format!("lastout is running on {machine}, which this plan would retire"),
            "run it outside the cluster, or on a node that is not Karpenter's",
        )),
    }
}
