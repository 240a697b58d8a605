//! Fixtures that found the cluster, and put pools and machines into a world.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::extensions::NAMESPACE_NAME;
use super::generation::Generation;
use super::karpenter::{CLASS_FINALIZER, FINALIZER};
use super::kubelet::Kubelet;
use super::object::{KINDS, Object, each, merged};
use super::thing::{CLUSTER_TAG, Sort};
use super::world::World;

pub const HOUR: i64 = 3600;
pub const STARTUP_TAINT: &str = "efs.csi.aws.com/agent-not-ready";

/// A machine, as the names of its instance, Node and NodeClaim. A part that it lacks is empty.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub instance: String,
    pub node: String,
    pub claim: String,
}

impl World {
    pub(super) fn found_cluster(&mut self) {
        self.make(Sort::Cluster, "c1", &[("env", "ci")]).created -= SignedDuration::from_hours(48);
        self.make(Sort::Cluster, "c2", &[]).is_ours = false;
        let tags = [("kubernetes.io/cluster/c2", "owned"), (self.generation.pool_label, "default")];
        self.make(Sort::Instance, "", &tags).is_ours = false;
        for name in ["kube-system", "app"] {
            let namespace = self.create(
                "Namespace",
                name,
                &json!({"metadata": {"labels": {NAMESPACE_NAME: name}}}),
            );
            self.judge.untouchable.insert(namespace.id());
        }
        self.install(self.generation);
        self.foreign_node("base", "");
    }

    /// Adds the CRDs of this generation of Karpenter, a node class, and the pool `default`.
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
        if self.get("CustomResourceDefinition", &format!("{plural}.{group}")).is_some() {
            return;
        }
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

    /// Adds an instance and its NodeClaim, with no Node.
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

    /// Adds a Node that is not Karpenter's, and must see no write. With no instance, it is like
    /// Fargate's.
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

    /// Tells the judge that this thing is not lastout's to remove, from now on.
    pub fn disown(&mut self, id: &str) {
        let now = self.now;
        let thing = self.thing(id);
        if std::mem::take(&mut thing.is_ours) {
            thing.since = now;
        }
    }

    /// Tells the judge that these machines must stay, and their Nodes and NodeClaims see no write.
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
}

/// The Node that every world has, and that is not Karpenter's.
pub fn base() -> Machine {
    Machine { node: "base".to_owned(), ..Machine::default() }
}
