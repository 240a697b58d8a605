//! Ways to furnish a world, for seeds and scenarios alike. The cluster is `c1`, and `c2` its neighbour.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::write::GzEncoder;
use jiff::SignedDuration;
use serde_json::{Value, json};

pub use super::aws_api::ENDPOINT;
pub use super::cloud::{CLUSTER, DELETE_ON_TERMINATION, FAILURE, STOP_PROTECTION, VPC};
use super::karpenter::CLASS_FINALIZER;
use super::kubernetes::{CLAIM_PROTECTION, PROVISIONER, VOLUME_PROTECTION};
use super::objects::KINDS;
pub use super::objects::{each, merged, text};
use super::operators::marks_of;
pub use super::operators::{PRUNING_FINALIZER, WIDGET_FINALIZER};
use super::{FINALIZER, Generation, Kubelet, Object, Sort, World};

pub const CLUSTER_TAG: &str = "kubernetes.io/cluster/c1";
pub const HOUR: i64 = 3600;
pub const STARTUP_TAINT: &str = "efs.csi.aws.com/agent-not-ready";

/// Any part may be empty.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub instance: String,
    pub node: String,
    pub claim: String,
}

/// Each of these is a part of a pod.
pub fn stops_in(seconds: u64) -> Value {
    json!({"metadata": {"annotations": {"model/stops-in": seconds.to_string()}}})
}

pub fn tolerant() -> Value {
    json!({"spec": {"tolerations": [{"operator": "Exists"}]}})
}

pub fn priority(class: &str) -> Value {
    json!({"spec": {"priorityClassName": class}})
}

pub fn pinned_to(machine: &Machine) -> Value {
    json!({"metadata": {"annotations": {"model/pinned": "true"}}, "spec": {"nodeName": machine.node}})
}

pub fn annotated(key: &str) -> Value {
    json!({"metadata": {"annotations": {key: "true"}}})
}

impl World {
    pub(super) fn found_cluster(&mut self) {
        self.make(Sort::Cluster, "c1", &[("env", "ci")]).created -= SignedDuration::from_hours(48);
        self.make(Sort::Cluster, "c2", &[]).is_ours = false;
        let tags = [("kubernetes.io/cluster/c2", "owned"), (self.generation.pool_label, "default")];
        self.make(Sort::Instance, "", &tags).is_ours = false;
        for name in ["kube-system", "app"] {
            let namespace = self.create("Namespace", name, &json!({}));
            self.judge.untouchable.insert(namespace.id());
        }
        self.install(self.generation);
        self.foreign_node("base", "");
    }

    /// Its CRDs, a class, and the pool `default`.
    pub fn install(&mut self, generation: &'static Generation) {
        for kind in [generation.pool, generation.claim, generation.class]
            .into_iter()
            .filter(|it| !it.is_empty())
        {
            self.define(kind, generation.version);
        }
        let finalizers =
            if generation.class == "EC2NodeClass" { vec![CLASS_FINALIZER] } else { Vec::new() };
        self.create(
            generation.class,
            "default",
            &json!({"metadata": {"finalizers": finalizers}, "spec": {}}),
        );
        self.create(generation.pool, "default", &generation.limit("100"));
    }

    pub fn define(&mut self, kind: &str, version: &str) {
        let (_, plural, api, _) = KINDS.iter().find(|it| it.0 == kind).unwrap();
        let group = api.split('/').next().unwrap();
        let schema = json!({"openAPIV3Schema": {"x-kubernetes-preserve-unknown-fields": true}});
        let versions =
            json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        let spec = json!({"group": group, "names": {"kind": kind, "plural": plural}, "versions": versions});
        let crd = self.create(
            "CustomResourceDefinition",
            &format!("{plural}.{group}"),
            &json!({"spec": spec}),
        );
        self.judge.untouchable.insert(crd.id());
    }

    pub fn pool(&mut self, name: &str) {
        self.create(self.generation.pool, name, &self.generation.limit("100"));
    }

    pub fn pool_instance(&mut self, pool: &str, age: i64) -> String {
        let instance = self.make(
            Sort::Instance,
            "",
            &[(CLUSTER_TAG, "owned"), (self.generation.pool_label, pool)],
        );
        instance.created -= SignedDuration::from_secs(age);
        instance.id.clone()
    }

