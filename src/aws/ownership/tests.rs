use super::*;
use crate::aws::InstanceState;
use crate::testing::{instance, scope};

fn with_tag(key: &str, value: &str) -> Instance {
    let mut instance = instance("i-1");
    instance.tags.insert(key.into(), value.into());
    instance
}

fn without_tag(key: &str) -> Instance {
    let mut instance = instance("i-1");
    instance.tags.remove(key).unwrap();
    instance
}

#[test]
fn the_whole_proof_owns_an_instance() {
    let mut alpha = without_tag("karpenter.sh/nodepool");
    alpha.tags.insert("karpenter.sh/provisioner-name".into(), String::new());
    let dying = Instance { vpc: None, state: InstanceState::ShuttingDown, ..instance("i-1") };
    for owned in [instance("i-1"), alpha, dying, with_tag("eks:eks-cluster-name", "c1")] {
        assert_eq!(*scope().own_instance(&owned).unwrap(), owned);
    }
}

#[test]
fn each_gap_in_the_proof_is_a_veto() {
    let key = "kubernetes.io/cluster/c1";
    let elsewhere = |found: &str| Veto::OtherVpc { found: found.into(), expected: "vpc-1".into() };
    let dying = InstanceState::ShuttingDown;
    let cases = [
        (without_tag(key), Veto::NoClusterTag(key.into())),
        (with_tag(key, "shared"), Veto::NotOwned { key: key.into(), value: "shared".into() }),
        (with_tag(key, "Owned"), Veto::NotOwned { key: key.into(), value: "Owned".into() }),
        (without_tag("karpenter.sh/nodepool"), Veto::NoPoolTag),
        (with_tag("aws:autoscaling:groupName", "g"), Veto::GroupMember("g".into())),
        (with_tag("eks:nodegroup-name", "g"), Veto::GroupMember("g".into())),
        (Instance { is_managed: true, ..instance("i-1") }, Veto::Managed),
        (with_tag("eks:kubernetes-node-pool-name", "system"), Veto::Managed),
        (with_tag("kubernetes.io/cluster/c10", "owned"), Veto::OtherCluster("c10".into())),
        (with_tag("eks:eks-cluster-name", "C1"), Veto::OtherCluster("C1".into())),
        (Instance { vpc: Some("vpc-2".into()), ..instance("i-1") }, elsewhere("vpc-2")),
        (
            Instance { vpc: Some("vpc-2".into()), state: dying, ..instance("i-1") },
            elsewhere("vpc-2"),
        ),
        (Instance { vpc: None, ..instance("i-1") }, elsewhere("no known VPC")),
    ];
    for (instance, veto) in cases {
        assert_eq!(scope().own_instance(&instance), Err(veto));
    }
}

#[test]
fn any_vpc_will_do_once_the_clusters_is_unknown() {
    let elsewhere = Instance { vpc: Some("vpc-2".into()), ..instance("i-1") };
    assert!(Scope { vpc: None, ..scope() }.own_instance(&elsewhere).is_ok());
}
