//! Recognises the controllers that a teardown leans on, from a pod or a pod template.

use futures::future::try_join;
use serde::Deserialize;

use super::{Kube, Labels, Meta, Object, PodSpec, kind, webhooks};
use crate::engine::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// `object` is the pod or its workload; `labels` are the pod's.
    ///
    /// It guesses generously: being taken for a controller only ever spares or delays something.
    pub fn recognise(&self, object: &Meta, labels: &Labels, spec: &PodSpec) -> Option<Controller> {
        let apps = ["app.kubernetes.io/name", "app", "k8s-app"].map(|key| labels.get(key));
        let names = || apps.iter().flatten().copied().chain([&object.name]);
        let starts_with = |prefix: &str| names().any(|name| name.starts_with(prefix));
        let runs = |part: &str| {
            spec.containers.iter().any(|it| it.image.contains(part) || it.name == part)
        };
        let is_backend = |(namespace, selector): &(String, Labels)| {
            object.namespace.as_ref() == Some(namespace)
                && selector.iter().all(|(key, value)| labels.get(key) == Some(value))
        };
        if names().any(|name| name == "karpenter") || runs("karpenter/controller") {
            Some(Controller::Karpenter)
        } else if runs("csi-attacher")
            || runs("csi-provisioner")
            || names().any(|it| it.contains("csi-controller"))
        {
            Some(Controller::Storage)
        } else if starts_with("aws-load-balancer-controller")
            || runs("aws-load-balancer-controller")
        {
            Some(Controller::Balancers)
        } else if starts_with("coredns") || starts_with("kube-dns") {
            Some(Controller::Dns)
        } else {
            self.backends.iter().any(is_backend).then_some(Controller::Webhook)
        }
    }
}
