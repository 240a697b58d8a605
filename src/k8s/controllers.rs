//! Recognises the controllers that a teardown leans on, from a pod or a pod template.

use futures::future::try_join;
use serde::Deserialize;

use super::{Kube, Labels, Meta, Object, Pod, PodSpec, kind, webhooks};
use crate::engine::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Controller {
    Karpenter,
    Storage,
    Balancers,
    Dns,
    Webhook,
}

/// Knows which pods serve this cluster's webhooks.
#[derive(Debug, Default)]
pub struct Controllers {
    /// The namespace and selector of each Service that a webhook calls.
    backends: Vec<(String, Labels)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    selector: Labels,
}

impl Controller {
    /// It guesses generously: being taken for a controller only ever spares or delays something.
    pub(super) fn guess(name: &str, labels: &Labels, spec: &PodSpec) -> Option<Self> {
        let apps = ["app.kubernetes.io/name", "app", "k8s-app"].map(|key| labels.get(key));
        let names = || apps.iter().flatten().copied().chain([name]);
        let starts_with = |prefix: &str| names().any(|name| name.starts_with(prefix));
        let runs = |part: &str| {
            spec.containers.iter().any(|it| it.image.contains(part) || it.name == part)
        };
        if names().any(|name| name == "karpenter") || runs("karpenter/controller") {
            Some(Self::Karpenter)
        } else if runs("csi-attacher")
            || runs("csi-provisioner")
            || names().any(|it| it.contains("csi-controller"))
        {
            Some(Self::Storage)
        } else if starts_with("aws-load-balancer-controller")
            || runs("aws-load-balancer-controller")
        {
            Some(Self::Balancers)
        } else {
            (starts_with("coredns") || starts_with("kube-dns")).then_some(Self::Dns)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Karpenter => "Karpenter",
            Self::Storage => "a CSI controller",
            Self::Balancers => "the load balancer controller",
            Self::Dns => "CoreDNS",
            Self::Webhook => "a webhook's backend",
        }
    }
}

impl Controllers {
    pub async fn read(kube: &Kube) -> Result<Self, Fault> {
        let (called, services) = try_join(
            webhooks::called_services(kube),
            kube.list::<Object<ServiceSpec>>(&kind::SERVICE),
        )
        .await?;
        let backends = (services.into_iter())
            .filter(|service| {
                called.contains(&service.meta.path()) && !service.spec.selector.is_empty()
            })
            .map(|service| (service.meta.namespace.unwrap_or_default(), service.spec.selector));
        Ok(Self { backends: backends.collect() })
    }

    pub fn of_pod(&self, pod: &Pod) -> Option<Controller> {
        pod.traits.controller.or_else(|| self.backend(pod.namespace(), &pod.labels))
    }

    /// `labels` and `spec` are those of its pods.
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
        let selects_it = |(place, selector): &(String, Labels)| {
            namespace == Some(place)
                && selector.iter().all(|(key, value)| labels.get(key) == Some(value))
        };
        self.backends.iter().any(selects_it).then_some(Controller::Webhook)
    }
}
