//! Each proof of ownership, whole and with each part broken.

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_sdk_route53::types::{ResourceRecord, ResourceRecordSet};

use super::balancer::Balancer;
use super::dns_record;
use super::instance_profile::InstanceProfile;
use super::interface::Interface;
use super::kind::{Detail, Resource};
use super::launch_template::LaunchTemplate;
use super::log_group::LogGroup;
use super::oidc_provider::OidcProvider;
use super::scaling_group::{self, ScalingGroup};
use super::security_group::SecurityGroup;
use super::target_group::TargetGroup;
use super::volume::{self, EbsVolume};
use crate::aws::tag::*;
use crate::aws::{Cluster, Instance, InstanceState, Registry, Scope};
use crate::item::Veto;
use crate::testing::{at, cluster, instance, scope, tags};

fn plus(old: &Tags, key: &str, value: &str) -> Tags {
    tags(&old.iter().chain([(key, value)]).collect::<Vec<_>>())
}

fn minus(old: &Tags, key: &str) -> Tags {
    assert!(old.has(key));
    tags(&old.iter().filter(|(it, _)| *it != key).collect::<Vec<_>>())
}

fn with_tag(key: &str, value: &str) -> Instance {
    let mut instance = instance("i-1");
    instance.tags = plus(&instance.tags, key, value);
    instance
}

fn without_tag(key: &str) -> Instance {
    let mut instance = instance("i-1");
    instance.tags = minus(&instance.tags, key);
    instance
}

