//! Custom kinds, found by reading their definitions.
//!
//! The discovery endpoints can lag, or hide a broken group. A CRD that is not found is not there.

use futures::future::try_join_all;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::backend::ClientConfig;
use super::kind;
use super::kind::Kind;
use super::object::Object;
use crate::engine::Fault;
use crate::k8s::client::read::{Kube, Query};

pub type Crd<Schema = Value> = Object<CrdSpec<Schema>>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CrdSpec<Schema: Default> {
    group: String,
    names: Names,
    versions: Vec<Version<Schema>>,
    pub(in crate::k8s) conversion: Conversion,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Names {
    kind: String,
    plural: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Version<Schema: Default> {
    name: String,
    served: bool,
    storage: bool,
    schema: Schema,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(in crate::k8s) struct Conversion {
    pub webhook: Option<ConversionWebhook>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::k8s) struct ConversionWebhook {
    pub client_config: ClientConfig,
}

impl<Schema: Default> Crd<Schema> {
    /// The stored version where it is served: that one needs no conversion webhook.
    fn version(&self) -> Option<&Version<Schema>> {
        self.spec.versions.iter().max_by_key(|version| (version.served, version.storage))
    }

    pub fn kind(&self) -> Kind {
        Kind {
            group: self.spec.group.clone().into(),
            version: self.version().map(|version| version.name.clone()).unwrap_or_default().into(),
            name: self.spec.names.kind.clone().into(),
            plural: self.spec.names.plural.clone().into(),
            is_custom: true,
        }
    }
}

impl Crd {
    /// Whether the API server would keep a value written at this JSON pointer.
    pub fn has_field(&self, pointer: &str) -> bool {
        let mut schema = self.version().and_then(|version| version.schema.get("openAPIV3Schema"));
        for key in pointer.split('/').skip(1) {
            let Some(parent) = schema else { return false };
            schema = parent
                .get("properties")
                .and_then(|it| it.get(key))
                .or(parent.get("additionalProperties"));
            if schema.is_none()
                && parent.get("x-kubernetes-preserve-unknown-fields").is_some_and(|it| it == true)
            {
                return true;
            }
        }
        schema.is_some()
    }
}

impl Kube {
    /// A few at a time, since one can take a megabyte.
    pub(super) async fn all_crds<T: DeserializeOwned>(&self) -> Result<Vec<T>, Fault> {
        self.query(&kind::CRD, Query { page: Some(50), ..Query::default() }).await
    }

    /// All that are served.
    pub(in crate::k8s) async fn custom_kinds(&self) -> Result<Vec<Kind>, Fault> {
        let crds: Vec<Crd<IgnoredAny>> = self.all_crds().await?;
        Ok(crds
            .iter()
            .filter(|it| it.version().is_some_and(|it| it.served))
            .map(Crd::kind)
            .collect())
    }

    /// The definitions in one API group.
    pub async fn crds_in(&self, group: &str) -> Result<Vec<Crd>, Fault> {
        let mut names = self.list_metadata(&kind::CRD).await?;
        names.retain(|crd| crd.name.split_once('.').is_some_and(|(_, it)| it == group));
        Ok(try_join_all(names.iter().map(|crd| self.crd(&crd.name)))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// `name` is `plural.group`.
    pub async fn crd(&self, name: &str) -> Result<Option<Crd>, Fault> {
        let crd: Option<Crd> = self.get(&kind::CRD, None, name).await?;
        match crd {
            Some(crd) if crd.version().is_none() => {
                Err(Fault::permanent(format!("the definition of {name} has no version")))
            }
            crd => Ok(crd),
        }
    }
}
