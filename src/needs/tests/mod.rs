//! Tests of the graph of needs, on clusters that are written out as JSON. Start at [`Scene`].

mod fates;
mod operators;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::k8s::extension::Backends;
use crate::k8s::finalized::Finalized;
use crate::k8s::workloads::Workload;
use crate::k8s::{Grants, Kind, PodState, kind};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const ACK: (&str, &str) = ("rds.services.k8s.aws", "finalizers.rds.services.k8s.aws/DBInstance");
const KEDA: (&str, &str) = ("keda.sh", "finalizer.keda.sh");
const UNKNOWN: (&str, &str) = ("example.com", "example.com/hold");

/// One custom resource, and the cluster around it. The Node `pooled` is Karpenter's, and `group` is not.
struct Scene {
    group: &'static str,
    kind: &'static str,
    object: Value,
    nodes: [Value; 2],
    workloads: Vec<Value>,
    pods: Vec<Value>,
    roles: Vec<Value>,
    bindings: Vec<Value>,
    outside: Option<Outside>,
    is_released: bool,
    deletes_cluster: bool,
    deletes_workloads: bool,
}

impl Scene {
    /// A resource of this group with this finalizer, and no operator.
    fn of((group, finalizer): (&'static str, &str)) -> Self {
        let node = |name, labels| {
            let conditions = json!([{"type": "Ready", "status": "True"}]);
            json!({"metadata": {"name": name, "labels": labels}, "status": {"conditions": conditions}})
        };
        let meta =
            json!({"name": "it", "namespace": "app", "uid": "it", "finalizers": [finalizer]});
        Self {
            group,
            kind: "Thing",
            object: json!({"metadata": meta, "spec": {}}),
            nodes: [
                node("pooled", json!({"karpenter.sh/nodepool": "a", "on": "pooled"})),
                node("group", json!({"on": "group"})),
            ],
            workloads: Vec::new(),
            pods: Vec::new(),
            roles: Vec::new(),
            bindings: Vec::new(),
            outside: None,
            is_released: false,
            deletes_cluster: false,
            deletes_workloads: true,
        }
    }

    /// Adds an operator that runs on this Node, and may run on no other.
    fn run_on(self, node: &str) -> Self {
        let group = self.group;
        self.with("operator", node, group, "*")
    }

    /// Adds a workload with a ready pod, which may patch `resource` in `group`.
    fn with(mut self, name: &str, node: &str, group: &str, resource: &str) -> Self {
        let meta = json!({"name": name, "namespace": "app", "uid": name, "labels": {"app": name}});
        let spec = json!({"serviceAccountName": name, "nodeSelector": {"on": node}});
        self.workloads.push(
            json!({"metadata": meta, "spec": {"template": {"metadata": meta, "spec": spec}}}),
        );
        let pod = json!({"metadata": meta, "spec": spec, "status": {"phase": "Running"}});
        self.pods.push(merged(
            pod,
            &json!({"metadata": {"uid": format!("{name}-pod")}, "spec": {"nodeName": node}}),
        ));
        let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": ["patch"]});
        self.roles.push(json!({"metadata": {"name": name}, "rules": [rule]}));
        let account = json!({"kind": "ServiceAccount", "namespace": "app", "name": name});
        self.bindings
            .push(json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [account]}));
        self
    }

    fn changed(mut self, changes: &Value) -> Self {
        self.object = merged(self.object, changes);
        self
    }

    fn workloads(&self) -> Vec<Workload> {
        static KIND: Kind = kind::DEPLOYMENT;
        self.workloads.iter().map(|it| Workload::new(&KIND, parsed(it))).collect()
    }

    fn needs(&self) -> Needs {
        let kind = Kind {
            group: self.group.into(),
            name: self.kind.into(),
            plural: "things".into(),
            is_custom: true,
            ..kind::DEPLOYMENT
        };
        let ancestry = Ancestry { is_released: self.is_released, ..Ancestry::default() };
        let resource = Finalized { kind, object: parsed(&self.object), goes_with_its_chart: false };
        let pods: Vec<PodState> = parsed(&json!(self.pods));
        let inputs = Inputs {
            resources: &[Rc::new(resource)],
            unlisted: &[],
            grants: &Grants::new(parsed(&json!(self.roles)), parsed(&json!(self.bindings))),
            workloads: &self.workloads(),
            pods: &pods,
            nodes: &Nodes {
                all: Rc::new(parsed(&json!(self.nodes))),
                loss: Loss::Pools,
                has_lost_groups: false,
                survivors: Rc::default(),
            },
            namespaces: &[],
            reconcilers: &[],
            claims: &[],
            pools: &[],
            capabilities: Some(&[]),
            ancestry: &BTreeMap::from([("it".to_owned(), ancestry)]),
            now: NOW,
        };
        let terms = Terms {
            is_partial: false,
            deletes_cluster: self.deletes_cluster,
            hands_over: false,
            is_under_way: false,
            settlings: &[Settling { outside: self.outside, ..Settling::default() }],
            removes: &|kind, _| self.deletes_workloads && !kind.is_custom,
            is_kept: &|_| false,
            patience: Duration::from_mins(10),
        };
        Needs::new(&Backends::default(), &inputs, &terms)
    }

    fn settlement(&self) -> Settlement {
        self.needs().settlements.remove(0)
    }
}

fn parsed<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

fn merged(base: Value, changes: &Value) -> Value {
    match (base, changes) {
        (Value::Object(mut fields), Value::Object(changes)) => {
            for (key, change) in changes {
                let old = fields.remove(key).unwrap_or_default();
                fields.extend((!change.is_null()).then(|| (key.clone(), merged(old, change))));
            }
            Value::Object(fields)
        }
        _ => changes.clone(),
    }
}

fn ago(seconds: i64) -> String {
    (NOW - SignedDuration::from_secs(seconds)).to_string()
}
