//! What a plan needs to be allowed. The lab runs a whole teardown with exactly this.
//!
//! Each action names its own needs. Here are those that several have in common.

use std::collections::{BTreeMap, BTreeSet};

use super::Plan;
use crate::plan::Kind;

/// IAM actions, separated by spaces.
pub(super) type Iam = &'static str;
/// Resources as `plural.group`, and verbs on them, each separated by spaces.
pub(super) type Rule<'a> = (&'a str, &'static str);

/// The last two look for evidence that a cluster which is gone was EKS's.
const ALWAYS: Iam = "eks:DescribeCluster eks:ListClusters ec2:DescribeInstances \
    ec2:DescribeSecurityGroups ec2:DescribeNetworkInterfaces";
pub(super) const NAMING_INTERFACES: Iam = "ec2:DescribeNetworkInterfaces ec2:CreateTags";
pub(super) const VOLUMES: Iam = "ec2:DescribeVolumes";
pub(super) const BALANCING: Iam = "elasticloadbalancing:DescribeLoadBalancers elasticloadbalancing:DescribeTargetGroups \
    elasticloadbalancing:DescribeTags elasticloadbalancing:DescribeLoadBalancerAttributes \
    elasticloadbalancing:DeleteLoadBalancer elasticloadbalancing:DeleteTargetGroup \
    ec2:DescribeSecurityGroups ec2:DescribeNetworkInterfaces ec2:DeleteSecurityGroup \
    ec2:RevokeSecurityGroupIngress ec2:RevokeSecurityGroupEgress";
pub(super) const LAUNCH: Iam = "ec2:DescribeLaunchTemplates ec2:DeleteLaunchTemplate iam:ListInstanceProfiles \
    iam:GetInstanceProfile iam:RemoveRoleFromInstanceProfile iam:DeleteInstanceProfile";
pub(super) const SCALING_GROUPS: Iam = "autoscaling:DescribeAutoScalingGroups ec2:DescribeSubnets";
pub(super) const CHILDREN: Iam =
    "eks:ListNodegroups eks:DescribeNodegroup eks:ListFargateProfiles eks:DescribeFargateProfile";
pub(super) const SWEEP: &[Iam] =
    &[BALANCING, LAUNCH, VOLUMES, SCALING_GROUPS, "ec2:DeleteNetworkInterface"];

const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
const WEBHOOKS: &str = "mutatingwebhookconfigurations.admissionregistration.k8s.io \
    validatingwebhookconfigurations.admissionregistration.k8s.io";
pub(super) const POOLS: &str = "nodepools.karpenter.sh provisioners.karpenter.sh";
pub(super) const CLASSES: &str =
    "ec2nodeclasses.karpenter.k8s.aws awsnodetemplates.karpenter.k8s.aws";
pub(super) const CLAIMS: &str = "nodeclaims.karpenter.sh machines.karpenter.sh";
pub(super) const GITOPS: &str = "applications.argoproj.io applicationsets.argoproj.io \
    kustomizations.kustomize.toolkit.fluxcd.io helmreleases.helm.toolkit.fluxcd.io";
pub(super) const STORAGE: &str = "persistentvolumes persistentvolumeclaims";
pub(super) const WORKLOADS: &str = "deployments.apps statefulsets.apps jobs.batch cronjobs.batch";
pub(super) const FRONTS: &str = "services ingresses.networking.k8s.io gateways.gateway.networking.k8s.io \
    targetgroupbindings.elbv2.k8s.aws";
pub(super) const API_SERVICES: &str = "apiservices.apiregistration.k8s.io";
/// To see what a delete would bring down, and to save the volumes among that.
const ADMITTING: &[Rule] = &[
    (STORAGE, "list"),
    ("persistentvolumes", "patch"),
    (WORKLOADS, "list"),
    (FRONTS, "list"),
    (API_SERVICES, "list"),
    ("namespaces replicasets.apps daemonsets.apps", "list"),
];
/// Argo CD keeps the names of clusters in Secrets.
pub(super) const SEEING_GITOPS: &[Rule] = &[(GITOPS, "list"), ("secrets", "list")];

/// To connect, and to tell whether a webhook is dead.
const LOOKING: &[Rule] = &[
    ("nodes endpointslices.discovery.k8s.io", "list"),
    (CRDS, "get list"),
    (WEBHOOKS, "list"),
    ("services", "get"),
];
const CLEARING: &[Rule] = &[(WEBHOOKS, "delete patch"), (CRDS, "patch")];
/// Under `watch`.
const ANNOUNCING: &[Rule] = &[("events", "create")];

#[derive(Clone, Default)]
pub struct Permissions {
    pub iam: BTreeSet<&'static str>,
    /// Verbs, by `plural.group`.
    pub rbac: BTreeMap<String, BTreeSet<&'static str>>,
}

impl Permissions {
    pub fn for_plan(plan: &Plan) -> Self {
        let mut all = Self::default();
        all.add_iam(&[ALWAYS]);
        all.add_rbac(LOOKING);
        if plan.kind == Kind::Teardown {
            all.add_rbac(CLEARING);
            all.add_rbac(ADMITTING);
            // For the verdict.
            all.iam.extend(Self::for_verifying().iam);
        } else {
            all.add_rbac(ANNOUNCING);
        }
        for Self { iam, rbac } in plan.graph.node_weights().map(|step| &step.action.needs) {
            all.iam.extend(iam);
            for (resource, verbs) in rbac {
                all.rbac.entry(resource.clone()).or_default().extend(verbs);
            }
        }
        all
    }

    /// For `verify` and `scan`.
    pub fn for_surveys() -> Self {
        let mut all = Self::for_verifying();
        all.add_iam(&["ec2:DescribeRegions"]);
        all
    }

    fn for_verifying() -> Self {
        let mut all = Self::default();
        all.add_iam(&[ALWAYS]);
        all.add_iam(SWEEP);
        all.reads_only()
    }

    pub fn reads_only(mut self) -> Self {
        self.iam.retain(|action| is_read(action));
        self.rbac.retain(|_, verbs| {
            verbs.retain(|verb| matches!(*verb, "get" | "list" | "watch"));
            !verbs.is_empty()
        });
        self
    }

    pub(super) fn add_iam(&mut self, iam: &[Iam]) {
        self.iam.extend(iam.iter().flat_map(|actions| actions.split_whitespace()));
    }

    pub(super) fn add_rbac(&mut self, rules: &[Rule<'_>]) {
        for (resources, verbs) in rules {
            for resource in resources.split_whitespace() {
                self.rbac.entry(resource.to_owned()).or_default().extend(verbs.split_whitespace());
            }
        }
    }
}

pub fn is_read(iam_action: &str) -> bool {
    [":Describe", ":List", ":Get"].iter().any(|verb| iam_action.contains(verb))
}
