//! What each action needs to be allowed. The lab runs a whole teardown with exactly this.

use std::collections::{BTreeMap, BTreeSet};

use crate::plan::{Action, Kind, Owner, Plan, Select};

/// IAM actions, separated by spaces.
type Iam = &'static str;
/// Resources as `plural.group`, and verbs on them, each separated by spaces.
type Rule = (&'static str, &'static str);

const ALWAYS: Iam = "eks:DescribeCluster eks:ListClusters ec2:DescribeInstances";
const TERMINATING: Iam = "ec2:TerminateInstances";
const NAMING_INTERFACES: Iam = "ec2:DescribeNetworkInterfaces ec2:CreateTags";
const VOLUMES: Iam = "ec2:DescribeVolumes";
const BALANCING: Iam = "elasticloadbalancing:DescribeLoadBalancers elasticloadbalancing:DescribeTargetGroups \
    elasticloadbalancing:DescribeTags elasticloadbalancing:DescribeLoadBalancerAttributes \
    elasticloadbalancing:DeleteLoadBalancer elasticloadbalancing:DeleteTargetGroup \
    ec2:DescribeSecurityGroups ec2:DescribeNetworkInterfaces ec2:DeleteSecurityGroup \
    ec2:RevokeSecurityGroupIngress ec2:RevokeSecurityGroupEgress";
const LAUNCH: Iam = "ec2:DescribeLaunchTemplates ec2:DeleteLaunchTemplate iam:ListInstanceProfiles \
    iam:GetInstanceProfile iam:RemoveRoleFromInstanceProfile iam:DeleteInstanceProfile";
const SCALING_GROUPS: Iam = "autoscaling:DescribeAutoScalingGroups ec2:DescribeSubnets";
const CHILDREN: Iam =
    "eks:ListNodegroups eks:DescribeNodegroup eks:ListFargateProfiles eks:DescribeFargateProfile";
const SWEEP: &[Iam] = &[BALANCING, LAUNCH, VOLUMES, SCALING_GROUPS, "ec2:DeleteNetworkInterface"];

const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
const WEBHOOKS: &str = "mutatingwebhookconfigurations.admissionregistration.k8s.io \
    validatingwebhookconfigurations.admissionregistration.k8s.io";
const POOLS: &str = "nodepools.karpenter.sh provisioners.karpenter.sh";
const CLASSES: &str = "ec2nodeclasses.karpenter.k8s.aws awsnodetemplates.karpenter.k8s.aws";
const CLAIMS: &str = "nodeclaims.karpenter.sh machines.karpenter.sh";
const GITOPS: &str = "applications.argoproj.io applicationsets.argoproj.io \
    kustomizations.kustomize.toolkit.fluxcd.io helmreleases.helm.toolkit.fluxcd.io";
const FRONTS: &str = "services ingresses.networking.k8s.io gateways.gateway.networking.k8s.io targetgroupbindings.elbv2.k8s.aws";
const WORKLOADS: &str = "deployments.apps statefulsets.apps jobs.batch cronjobs.batch";
const RELEASE: &str = "deployments.apps poddisruptionbudgets.policy services configmaps secrets serviceaccounts \
    roles.rbac.authorization.k8s.io rolebindings.rbac.authorization.k8s.io clusterroles.rbac.authorization.k8s.io \
    clusterrolebindings.rbac.authorization.k8s.io servicemonitors.monitoring.coreos.com";
const STORAGE: &str = "persistentvolumes persistentvolumeclaims";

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
const MACHINES: &[Rule] = &[("nodes", "list watch"), (CLAIMS, "list watch")];
const DRAINING: &[Rule] = &[
    ("nodes volumeattachments.storage.k8s.io", "list watch patch delete"),
    (CLAIMS, "list watch patch delete"),
    ("pods", "list watch delete"),
    ("pods/eviction", "create"),
    ("services poddisruptionbudgets.policy", "list"),
];
const SAVING: &[Rule] = &[(STORAGE, "list"), ("persistentvolumes", "patch")];

