//! Where the API server finds a webhook or an aggregated API, and whether anything is there.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde::Deserialize;

use super::kind;
use super::object::Object;
use crate::engine::Fault;
use crate::k8s::client::read::{Kube, Query};

/// The Service at which the API server calls a webhook or an aggregated API, if it is not at a URL.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
pub(in crate::k8s) struct ClientConfig {
    service: Option<ServiceRef>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
struct ServiceRef {
    namespace: String,
    name: String,
}

impl ClientConfig {
    pub fn service_path(self) -> Option<String> {
        self.service.map(|service| format!("{}/{}", service.namespace, service.name))
    }

    /// The Service's `namespace/name`, if it has no ready endpoint. A webhook at a URL, or behind
    /// an external name, is never judged dead: nothing here can tell.
    pub async fn dead_service(&self, kube: &Kube) -> Result<Option<String>, Fault> {
        let Some(ServiceRef { namespace, name }) = &self.service else { return Ok(None) };
        let service: Option<Object<serde_json::Value>> =
            kube.get(&kind::SERVICE, Some(namespace), name).await?;
        let is_external = service.is_some_and(|service| service.spec.get("externalName").is_some());
        let labels = format!("kubernetes.io/service-name={name}");
        let query = Query { namespace: Some(namespace), labels: Some(&labels), ..Query::default() };
        let slices = kube.query::<EndpointSlice>(&kind::ENDPOINT_SLICE, query).await?;
        let endpoints = slices.into_iter().flat_map(|slice| slice.endpoints);
        let mut readiness = endpoints.map(|endpoint| endpoint.conditions?.ready);
        let has_backend = readiness.any(|ready| ready != Some(false));
        Ok((!is_external && !has_backend).then(|| format!("{namespace}/{name}")))
    }
}
