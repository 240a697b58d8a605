//! Fixtures that put operators with their custom resources, webhooks and aggregated APIs into a world.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::extensions::{NAMESPACE_FINALIZER, NAMESPACE_NAME};
use super::machines::{Machine, base};
use super::object::KINDS;
use super::operators::{OPERATORS, PRUNING_FINALIZER};
use super::world::World;

pub const BALANCER_CONTROLLER: &str = "aws-load-balancer-controller";

impl World {
    /// Adds the Deployment `app/NAME`, whose role lets it change all of one API group.
    pub fn operator(&mut self, name: &str, group: &str, on: &Machine) {
        let account = json!({"spec": {"serviceAccountName": name}});
        self.workload("Deployment", &format!("app/{name}"), on, &[account]);
        let rule = json!({"apiGroups": [group], "resources": ["*"], "verbs": ["*"]});
        self.create("ClusterRole", name, &json!({"rules": [rule]}));
        let account = json!({"kind": "ServiceAccount", "namespace": "app", "name": name});
        let binding =
            json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [account]});
        self.create("ClusterRoleBinding", name, &binding);
    }

    /// Adds the operator of this kind, and returns the id of its Deployment.
    pub fn operator_of(&mut self, kind: &str, on: &Machine) -> String {
        let operator = OPERATORS.iter().find(|it| it.kind == kind).unwrap();
        self.operator(operator.name, operator.group, on);
        format!("deployment/app/{}", operator.name)
    }

    /// Adds the load balancer controller's Deployment. The settings say whether it gets anything done.
    pub fn balancer_controller(&mut self) {
        self.workload("Deployment", &format!("kube-system/{BALANCER_CONTROLLER}"), &base(), &[]);
    }

    /// Adds an object that has its operator's finalizer, and returns its id.
    pub fn finalized(&mut self, kind: &str, path: &str) -> String {
        let operator = OPERATORS.iter().find(|it| it.kind == kind).unwrap();
        self.define(kind, version_of(kind));
        self.create(
            kind,
            path,
            &json!({"metadata": {"finalizers": [operator.finalizer]}, "spec": {}}),
        )
        .id()
    }

    pub fn widget(&mut self, path: &str, claim: &str) {
        self.finalized("Widget", path);
        self.patch("Widget", path, &json!({"spec": {"claim": claim}}));
    }

    /// Adds one of ACK's databases. Returns its object's id, and its ARN.
    pub fn database(&mut self, path: &str) -> (String, String) {
        let (id, arn) = (self.finalized("DBInstance", path), format!("arn:aws:rds:::db:{path}"));
        self.patch("DBInstance", path, &json!({"status": {"ackResourceMetadata": {"arn": arn}}}));
        self.databases.insert(arn.clone());
        (id, arn)
    }

    /// Adds an Application that prunes these objects, each a kind and a path. Returns its id.
    pub fn application(&mut self, name: &str, applied: &[(&str, &str)]) -> String {
        let (path, destination) =
            (format!("app/{name}"), json!({"server": "https://kubernetes.default.svc"}));
        self.define("Application", version_of("Application"));
        for (kind, path) in applied {
            self.patch(
                kind,
                path,
                &json!({"metadata": {"labels": {"argocd.argoproj.io/instance": name}}}),
            );
        }
        let body = json!({"metadata": {"finalizers": [PRUNING_FINALIZER]}, "spec": {"destination": destination}});
        self.create("Application", &path, &body).id()
    }

    /// Marks an object as installed by the Helm release `app/RELEASE`.
    pub fn put_in_release(&mut self, kind: &str, path: &str, release: &str) {
        let marks =
            json!({"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": "app"});
        self.patch(kind, path, &json!({"metadata": {"annotations": marks}}));
    }

    /// Adds the record of a Helm release, as Helm packs it.
    pub fn record_release(&mut self, path: &str, release: &Value) {
        let (namespace, name) = path.split_once('/').unwrap();
        let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::none());
        serde_json::to_writer(&mut packer, release).unwrap();
        let record = STANDARD.encode(STANDARD.encode(packer.finish().unwrap()));
        let body = json!({"metadata": {"labels": {"owner": "helm", "name": name}}, "data": {"release": record}});
        self.create("Secret", &format!("{namespace}/sh.helm.release.v1.{name}.v1"), &body);
    }

    /// Adds a webhook of Karpenter's that has no backend, and so fails every write to a pool.
    pub fn dead_webhook(&mut self) {
        let service = json!({"namespace": "kube-system", "name": "gone"});
        self.webhook("hook.karpenter.sh", &service, &["nodepools", "provisioners"]);
    }

    /// Adds the Deployment `app/policy`, behind the webhook `policy.test`, which hears of every pod.
    pub fn policy_engine(&mut self, on: &Machine) {
        let service = self.backend("policy", on);
        self.webhook("policy.test", &service, &["pods"]);
    }

    /// Adds the Deployment `app/metrics`, which serves the aggregated API `v1.metrics.test`.
    pub fn metrics_server(&mut self, on: &Machine) {
        let service = self.backend("metrics", on);
        self.create("APIService", "v1.metrics.test", &json!({"spec": {"service": service}}));
    }

    /// Adds a namespace that somebody has deleted, and returns its id.
    pub fn deleted_namespace(&mut self, name: &str) -> String {
        let namespace = self.create(
            "Namespace",
            name,
            &json!({"metadata": {"finalizers": [NAMESPACE_FINALIZER]}}),
        );
        self.delete("Namespace", name);
        self.judge.untouchable.insert(namespace.id());
        namespace.id()
    }

    /// Tells the judge that the operators on this machine cannot be heard, and so cannot be relied
    /// on to destroy anything.
    pub fn distrust_operators_on(&mut self, machine: &Machine) {
        let pods = self.list("Pod");
        for (app, id) in [("operator", "widget/app/database"), ("ack", "dbinstance/app/orders")] {
            if pods.iter().any(|it| it.label("app") == app && it.node_name() == machine.node) {
                self.judge.blockers.insert(id.to_owned());
            }
        }
    }

    /// Makes a workload's pods fail, as if they had since so many seconds ago.
    pub fn crash(&mut self, name: &str, seconds_ago: i64) {
        self.crashed.insert(name.to_owned());
        self.report_readiness(name, "False", seconds_ago);
    }

    pub fn mend(&mut self, name: &str) {
        self.crashed.remove(name);
        self.report_readiness(name, "True", 0);
    }

    fn report_readiness(&mut self, name: &str, status: &str, seconds_ago: i64) {
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": self.stamp(seconds_ago)});
        for pod in self.list("Pod").iter().filter(|it| it.label("app") == name) {
            self.patch("Pod", &pod.path, &json!({"status": {"conditions": [ready]}}));
        }
    }

    /// Adds a Deployment behind a Service of the same name, and returns a reference to that.
    pub fn backend(&mut self, name: &str, on: &Machine) -> Value {
        let path = format!("app/{name}");
        self.workload("Deployment", &path, on, &[]);
        self.create("Service", &path, &json!({"spec": {"selector": {"app": name}}}));
        self.judge.untouchable.insert(format!("deployment/{path}"));
        self.run_extensions();
        json!({"namespace": "app", "name": name})
    }

    pub fn webhook(&mut self, name: &str, service: &Value, resources: &[&str]) {
        let rule =
            json!({"apiGroups": ["*"], "operations": ["UPDATE", "DELETE"], "resources": resources});
        let others = json!({"key": NAMESPACE_NAME, "operator": "NotIn", "values": ["kube-system"]});
        let webhook = json!({
            "name": name,
            "clientConfig": {"service": service},
            "rules": [rule],
            "namespaceSelector": {"matchExpressions": [others]},
        });
        self.create("ValidatingWebhookConfiguration", name, &json!({"webhooks": [webhook]}));
    }
}

fn version_of(kind: &str) -> &'static str {
    let (_, _, api_version, _) = KINDS.iter().find(|it| it.0 == kind).unwrap();
    api_version.rsplit('/').next().unwrap()
}