fn needs(action: &Action) -> (&'static [Iam], &'static [&'static [Rule]]) {
    match action {
        // Argo CD keeps the names of clusters in Secrets.
        Action::Freeze => (
            &[],
            &[&[
                (POOLS, "list patch"),
                (GITOPS, "list patch"),
                (CLAIMS, "list"),
                (CLASSES, "list"),
                ("secrets", "list"),
            ]],
        ),
        Action::DeleteLoadBalancers { .. } => (&[BALANCING], &[&[(FRONTS, "list patch delete")]]),
        Action::DeleteResources(_) => (&[], &[SAVING, &[(GITOPS, "list"), ("secrets", "list")]]),
        Action::DeleteWorkloads { .. } => (
            &[],
            &[
                SAVING,
                &[(WORKLOADS, "list delete"), ("pods", "list watch delete"), ("services", "list")],
            ],
        ),
        Action::DrainNodes { .. } => (&[TERMINATING, NAMING_INTERFACES, VOLUMES], &[DRAINING]),
        Action::TerminateOrphans { .. } => (&[TERMINATING, NAMING_INTERFACES], &[MACHINES]),
        Action::DeleteVolumes { .. } => {
            (&[VOLUMES, "ec2:DeleteVolume"], &[SAVING, &[(STORAGE, "delete")]])
        }
        Action::RemoveProvisioners => {
            (&[LAUNCH], &[&[(POOLS, "list patch delete"), (CLASSES, "list patch delete")]])
        }
        Action::DeleteKarpenter => {
            (&[], &[&[(RELEASE, "list delete"), ("secrets configmaps", "get")]])
        }
        Action::DeleteNodeGroups => (
            &[
                CHILDREN,
                SCALING_GROUPS,
                NAMING_INTERFACES,
                "eks:DeleteNodegroup eks:DeleteFargateProfile autoscaling:DeleteAutoScalingGroup",
            ],
            &[&[("pods", "get")]],
        ),
        Action::SweepLeftovers => (SWEEP, &[]),
        Action::DeleteCluster => (&[CHILDREN, "eks:DeleteCluster"], &[]),
        Action::ClosingCheck { .. } => (&[VOLUMES], &[&[(STORAGE, "list")]]),
        Action::Thaw => (&[], &[]),
    }
}

#[derive(Default)]
pub struct Permissions {
    pub iam: BTreeSet<&'static str>,
    /// Verbs, by `plural.group`.
    pub rbac: BTreeMap<String, BTreeSet<&'static str>>,
}

impl Permissions {
    pub fn for_plan(plan: &Plan) -> Self {
        let mut all = Self::default();
        all.add(
            &[ALWAYS],
            if plan.kind == Kind::Teardown { &[LOOKING, CLEARING] } else { &[LOOKING, ANNOUNCING] },
        );
        for (step, _) in plan.steps() {
            let (iam, rules) = needs(&step.action);
            all.add(iam, rules);
            if step.action == Action::SweepLeftovers && plan.kind == Kind::Live {
                all.add(&["elasticloadbalancing:DescribeTargetHealth"], &[]);
            }
            if let Action::DrainNodes { select: Some(select), .. } = &step.action {
                all.add_for(select);
            }
            let Action::DeleteResources(options) = &step.action else { continue };
            for kind in &options.kinds {
                // RBAC knows only plurals, and that of a Kind cannot be told without the cluster.
                let plural = if kind.name.contains(char::is_uppercase) { "*" } else { &kind.name };
                let patch = (!options.force_finalizers.is_empty()).then_some("patch");
                all.rbac
                    .entry(format!("{plural}.{}", kind.group))
                    .or_default()
                    .extend(["list", "delete"].into_iter().chain(patch));
            }
        }
        all
    }

    fn add_for(&mut self, select: &Select) {
        if select.pool_deleted {
            self.add(&[], &[&[(POOLS, "list patch"), ("namespaces", "get")]]);
        }
        if select.owner == Owner::Any {
            self.add(&[SCALING_GROUPS, "autoscaling:TerminateInstanceInAutoScalingGroup"], &[]);
        }
    }

    /// For `verify` and `scan`.
    pub fn for_surveys() -> Self {
        let mut all = Self::default();
        all.add(&[ALWAYS, "ec2:DescribeRegions"], &[]);
        all.add(SWEEP, &[]);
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

    fn add(&mut self, iam: &[Iam], rules: &[&[Rule]]) {
        self.iam.extend(iam.iter().flat_map(|actions| actions.split_whitespace()));
        for (resources, verbs) in rules.concat() {
            for resource in resources.split_whitespace() {
                self.rbac.entry(resource.to_owned()).or_default().extend(verbs.split_whitespace());
            }
        }
    }
}

pub fn is_read(iam_action: &str) -> bool {
    [":Describe", ":List", ":Get"].iter().any(|verb| iam_action.contains(verb))
}
