//! The load balancer controller, Flux, Argo CD, external-dns, and an operator of Widgets.

use serde_json::{Value, json};

use super::basics::{Actor, seconds};
use super::object::{Object, text};
use super::thing::{Sort, Thing};
use super::world::World;

pub const WIDGET_FINALIZER: &str = "example.com/hold";
pub const PRUNING_FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

/// The finalizer of a Service or an Ingress, and the tag that names it on what is made for it.
pub fn marks_of(kind: &str) -> (&'static str, &'static str) {
    if kind == "Service" {
        ("service.k8s.aws/resources", "service.k8s.aws/stack")
    } else {
        ("ingress.k8s.aws/resources", "ingress.k8s.aws/stack")
    }
}

impl World {
    pub(super) fn run_operators(&mut self) {
        for front in [self.list("Service"), self.list("Ingress")].concat() {
            if self.settings.balancer_controller_runs && front.has_finalizer(marks_of(front.kind).0)
            {
                self.reconcile_balancer(&front);
            }
        }
        for flux in self.list("Kustomization").iter().filter(|it| it["spec"]["suspend"] != true) {
            self.reapply(flux);
        }
        self.run_external_dns();
        for application in self.list("Application").iter().filter(|it| it.is_deleting()) {
            self.prune(application);
        }
        for widget in self.list("Widget").iter().filter(|it| it.is_deleting()) {
            if self.settings.operator_runs && self.has_waited("finalize", widget.uid(), seconds(2))
            {
                // An operator may delete a claim that its resource does not own.
                let deleter = self.deleter_of(widget.uid()).unwrap_or(Actor::Other);
                self.acting_for(deleter, |world| {
                    world.delete("PersistentVolumeClaim", text(&widget["spec"]["claim"]));
                });
                self.release(widget, WIDGET_FINALIZER);
            }
        }
    }

    /// Plays external-dns, which always takes a whole interval to notice that a record is stale.
    fn run_external_dns(&mut self) {
        let is_stale = |it: &&Thing| {
            it.sort == Sort::DnsRecord
                && it.is_ours
                && self.get("Service", it.tag("service")).is_none()
        };
        for id in self.alive().filter(is_stale).map(|it| it.id.clone()).collect::<Vec<_>>() {
            if self.has_waited("look", &id, self.settings.dns_interval) && self.runs("external-dns")
            {
                self.destroy(&id);
            }
        }
    }

    /// Plays the load balancer controller for one Service or Ingress. The controller deletes what
    /// it has made even if that is protected, or has been shared since.
    fn reconcile_balancer(&mut self, front: &Object) {
        let (finalizer, stack) = marks_of(front.kind);
        let made = self
            .alive()
            .filter(|it| it.tag(stack) == front.path && it.tag("elbv2.k8s.aws/cluster") == "c1");
        let made: Vec<_> = made.map(|it| (it.sort, it.id.clone())).collect();
        if !front.is_deleting() {
            let version = text(&front["metadata"]["resourceVersion"]);
            let is_under_another_name =
                self.judge.known_only_by.values().any(|it| *it == front.path);
            if made.iter().all(|(sort, _)| *sort != Sort::Balancer)
                && !is_under_another_name
                && self.has_waited("remake", version, seconds(3))
            {
                let balancer = self.balancer(front.kind, &front.path, "c1");
                self.show_address(front.kind, &front.path, &balancer[0]);
            }
        } else if made.is_empty() {
            self.release(front, finalizer);
        } else if self.has_waited("clean up", front.uid(), seconds(1)) {
            let deleter = self.deleter_of(front.uid()).unwrap_or(Actor::Other);
            for (_, id) in made {
                if self.user_of(&id).is_none() {
                    self.acting_for(deleter, |world| world.destroy(&id));
                }
            }
        }
    }

    /// Plays Flux for one Kustomization, whose annotation lists each kind, path and body to apply.
    fn reapply(&mut self, flux: &Object) {
        let applied: Vec<(String, String, Value)> =
            serde_json::from_str(flux.annotation("model/applies")).unwrap();
        for (kind, path, body) in applied {
            if self.get(&kind, &path).is_some() {
                self.patch(&kind, &path, &body);
            } else {
                self.create(&kind, &path, &body);
            }
        }
    }

    fn prune(&mut self, application: &Object) {
        let deleter = self.deleter_of(application.uid()).unwrap_or(Actor::Other);
        let is_tracked = |it: &Object| {
            application["metadata"]["name"] == it.label("argocd.argoproj.io/instance")
        };
        for object in self.objects().filter(|it| is_tracked(it)).cloned().collect::<Vec<_>>() {
            self.acting_for(deleter, |world| world.delete(object.kind, &object.path));
        }
        self.release(application, PRUNING_FINALIZER);
    }

    pub fn show_address(&mut self, kind: &str, path: &str, balancer: &str) {
        let hostname = format!("{}.elb.test", self.things[balancer].name);
        self.patch(
            kind,
            path,
            &json!({"status": {"loadBalancer": {"ingress": [{"hostname": hostname}]}}}),
        );
    }
}
