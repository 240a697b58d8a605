//! Recognises the controllers that a teardown depends on, from a pod or a pod template.

use futures::future::try_join3;
use serde::Deserialize;

use super::controller::Controller;
use crate::engine::Fault;
use crate::k8s::client::read::Kube;
use crate::k8s::objects::object::{Meta, Object};
use crate::k8s::objects::pod::Pod;
use crate::k8s::objects::pod_spec::PodSpec;
use crate::k8s::objects::{kind, webhooks};
use crate::labels::Labels;

/// Tells which pods are controllers: by their names and images, or since the API server calls them.
#[derive(Debug, Default)]
pub struct Controllers {
    /// The namespace, selector and role of each Service that the API server calls.
    backends: Vec<(String, Labels, Controller)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    selector: Labels,
}

impl Controllers {
    pub async fn read(kube: &Kube) -> Result<Self, Fault> {
        let (called, aggregated, services) = try_join3(
            webhooks::called_services(kube),
            webhooks::aggregated_services(kube),
            kube.list::<Object<ServiceSpec>>(&kind::SERVICE),
        )
        .await?;
        let backend = |Object { meta, spec, .. }: Object<ServiceSpec>| {
            let role = match meta.path() {
                _ if spec.selector.is_empty() => return None,
                path if called.contains(&path) => Controller::Webhook,
                path if aggregated.contains(&path) => Controller::AggregatedApi,
                _ => return None,
            };
            Some((meta.namespace?, spec.selector, role))
        };
        Ok(Self { backends: services.into_iter().filter_map(backend).collect() })
    }

    pub fn of_pod(&self, pod: &Pod) -> Option<Controller> {
        pod.traits.controller.or_else(|| self.backend(pod.namespace(), &pod.labels))
    }

    /// The controller that a workload runs. `labels` and `spec` are those of its pod template.
    pub fn of_workload(
        &self,
        workload: &Meta,
        labels: &Labels,
        spec: &PodSpec,
    ) -> Option<Controller> {
        Controller::guess(&workload.name, labels, spec)
            .or_else(|| self.backend(workload.namespace.as_deref(), labels))
    }

    fn backend(&self, namespace: Option<&str>, labels: &Labels) -> Option<Controller> {
        let selects_it = |(place, selector, _): &&(String, Labels, Controller)| {
            namespace == Some(place)
                && selector.iter().all(|(key, value)| labels.get(key) == Some(value))
        };
        self.backends.iter().find(selects_it).map(|(.., role)| *role)
    }
}
