//! API discovery, which turns the kind in an owner reference into one that can be listed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;

use super::read::Kube;
use crate::engine::{Call, Fault};
use crate::k8s::objects::kind::Kind;

impl Kube {
    /// Looks up a kind, and whether its objects have a namespace. Every user may ask for that.
    pub async fn discover(&self, api_version: &str, name: &str) -> Result<(Kind, bool), Fault> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let root = if group.is_empty() { "api" } else { "apis" };
        let ask = async || {
            let request = http::Request::get(format!("/{root}/{api_version}")).body(Vec::new());
            self.send::<APIResourceList>(request.map_err(kube::core::request::Error::BuildRequest))
                .await
        };
        let served = self.limiter.read(Call::on("discover", api_version), ask).await?.resources;
        let found = served.into_iter().find(|it| it.kind == name && !it.name.contains('/'));
        let found =
            found.ok_or_else(|| Fault::permanent(format!("{api_version} has no {name}")))?;
        let kind = Kind {
            group: group.to_owned().into(),
            version: version.to_owned().into(),
            name: found.kind.into(),
            plural: found.name.into(),
            is_custom: false,
        };
        Ok((kind, found.namespaced))
    }
}
