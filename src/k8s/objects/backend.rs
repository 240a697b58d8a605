//! The Service at which the API server calls a webhook or an aggregated API, and whether anything is
//! behind it.

use std::fmt;

use futures::future::try_join;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde::Deserialize;
use serde_json::json;

use super::kind;
use super::object::{Meta, Object};
use crate::engine::Fault;
use crate::k8s::client::read::{Kube, Query};
use crate::labels::Labels;
use crate::run::Permit;

/// The annotation on a Service that lists the webhook configurations and APIServices which called
/// it, and which lastout has removed.
const REMOVED: &str = "lastout.sh/removed";

/// Where the API server calls a webhook or an aggregated API.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
pub(in crate::k8s) struct ClientConfig {
    /// `None` for a webhook at a URL, and for an API that the API server serves itself.
    pub service: Option<ServiceRef>,
}

/// A reference to a Service.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceRef {
    pub namespace: String,
    pub name: String,
}

/// A Service.
pub type Service = Object<ServiceSpec>;

/// The fields of a Service's spec that say where it leads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    pub selector: Labels,
    external_name: Option<String>,
}

/// What is behind a [`ServiceRef`].
#[derive(Clone, Debug)]
pub struct Backend {
    pub service: Option<Service>,
    /// Whether it has a ready endpoint. An external name counts as one, since nothing here can tell.
    pub answers: bool,
}

impl Backend {
    /// The labels of its pods.
    pub fn selector(&self) -> Labels {
        self.service.as_ref().map(|it| it.spec.selector.clone()).unwrap_or_default()
    }
}

impl fmt::Display for ServiceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl ServiceRef {
    pub async fn backend(&self, kube: &Kube) -> Result<Backend, Fault> {
        let Self { namespace, name } = self;
        let labels = format!("kubernetes.io/service-name={name}");
        let query = Query { labels: Some(&labels), ..Query::within(namespace) };
        let (service, slices): (Option<Service>, Vec<EndpointSlice>) = try_join(
            kube.get(&kind::SERVICE, Some(namespace), name),
            kube.query(&kind::ENDPOINT_SLICE, query),
        )
        .await?;
        let endpoints = slices.into_iter().flat_map(|slice| slice.endpoints);
        let mut readiness = endpoints.map(|endpoint| endpoint.conditions?.ready);
        let answers = readiness.any(|ready| ready != Some(false))
            || service.as_ref().is_some_and(|it| it.spec.external_name.is_some());
        Ok(Backend { service, answers })
    }
}

/// The ids of what lastout has removed in front of this Service.
pub fn removed_before(service: &Meta) -> impl Iterator<Item = &str> {
    service.annotation(REMOVED).unwrap_or_default().split_whitespace()
}

/// The merge patch that makes `ids` all that a Service lists as removed.
pub fn removal_patch(ids: &[&str]) -> serde_json::Value {
    json!({"metadata": {"annotations": {REMOVED: (!ids.is_empty()).then(|| ids.join(" "))}}})
}

impl Kube {
    /// Notes on a Service that the object with this id, which called it, has been removed.
    pub(super) async fn note_removal(
        &self,
        permit: &Permit,
        service: &Meta,
        id: &str,
    ) -> Result<(), Fault> {
        let others = removed_before(service).filter(|it| *it != id);
        let patch = removal_patch(&others.chain([id]).collect::<Vec<_>>());
        self.update(permit, &kind::SERVICE.of(service), &service.resource_version, patch).await
    }
}