    pub fn orphan(&mut self) -> Machine {
        Machine { instance: self.pool_instance("default", HOUR), ..Machine::default() }
    }

    /// An instance and its claim, with no Node.
    pub fn unjoined(&mut self, pool: &str, age: i64) -> Machine {
        let (instance, Generation { claim: kind, pool_label, .. }) =
            (self.pool_instance(pool, age), *self.generation);
        if kind.is_empty() {
            return Machine { instance, ..Machine::default() };
        }
        let claim = format!("claim-{}", self.next_number());
        let owner = self.get(self.generation.pool, pool).map(|it| it.as_owner());
        let meta = json!({"labels": {pool_label: pool}, "finalizers": [FINALIZER], "ownerReferences": owner, "creationTimestamp": self.stamp(age)});
        self.create(kind, &claim, &json!({"metadata": meta, "status": {"providerID": format!("aws:///eu-west-1a/{instance}")}}));
        Machine { instance, claim, node: String::new() }
    }

    pub fn machine(&mut self) -> Machine {
        self.machine_in("default")
    }

    pub fn machines<const COUNT: usize>(&mut self) -> [Machine; COUNT] {
        let mut machines = std::array::from_fn(|_| self.machine());
        // In the order in which a drain would take them, were they all alike.
        machines.sort_by_key(|it: &Machine| it.instance.clone());
        machines
    }

    pub fn machine_in(&mut self, pool: &str) -> Machine {
        let machine = self.unjoined(pool, 48 * HOUR);
        let parent = self
            .get(self.generation.claim, &machine.claim)
            .or(self.get(self.generation.pool, pool));
        let node = self.register(&machine.instance, pool, parent.as_deref(), 48 * HOUR);
        self.patch("Node", &node, &json!({"metadata": {"finalizers": [FINALIZER]}}));
        self.patch(self.generation.claim, &machine.claim, &json!({"status": {"nodeName": node}}));
        Machine { node, ..machine }
    }

    pub(super) fn register(
        &mut self,
        instance: &str,
        pool: &str,
        parent: Option<&Object>,
        age: i64,
    ) -> String {
        let name = format!("node-{}", self.next_number());
        let mut meta = json!({"labels": {self.generation.pool_label: pool}});
        if let Some(parent) = parent {
            meta = merged(
                meta,
                &json!({"finalizers": [FINALIZER], "ownerReferences": parent.as_owner()}),
            );
        }
        self.node(&name, instance, meta, age);
        name
    }

    /// Without an instance, it is like Fargate's.
    pub fn foreign_node(&mut self, name: &str, instance: &str) -> Machine {
        self.node(name, instance, json!({"labels": {"model/group": name}}), 48 * HOUR);
        self.judge.untouchable.insert(format!("node/{name}"));
        Machine { instance: instance.to_owned(), node: name.to_owned(), claim: String::new() }
    }

    fn node(&mut self, name: &str, instance: &str, mut meta: Value, age: i64) {
        meta["creationTimestamp"] = self.stamp(age).into();
        let spec = json!({"providerID": format!("aws:///eu-west-1a/{}", if instance.is_empty() { "fargate" } else { instance })});
        self.kubelets.insert(
            name.to_owned(),
            Kubelet { instance: instance.to_owned(), works: true, reports: true },
        );
        self.create("Node", name, &json!({"metadata": meta, "spec": spec}));
        self.set_condition(name, "Ready", "True", age);
    }

    pub fn set_condition(&mut self, node: &str, name: &str, status: &str, seconds_ago: i64) {
        let Some(old) = self.get("Node", node) else { return };
        let new =
            json!({"type": name, "status": status, "lastTransitionTime": self.stamp(seconds_ago)});
        let conditions: Vec<_> = each(&old["status"]["conditions"])
            .filter(|it| it["type"] != name)
            .chain([&new])
            .collect();
        self.patch("Node", node, &json!({"status": {"conditions": conditions}}));
    }

    pub fn silence(&mut self, machine: &Machine, seconds_ago: i64) {
        self.kubelets.insert(
            machine.node.clone(),
            Kubelet { instance: machine.instance.clone(), works: false, reports: false },
        );
        self.set_condition(&machine.node, "Ready", "Unknown", seconds_ago);
    }