#[test]
fn the_whole_proof_owns_an_instance() {
    let mut alpha = without_tag("karpenter.sh/nodepool");
    alpha.tags = plus(&alpha.tags, "karpenter.sh/provisioner-name", "");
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

fn gone() -> Scope {
    Scope::named(scope().cluster.name, scope().cluster.region)
}

#[test]
fn any_vpc_will_do_once_the_clusters_is_unknown() {
    let elsewhere = Instance { vpc: Some("vpc-2".into()), ..instance("i-1") };
    assert!(gone().own_instance(&elsewhere).is_ok());
}

const OWNED: (&str, &str) = ("kubernetes.io/cluster/c1", "owned");
const CLASS: (&str, &str) = (CLASS_TAG, "default");
const POOL: (&str, &str) = ("karpenter.sh/nodepool", "default");
const HERE: (&str, &str) = (REGION_TAG, "eu-west-1");

fn resource(detail: impl Detail, name: &str, pairs: &[(&str, &str)]) -> Resource {
    Resource {
        id: name.into(),
        name: name.into(),
        tags: tags(pairs),
        vpc: None,
        created: None,
        detail: Arc::new(detail),
    }
}

fn interface(host: Option<Instance>, pairs: &[(&str, &str)]) -> Resource {
    resource(Interface { host: host.map(Into::into), ..Interface::default() }, "aws-K8S-i-1", pairs)
}

fn group(name: &str, pairs: &[(&str, &str)]) -> Resource {
    resource(ScalingGroup::default(), name, pairs)
}

/// A resource of each kind, for each of its proofs, with no tag that the proof can do without.
fn proven() -> Vec<Resource> {
    let balancer = Balancer::default;
    let firewall = SecurityGroup::default;
    let template = || LaunchTemplate { is_managed: false };
    let profile =
        |path: &str| InstanceProfile { arn: String::new(), path: path.into(), roles: Vec::new() };
    vec![
        resource(
            balancer(),
            "b",
            &[(BALANCER_CLUSTER_TAG, "c1"), ("ingress.k8s.aws/stack", "a/b")],
        ),
        resource(
            TargetGroup { balancers: Vec::new() },
            "t",
            &[OWNED, ("kubernetes.io/service-name", "a/b")],
        ),
        resource(
            firewall(),
            "s",
            &[(BALANCER_CLUSTER_TAG, "c1"), ("elbv2.k8s.aws/resource", "backend-sg")],
        ),
        resource(firewall(), "k8s-elb-1", &[OWNED]),
        resource(firewall(), "eks-cluster-sg-c1-12", &[(EVIDENCE_TAG, "c1")]),
        resource(
            balancer(),
            "b",
            &[(KARPENTER_CLUSTER_TAG, "c1"), ("service.eks.amazonaws.com/stack", "a/b")],
        ),
        resource(
            Interface::default(),
            "Cilium-CNI (i-1)",
            &[("io.cilium/cilium-managed", "true"), ("io.cilium/cluster-name", "c1")],
        ),
        resource(
            Interface { host: Some(instance("i-1").into()), ..Interface::default() },
            "Cilium-CNI (i-1)",
            &[],
        ),
        interface(None, &[(CNI_CLUSTER_TAG, "c1")]),
        interface(None, &[OWNED, POOL]),
        interface(None, &[OWNED, ("eks:eni:owner", "eks-vpc-resource-controller")]),
        interface(Some(instance("i-1")), &[(CNI_INSTANCE_TAG, "i-1")]),
        resource(template(), "l", &[(TEMPLATE_CLUSTER_TAG, "c1")]),
        resource(template(), "l", &[(KARPENTER_CLUSTER_TAG, "c1"), CLASS]),
        resource(template(), "l", &[OWNED, POOL]),
        resource(profile("/"), "c1_12", &[OWNED, CLASS, HERE]),
        resource(profile("/karpenter/eu-west-1/c1/uid/"), "p", &[OWNED, CLASS, HERE]),
        group("g", &[OWNED]),
    ]
}

#[test]
fn each_proof_holds_whole_and_fails_with_any_part_missing_or_contradicted() {
    let is_owned = |resource: &Resource| scope().own(resource).is_ok();
    for whole in proven() {
        assert!(is_owned(&whole) && whole.concerns(&scope()), "{whole:?}");
        for key in whole.tags.keys() {
            let mut partial = whole.clone();
            partial.tags = minus(&whole.tags, key);
            assert!(!is_owned(&partial), "{partial:?}");
        }
        for (key, value) in [
            (OWNED.0, "shared"),
            ("kubernetes.io/cluster/c2", "owned"),
            ("eks:cluster-name", "c10"),
        ] {
            let mut disputed = whole.clone();
            disputed.tags = plus(&disputed.tags, key, value);
            assert!(!is_owned(&disputed), "{disputed:?}");
        }
        let in_vpc = |vpc: &str| Resource { vpc: Some(vpc.into()), ..whole.clone() };
        assert!(is_owned(&in_vpc("vpc-1")) && !is_owned(&in_vpc("vpc-2")));
        let mut other = scope();
        other.cluster.name = "c10".parse().unwrap();
        assert!(other.own(&whole).is_err() && !whole.concerns(&other), "{whole:?}");
    }
}

#[test]
fn the_right_tags_do_not_outweigh_the_wrong_name_host_or_manager() {
    let profile = |path: &str, name| {
        resource(
            InstanceProfile { arn: String::new(), path: path.into(), roles: Vec::new() },
            name,
            &[OWNED, CLASS, HERE],
        )
    };
    let managed = Interface { is_managed: true, ..Interface::default() };
    for stranger in [
        resource(SecurityGroup::default(), "eks-cluster-sg", &[OWNED]),
        profile("/", "c1_nodes"),
        profile("/", "c10_12"),
        profile("/team/", "c1_12"),
        profile("/karpenter/us-east-1/c1/uid/", "c1_12"),
        interface(Some(instance("i-2")), &[(CNI_INSTANCE_TAG, "i-1")]),
        interface(Some(without_tag(OWNED.0)), &[(CNI_INSTANCE_TAG, "i-1")]),
        resource(managed, "eni-1", &[(CNI_CLUSTER_TAG, "c1")]),
        resource(LaunchTemplate { is_managed: true }, "l", &[OWNED, POOL]),
        group("g", &[OWNED, (NODE_GROUP_TAG, "system")]),
        resource(EbsVolume::default(), "vol-1", &[OWNED, POOL]),
    ] {
        assert!(scope().own(&stranger).is_err(), "{stranger:?}");
    }
}

#[test]
fn a_volume_is_owned_by_its_handle_and_never_by_its_tags() {
    let volume = |is_managed, id, pairs| {
        resource(EbsVolume { is_managed, ..EbsVolume::default() }, id, pairs)
    };
    let is_owned = |resource| volume::own(&scope(), &resource, &BTreeSet::from(["vol-1"])).is_ok();
    assert!(is_owned(volume(false, "vol-1", &[])));
    assert!(!is_owned(volume(false, "vol-2", &[OWNED])));
    assert!(!is_owned(volume(false, "vol-1", &[(OWNED.0, "shared")])));
    assert!(!is_owned(volume(true, "vol-1", &[])));
    assert!(!is_owned(group("vol-1", &[])));
}

#[test]
fn a_member_is_owned_through_a_group_of_this_cluster() {
    let managed =
        |name, cluster| group(name, &[(NODE_GROUP_TAG, "system"), (EKS_CLUSTER_TAG, cluster)]);
    let groups = [
        group("own", &[OWNED]),
        managed("managed", "c1"),
        managed("theirs", "c2"),
        group("plain", &[]),
        group("nameless", &[(NODE_GROUP_TAG, "system")]),
    ];
    let member = |name| Instance { tags: tags(&[(SCALING_GROUP_TAG, name)]), ..instance("i-1") };
    let is_owned =
        |instance: Instance| scaling_group::own_member(&scope(), &instance, &groups).is_ok();
    assert_eq!(
        ["own", "managed", "theirs", "plain", "nameless", "unknown"].map(member).map(is_owned),
        [true, true, false, false, false, false]
    );
    assert!(!is_owned(Instance { is_managed: true, ..member("own") }));
    assert!(!is_owned(Instance { vpc: Some("vpc-2".into()), ..member("own") }));
    assert!(!is_owned(Instance {
        tags: tags(&[(SCALING_GROUP_TAG, "own"), (OWNED.0, "shared")]),
        ..instance("i-1")
    }));
}

#[test]
fn a_namesake_is_not_the_pinned_cluster() {
    assert!(scope().own_cluster(cluster()).is_some());
    assert!(scope().own_cluster(Cluster { created: at(0), ..cluster() }).is_none());
    assert!(scope().own_cluster(Cluster { name: "c2".parse().unwrap(), ..cluster() }).is_none());
    assert_eq!(instance("i-1").pool(), Some("default"));
}

#[test]
fn the_cnis_tags_prove_nothing_without_its_description() {
    let users = Resource { name: "database".into(), ..interface(None, &[(CNI_CLUSTER_TAG, "c1")]) };
    assert!(users.concerns(&scope()) && scope().own(&users).is_err());
}

#[test]
fn a_sign_of_life_vetoes_its_own_vpc_and_what_is_in_none() {
    let alive = [("vpc-1".to_owned(), "i-9".to_owned())].into();
    let scope = gone();
    scope.facts.borrow_mut().alive = alive;
    let veto = Veto::Alive { vpc: "vpc-1".into(), sign: "i-9".into() };
    assert_eq!(scope.own_instance(&instance("i-1")), Err(veto));
    assert!(scope.own_instance(&Instance { vpc: Some("vpc-2".into()), ..instance("i-1") }).is_ok());
    let template = resource(LaunchTemplate { is_managed: false }, "l", &[OWNED, POOL]);
    assert_eq!(scope.own(&template).err(), Some(Veto::Namesake("vpc-1".into())));
}

#[test]
fn ekss_group_is_the_one_that_eks_has_named() {
    let group = resource(SecurityGroup::default(), "eks-cluster-sg-c1-12", &[(EVIDENCE_TAG, "c1")]);
    let mut scope = scope();
    scope.cluster.security_group = Some("sg-of-a-namesake".into());
    assert!(scope.own(&group).is_err());
}

#[test]
fn only_the_exact_names_are_a_clusters_log_groups() {
    let mut scope = scope();
    scope.options.also = ["log-groups"].into();
    for (name, is_owned) in [
        ("/aws/eks/c1/cluster", true),
        ("/aws/containerinsights/c1/host", true),
        ("/aws/eks/c1-2/cluster", false),
        ("/aws/eks/c1/cluster/old", false),
        ("/aws/eks/c1/app", false),
        ("/aws/containerinsights/c1/mine", false),
    ] {
        assert_eq!(
            scope.own(&resource(LogGroup::default(), name, &[])).is_ok(),
            is_owned,
            "{name}"
        );
    }
}

#[test]
fn an_oidc_provider_is_known_by_the_issuer_or_else_by_eksctls_tag_and_its_region() {
    let mut scope = scope();
    scope.options.also = ["oidc-provider"].into();
    let is_owned =
        |scope: &Scope, issuer, pairs| scope.own(&resource(OidcProvider, issuer, pairs)).is_ok();
    let (here, there, tagged) =
        ("oidc.eks.eu-west-1.test/id/A", "oidc.eks.us-east-1.test/id/B", [(EKSCTL_TAGS[0], "c1")]);
    assert!(
        is_owned(&scope, here, &tagged)
            && !is_owned(&scope, there, &tagged)
            && !is_owned(&scope, here, &[])
    );
    scope.cluster.issuer = Some(there.into());
    assert!(is_owned(&scope, there, &[]) && !is_owned(&scope, here, &tagged));
}

fn set(name: &str, of: &str, value: &str) -> ResourceRecordSet {
    let value = ResourceRecord::builder().value(value).build().unwrap();
    ResourceRecordSet::builder()
        .name(name)
        .r#type(of.into())
        .resource_records(value)
        .build()
        .unwrap()
}

#[test]
fn a_host_is_external_dnss_only_with_a_txt_record_in_one_of_its_forms() {
    let hosts = |text_name, text, prefix: &str, suffix: &str| {
        let sets = [
            set("web.x.", "CNAME", "lb"),
            set("a-web.x.", "CNAME", "other"),
            set(text_name, "TXT", text),
        ];
        let registry =
            Registry { prefix: prefix.into(), suffix: suffix.into(), ..Registry::default() };
        dns_record::hosts("Z", &sets, &[registry]).into_iter().map(|it| it.name).collect::<Vec<_>>()
    };
    let signed = "\"heritage=external-dns,external-dns/owner=default\"";
    for (name, prefix, suffix) in [
        ("web.x.", "", ""),
        ("cname-web.x.", "", ""),
        ("txt.cname-web.x.", "txt.", ""),
        ("cname-web-txt.x.", "", "-txt"),
        ("_cname.web.x.", "_%{record_type}.", ""),
    ] {
        assert_eq!(hosts(name, signed, prefix, suffix), ["web.x"], "{name}");
    }
    assert_eq!(hosts("a-web.x.", signed, "", ""), ["a-web.x"]);
    assert!(
        hosts("web.x.", "\"v=spf1\"", "", "").is_empty()
            && hosts("txt.web.x.", signed, "", "").is_empty()
    );
}

#[test]
fn a_wildcards_txt_record_has_its_replacement_however_route_53_spells_the_star() {
    let signed = set("cname-any.apps.x.", "TXT", "\"heritage=external-dns,external-dns/owner=c1\"");
    for (host, wildcard, is_found) in [
        ("*.apps.x.", "any", true),
        (r"\052.apps.x.", "any", true),
        ("*.apps.x.", "", false),
        ("web.apps.x.", "any", false),
    ] {
        let registry = Registry { wildcard: wildcard.into(), ..Registry::default() };
        let hosts =
            dns_record::hosts("Z", &[set(host, "CNAME", "lb"), signed.clone()], &[registry]);
        assert_eq!(hosts.len(), usize::from(is_found), "{host} {wildcard}");
    }
}
