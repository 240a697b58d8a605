//! Recognises the controllers that a teardown leans on, from a pod or a pod template.

use futures::future::try_join3;
use serde::Deserialize;

use super::{Kube, Labels, Meta, Object, Pod, PodSpec, kind, webhooks};
use crate::engine::{Fault, Unread};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Controller {
    Karpenter,
    Storage,
    Balancers,
    Dns,
    Webhook,
    /// Without it, discovery fails, and no namespace can be deleted.
    AggregatedApi,
    /// The APIServices could not be read, and it listens where their servers do.
    PossibleApi,
}

/// Knows which pods the API server calls.
#[derive(Debug, Default)]
pub struct Controllers {
    /// The namespace and selector of each Service that it calls.
    backends: Vec<(String, Labels, Controller)>,
    pub unread: Unread,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    selector: Labels,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Port {
    port: u16,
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
            Self::AggregatedApi => "the server of an aggregated API",
            Self::PossibleApi => "possibly the server of an aggregated API",
        }
    }
}

impl Controllers {
    pub async fn read(kube: &Kube) -> Result<Self, Fault> {
        let unread = Unread::default();
        let (called, aggregated, services) = try_join3(
            webhooks::called_services(kube),
            unread.attempt("APIServices", webhooks::aggregated_services(kube)),
            kube.list::<Object<ServiceSpec>>(&kind::SERVICE),
        )
        .await?;
        let backend = |Object { meta, spec, .. }: Object<ServiceSpec>| {
            let role = match &aggregated {
                _ if spec.selector.is_empty() => None,
                _ if called.contains(&meta.path()) => Some(Controller::Webhook),
                Some(known) => known.contains(&meta.path()).then_some(Controller::AggregatedApi),
                None => spec
                    .ports
                    .iter()
                    .any(|it| it.port % 1000 == 443)
                    .then_some(Controller::PossibleApi),
            };
            Some((meta.namespace?, spec.selector, role?))
        };
        Ok(Self { backends: services.into_iter().filter_map(backend).collect(), unread })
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
        let selects_it = |(place, selector, _): &&(String, Labels, Controller)| {
            namespace == Some(place)
                && selector.iter().all(|(key, value)| labels.get(key) == Some(value))
        };
        self.backends.iter().find(selects_it).map(|(.., role)| *role)
    }
}
