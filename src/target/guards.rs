//! Reasons to refuse a run before its first write. No flag turns one off.

use super::TargetError;
use crate::aws::{Cluster, ClusterState, Instance, Scope};
use crate::plan::{Account, ClusterSpec, Kind};

pub(super) const TAGS_UNCHECKABLE: &str =
    "the plan has `require_tags`, and EKS has no cluster to read them from";

/// What a preview showed that a run would do.
pub struct Reach {
    pub changes_anything: bool,
    pub has_unchecked_tags: bool,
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
        if found != Some(wanted.as_str()) {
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
pub fn no_other_control_plane(instances: &[Instance], scope: &Scope) -> Result<(), TargetError> {
    let tag = scope.cluster_tag();
    match instances.iter().find(|it| it.tags.has(&tag) && is_control_plane(it)) {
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

fn is_control_plane(instance: &Instance) -> bool {
    let has_role = instance.tags.iter().any(|(key, value)| {
        matches!(key, "k8s.io/role/master" | "k8s.io/role/control-plane")
            || (key == "sigs.k8s.io/cluster-api-provider-aws/role" && value == "control-plane")
    });
    has_role && !instance.is_going()
}

pub fn reach(reach: &Reach, spec: &ClusterSpec) -> Result<(), TargetError> {
    if reach.has_unchecked_tags && reach.changes_anything {
        let help = "review the preview, then run a plan without `require_tags`, such as `orphans`";
        return Err(TargetError::refused(TAGS_UNCHECKABLE, help));
    }
    if let Some(most) = spec.max_instances.filter(|most| reach.instances > *most as usize) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aws::InstanceState;
    use crate::testing::{self, instance, scope, tags};

    #[test]
    fn only_another_account_is_refused() {
        let [one, other] =
            ["111111111111", "222222222222"].map(|id| id.parse::<Account>().unwrap());
        assert_eq!(
            [None, Some(&one), Some(&other)].map(|it| account(it, &one).is_ok()),
            [true, true, false]
        );
    }

    #[test]
    fn every_required_tag_must_match() {
        for (required, passes) in
            [(("env", "ci"), true), (("env", "CI"), false), (("team", "ci"), false)]
        {
            let spec =
                ClusterSpec { require_tags: tags(&[required]).to_map(), ..ClusterSpec::default() };
            assert_eq!(
                cluster(&testing::cluster(), &spec, Kind::Live).is_ok(),
                passes,
                "{required:?}"
            );
        }
    }

    #[test]
    fn protection_stops_a_teardown_until_the_cluster_is_going_anyway() {
        for (kind, is_protected, state, passes) in [
            (Kind::Teardown, true, ClusterState::Active, false),
            (Kind::Teardown, true, ClusterState::Deleting, true),
            (Kind::Teardown, false, ClusterState::Active, true),
            (Kind::Live, true, ClusterState::Active, true),
        ] {
            let found = Cluster { state, is_protected, ..testing::cluster() };
            assert_eq!(
                cluster(&found, &ClusterSpec::default(), kind).is_ok(),
                passes,
                "{kind:?} {found:?}"
            );
        }
    }

    #[test]
    fn only_a_living_control_plane_of_this_name_counts() {
        let (ours, role) =
            (("kubernetes.io/cluster/c1", "owned"), "sigs.k8s.io/cluster-api-provider-aws/role");
        let kops = ("k8s.io/role/master", "1");
        for (pairs, state, passes) in [
            ([ours, kops], InstanceState::Stopped, false),
            ([ours, (role, "control-plane")], InstanceState::Running, false),
            ([ours, (role, "node")], InstanceState::Running, true),
            ([ours, ("Name", "control-plane")], InstanceState::Running, true),
            ([ours, kops], InstanceState::ShuttingDown, true),
            ([("kubernetes.io/cluster/c10", "owned"), kops], InstanceState::Running, true),
        ] {
            let found = Instance { tags: tags(&pairs), state, ..instance("i-1") };
            assert_eq!(no_other_control_plane(&[found], &scope()).is_ok(), passes, "{pairs:?}");
        }
    }

    #[test]
    fn a_run_may_reach_as_far_as_the_plan_allows_and_no_further() {
        let spec = ClusterSpec { max_instances: Some(2), ..ClusterSpec::default() };
        let modest = || Reach {
            changes_anything: true,
            has_unchecked_tags: false,
            instances: 2,
            own_machine: None,
        };
        let passes = |it: Reach| reach(&it, &spec).is_ok();
        assert!(passes(modest()) && passes(Reach { instances: 1, ..modest() }));
        assert!(passes(Reach { changes_anything: false, has_unchecked_tags: true, ..modest() }));
        assert!(!passes(Reach { has_unchecked_tags: true, ..modest() }));
        assert!(!passes(Reach { instances: 3, ..modest() }));
        assert!(!passes(Reach { own_machine: Some("i-1".into()), ..modest() }));
    }
}
