//! What the API server calls out to, and what hangs when that is dead: admission webhooks, aggregated
//! APIs, and the deletion of a namespace.

use std::sync::Arc;

use serde_json::{Value, json};

use super::basics::{Actor, seconds};
use super::object::{KINDS, Object, each, text};
use super::world::World;

/// It stands for the finalizer in a namespace's spec.
pub const NAMESPACE_FINALIZER: &str = "model/namespace";
/// The label that the API server gives each namespace.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

impl World {
    pub(super) fn run_extensions(&mut self) {
        for service in self.list("Service").iter().filter(|it| !it["spec"]["selector"].is_null()) {
            let ready = self.runs(text(&service["spec"]["selector"]["app"]));
            let endpoints =
                json!({"endpoints": [{"addresses": [], "conditions": {"ready": ready}}]});
            if self.get("EndpointSlice", &service.path).is_none() {
                let labels = json!({"kubernetes.io/service-name": service["metadata"]["name"]});
                let slice = json!({"metadata": {"labels": labels}, "addressType": "IPv4"});
                self.create("EndpointSlice", &service.path, &slice);
            }
            self.patch("EndpointSlice", &service.path, &endpoints);
        }
        for api in self.list("APIService") {
            let status = if self.answers(&api["spec"]["service"]) { "True" } else { "False" };
            if api["status"]["conditions"][0]["status"] != status {
                let condition = json!({"type": "Available", "status": status, "lastTransitionTime": self.stamp(0)});
                self.patch(api.kind, &api.path, &json!({"status": {"conditions": [condition]}}));
            }
        }
        for namespace in self.list("Namespace").iter().filter(|it| it.is_deleting()) {
            self.empty(namespace);
        }
    }

    /// The name of the workload behind a reference to a Service, or an empty string.
    pub fn backend_of(&self, service: &Value) -> String {
        let path = format!("{}/{}", text(&service["namespace"]), text(&service["name"]));
        self.get("Service", &path)
            .map(|it| text(&it["spec"]["selector"]["app"]).to_owned())
            .unwrap_or_default()
    }

    fn answers(&self, service: &Value) -> bool {
        let backend = self.backend_of(service);
        !backend.is_empty() && self.runs(&backend)
    }

    /// The name of a webhook with no backend that hears of this request. None hears of `kube-system`.
    pub(super) fn dead_webhook_for(
        &self,
        operation: &str,
        plural: &str,
        namespace: &str,
    ) -> Option<String> {
        let hears = |webhook: &Value| {
            let lists =
                |key: &str, name: &str| each(&webhook["rules"][0][key]).any(|it| it == name);
            lists("operations", operation)
                && lists("resources", plural)
                && namespace != "kube-system"
        };
        self.list("ValidatingWebhookConfiguration").iter().find_map(|configuration| {
            let webhook = &configuration["webhooks"][0];
            (hears(webhook) && !self.answers(&webhook["clientConfig"]["service"]))
                .then(|| text(&webhook["name"]).to_owned())
        })
    }

    /// Plays the namespace controller, which tries again a few seconds after each change.
    fn empty(&mut self, namespace: &Arc<Object>) {
        let contents: Vec<_> =
            self.objects().filter(|it| it.namespace() == namespace.path).cloned().collect();
        let deleter = self.deleter_of(namespace.uid()).unwrap_or(Actor::Other);
        let (mut holds, mut left) = (Vec::new(), Vec::new());
        for object in contents {
            let &(_, plural, version, _) = KINDS.iter().find(|it| it.0 == object.kind).unwrap();
            if let Some(webhook) = self.dead_webhook_for("DELETE", plural, &namespace.path) {
                holds.push((
                    "DeletionContentFailure",
                    format!("failed calling webhook \"{webhook}\": no endpoints"),
                ));
            } else {
                self.acting_for(deleter, |world| world.delete(object.kind, &object.path));
            }
            let group = version.rsplit_once('/').map_or("", |(group, _)| group);
            left.extend(
                self.get(object.kind, &object.path)
                    .map(|_| format!("{plural}.{group} has 1 resource instances")),
            );
        }
        if !left.is_empty() {
            holds.push((
                "ContentRemaining",
                format!("Some resources are remaining: {}", left.join(", ")),
            ));
        }
        if self.list("APIService").iter().any(|it| !self.answers(&it["spec"]["service"])) {
            holds.push(("DeletionDiscoveryFailure", "Discovery failed for some groups".to_owned()));
        }
        let condition = |(name, message): &(&str, String)| json!({"type": format!("Namespace{name}"), "status": "True", "message": message});
        if !holds.is_empty() {
            let conditions: Vec<_> = holds.iter().map(condition).collect();
            self.patch(
                namespace.kind,
                &namespace.path,
                &json!({"status": {"conditions": conditions}}),
            );
        } else if self.has_waited("finalize", namespace.uid(), seconds(8)) {
            self.release(namespace, NAMESPACE_FINALIZER);
        }
    }
}
