//! The controllers that a teardown leans on, and how a pod gives itself away as one.

use crate::k8s::objects::pod_spec::PodSpec;
use crate::labels::Labels;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Controller {
    Karpenter,
    Storage,
    Balancers,
    Dns,
    Webhook,
    /// Without it, discovery fails, and no namespace can be deleted.
    AggregatedApi,
}

impl Controller {
    /// It guesses generously: being taken for a controller only ever spares or delays something.
    pub(in crate::k8s) fn guess(name: &str, labels: &Labels, spec: &PodSpec) -> Option<Self> {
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
        }
    }
}