    pub fn set_kubelet(&mut self, machine: &Machine, works: bool) {
        self.kubelets.insert(
            machine.node.clone(),
            Kubelet { instance: machine.instance.clone(), works, reports: true },
        );
        self.stir();
    }

    pub fn taint(&mut self, machine: &Machine, seconds_ago: i64) {
        let taint = json!({"key": STARTUP_TAINT, "effect": "NoExecute", "timeAdded": self.stamp(seconds_ago)});
        self.patch("Node", &machine.node, &json!({"spec": {"taints": [taint]}}));
    }

    pub fn label(&mut self, machine: &Machine, key: &str, value: &str) {
        self.patch("Node", &machine.node, &json!({"metadata": {"labels": {key: value}}}));
    }

    /// Tells the judge that it is not lastout's to remove, from now on.
    pub fn disown(&mut self, id: &str) {
        let now = self.now;
        let thing = self.thing(id);
        if std::mem::take(&mut thing.is_ours) {
            thing.since = now;
        }
    }

    /// Likewise, and that its records must see no write.
    pub fn spare<'a>(&mut self, machines: impl IntoIterator<Item = &'a Machine>) {
        for Machine { instance, node, claim } in machines {
            self.disown(instance);
            self.judge.untouchable.extend([
                format!("node/{node}"),
                format!("nodeclaim/{claim}"),
                format!("machine/{claim}"),
            ]);
        }
    }

    /// One that nothing owns, and that runs already.
    pub fn pod(&mut self, path: &str, on: &Machine, parts: &[Value]) {
        let pod = self.create(
            "Pod",
            path,
            &merged(template(path, parts), &json!({"spec": {"nodeName": on.node}})),
        );
        self.run_kubelet(&pod);
    }

    /// With one pod on that machine. Replacements go to any Node of its pool or group.
    pub fn workload(&mut self, kind: &str, path: &str, on: &Machine, parts: &[Value]) {
        let mut place = self.get("Node", &on.node).unwrap()["metadata"]["labels"].clone();
        place
            .as_object_mut()
            .unwrap()
            .retain(|key, _| [self.generation.pool_label, "model/group"].contains(&key.as_str()));
        let template = merged(template(path, parts), &json!({"spec": {"nodeSelector": place}}));
        let workload =
            self.create(kind, path, &json!({"spec": {"replicas": 1, "template": template}}));
        self.make_pod(&workload, &json!({"spec": {"nodeName": on.node}}));
    }

    pub fn daemon_set(&mut self, path: &str, parts: &[Value]) {
        let set = self.create(
            "DaemonSet",
            path,
            &json!({"spec": {"template": merged(template(path, parts), &tolerant())}}),
        );
        for node in self.names("Node") {
            self.make_pod(&set, &json!({"spec": {"nodeName": node}}));
        }
    }

    /// Whether a pod of this workload does.
    pub fn runs(&self, app: &str) -> bool {
        self.processes.values().any(|it| it.pod.label("app") == app)
    }

    pub fn budget(&mut self, path: &str, app: &str, least: u64) {
        let spec = json!({"selector": {"matchLabels": {"app": app}}, "minAvailable": least});
        self.create(
            "PodDisruptionBudget",
            path,
            &json!({"spec": spec, "status": {"disruptionsAllowed": 0}}),
        );
    }

    /// Gives it a pod that a budget holds, and returns the budget.
    pub fn guard(&mut self, machine: &Machine) -> String {
        let name = format!("guarded-{}", machine.node);
        let path = format!("app/{name}");
        self.workload("Deployment", &path, machine, &[]);
        self.budget(&path, &name, 1);
        path
    }

    /// An EBS volume, its PersistentVolume and its claim. Returns the first.
    pub fn volume(&mut self, claim: &str, policy: &str) -> String {
        let tags = [(CLUSTER_TAG, "owned"), ("CSIVolumeName", "pvc")];
        let disk = self.make(Sort::Volume, "", &tags);
        (disk.is_ours, disk.is_retained) = (policy == "Delete", policy != "Delete");
        let (id, (namespace, name)) = (disk.id.clone(), claim.split_once('/').unwrap());
        let body = json!({"metadata": {"finalizers": [CLAIM_PROTECTION]}, "spec": {"volumeName": format!("pv-{name}")}});
        let claim = self.create("PersistentVolumeClaim", claim, &body);
        let spec = json!({
            "persistentVolumeReclaimPolicy": policy,
            "claimRef": {"namespace": namespace, "name": name, "uid": claim.uid()},
            "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": id},
        });
        let meta = json!({"finalizers": [VOLUME_PROTECTION, PROVISIONER]});
        self.create(
            "PersistentVolume",
            &format!("pv-{name}"),
            &json!({"metadata": meta, "spec": spec}),
        );
        id
    }

    /// A workload or a bare `Pod`, with a claim of the same name. Returns its volume.
    pub fn with_volume(&mut self, kind: &str, path: &str, on: &Machine, policy: &str) -> String {
        let volume = self.volume(path, policy);
        let mount = json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": path.split('/').nth(1)}}]}});
        if kind == "Pod" {
            self.pod(path, on, &[mount]);
        } else {
            self.workload(kind, path, on, &[mount]);
        }
        volume
    }

    pub fn set_owner(&mut self, (kind, path): (&str, &str), (owner_kind, owner): (&str, &str)) {
        let owner = self.get(owner_kind, owner).unwrap().as_owner();
        self.patch(kind, path, &json!({"metadata": {"ownerReferences": owner}}));
    }

    /// What the controller makes for a Service or an Ingress: a balancer, its target group and its
    /// security group.
    pub fn balancer(&mut self, kind: &str, stack: &str, cluster: &str) -> [String; 3] {
        let (name, tags) = (
            format!("k8s-{}", self.next_number()),
            [("elbv2.k8s.aws/cluster", cluster), (marks_of(kind).1, stack)],
        );
        let ids = [Sort::Balancer, Sort::TargetGroup, Sort::SecurityGroup].map(|sort| {
            let thing = self.make(sort, &name, &tags);
            thing.is_ours = cluster == "c1";
            thing.id.clone()
        });
        self.thing(&ids[0]).uses = ids[1..].to_vec();
        let interface = self.make(Sort::Interface, &format!("ELB net/{name}"), &[]);
        (interface.host, interface.uses, interface.is_ours) =
            (Some(ids[0].clone()), vec![ids[2].clone()], false);
        ids
    }

    /// The same, with the object.
    pub fn exposed(&mut self, kind: &str, path: &str) -> [String; 3] {
        let ids = self.balancer(kind, path, "c1");
        self.create(kind, path, &front(kind));
        self.show_address(kind, path, &ids[0]);
        ids
    }

    /// One that the CNI has made for the instance, and that will outlive it.
    pub fn interface(&mut self, instance: &str) -> String {
        let thing = self.make(
            Sort::Interface,
            &format!("aws-K8S-{instance}"),
            &[("node.k8s.amazonaws.com/instance_id", instance)],
        );
        thing.host = Some(instance.to_owned());
        thing.id.clone()
    }

    pub fn leaked_interface(&mut self, cluster: &str) -> String {
        let thing = self.make(
            Sort::Interface,
            "aws-K8S-i-0dead",
            &[("cluster.k8s.amazonaws.com/name", cluster)],
        );
        thing.is_ours = cluster == "c1";
        thing.id.clone()
    }

    /// Karpenter's instance profile and launch template.
    pub fn launch_resources(&mut self, cluster: &str) {
        let owned = format!("kubernetes.io/cluster/{cluster}");
        let tags = [
            (owned.as_str(), "owned"),
            ("karpenter.k8s.aws/ec2nodeclass", "default"),
            ("topology.kubernetes.io/region", "eu-west-1"),
        ];
        let profile = self.make(Sort::InstanceProfile, &format!("{cluster}_1"), &tags);
        (profile.uses, profile.is_ours) = (vec!["node".to_owned()], cluster == "c1");
        self.make(Sort::LaunchTemplate, "karpenter", &[("karpenter.k8s.aws/cluster", cluster)])
            .is_ours = cluster == "c1";
    }

    /// An Auto Scaling group. Returns it, and then its members.
    pub fn scaling_group(&mut self, cluster: &str, members: usize) -> Vec<String> {
        let (name, owned) =
            (format!("group-{}", self.next_number()), format!("kubernetes.io/cluster/{cluster}"));
        let tags = [(owned.as_str(), "owned"), ("aws:autoscaling:groupName", &name)];
        let mut ids = vec![self.make(Sort::ScalingGroup, &name, &tags[..1]).id.clone()];
        for _ in 0..members {
            let member = self.make(Sort::Instance, "", &tags);
            member.host = Some(ids[0].clone());
            ids.push(member.id.clone());
        }
        ids.iter().filter(|_| cluster != "c1").for_each(|id| self.disown(id));
        ids
    }

    /// A managed node group. Returns its one member.
    pub fn node_group(&mut self, name: &str) -> String {
        let (ids, group) =
            (self.scaling_group("c1", 1), self.make(Sort::NodeGroup, name, &[]).id.clone());
        self.thing(&ids[0]).host = Some(group);
        for id in &ids {
            let tags = [
                ("eks:nodegroup-name", name),
                ("eks:cluster-name", "c1"),
                ("aws:eks:cluster-name", "c1"),
            ];
            self.thing(id).tags.extend(tags.map(|(key, value)| (key.to_owned(), value.to_owned())));
        }
        ids[1].clone()
    }

    /// As Helm leaves it.
    pub fn install_karpenter(&mut self, on: &Machine, runs: bool) {
        self.settings.karpenter_runs = runs;
        self.workload(
            "Deployment",
            "kube-system/karpenter",
            on,
            &[json!({"spec": {"containers": [{"image": "karpenter/controller"}]}})],
        );
        let release = json!({"meta.helm.sh/release-name": "karpenter", "meta.helm.sh/release-namespace": "kube-system"});
        let meta = json!({"metadata": {"annotations": release, "labels": {"helm.sh/chart": "karpenter-1.5.0"}}});
        self.patch("Deployment", "kube-system/karpenter", &meta);
        self.create("Secret", "kube-system/karpenter-cert", &meta);
        let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::none());
        serde_json::to_writer(&mut packer, &json!({"chart": {"metadata": {"name": "karpenter"}}}))
            .unwrap();
        let record = STANDARD.encode(STANDARD.encode(packer.finish().unwrap()));
        let body = json!({"metadata": {"labels": {"owner": "helm", "name": "karpenter"}}, "data": {"release": record}});
        self.create("Secret", "kube-system/sh.helm.release.v1.karpenter.v1", &body);
    }

    /// Karpenter's, with no backend. It fails every write to a pool.
    pub fn dead_webhook(&mut self) {
        let service = json!({"service": {"namespace": "kube-system", "name": "gone"}});
        let webhook = json!({"name": "hook.karpenter.sh", "clientConfig": service, "rules": [{"resources": ["nodepools", "provisioners"]}]});
        self.create(
            "ValidatingWebhookConfiguration",
            "hook.karpenter.sh",
            &json!({"webhooks": [webhook]}),
        );
    }

    /// It keeps these as they are: kind, path and body.
    pub fn flux(&mut self, applied: &[(&str, &str, Value)]) {
        self.define("Kustomization", "v1");
        let labels = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "root", "kustomize.toolkit.fluxcd.io/namespace": "flux"}}});
        let applied: Vec<_> = applied
            .iter()
            .map(|(kind, path, body)| (kind, path, merged(body.clone(), &labels)))
            .collect();
        let annotations = json!({"model/applies": json!(applied).to_string()});
        self.create(
            "Kustomization",
            "flux/root",
            &json!({"metadata": {"annotations": annotations}, "spec": {"prune": false}}),
        );
    }

    pub fn widget(&mut self, path: &str, claim: &str) {
        self.define("Widget", "v1");
        self.create(
            "Widget",
            path,
            &json!({"metadata": {"finalizers": [WIDGET_FINALIZER]}, "spec": {"claim": claim}}),
        );
    }
}

pub fn front(kind: &str) -> Value {
    json!({"metadata": {"finalizers": [marks_of(kind).0]}, "spec": {"type": "LoadBalancer"}})
}

fn template(path: &str, parts: &[Value]) -> Value {
    let app = path.split('/').nth(1);
    parts.iter().fold(json!({"metadata": {"labels": {"app": app}}, "spec": {}}), merged)
}
