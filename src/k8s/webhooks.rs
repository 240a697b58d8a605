//! Webhooks that the API server cannot call: which one, whether it is dead, and how to remove it.

use std::collections::HashSet;
use std::fmt;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde::Deserialize;
use serde_json::json;

use super::{Crd, Deletion, Kind, Kube, Meta, Object, Query, Ref, kind};
use crate::engine::{Fault, Subject};

/// A webhook that an error message blames.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Obstacle {
    Admission { webhook: String },
    Conversion { group: String, kind: String },
}

/// Where an obstacle is configured.
pub struct Hook {
    pub holder: Ref,
    /// The names by which a plan can refer to it.
    pub names: Vec<String>,
    /// `namespace/name` of its Service, if that has nothing behind it.
    pub dead_service: Option<String>,
    version: String,
    removal: Removal,
}

enum Removal {
    Configuration,
    Entry(usize),
    Conversion,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
pub(super) struct ClientConfig {
    service: Option<ServiceRef>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
struct ServiceRef {
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct Configuration {
    metadata: Meta,
    #[serde(default)]
    webhooks: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    client_config: ClientConfig,
}

impl Obstacle {
    /// The API server names a failed webhook in its message and nowhere else.
    pub fn blamed_in(message: &str) -> Option<Self> {
        if let Some((_, rest)) = message.split_once("failed calling webhook \"") {
            return Some(Self::Admission { webhook: rest.split_once('"')?.0.to_owned() });
        }
        let (api_version, rest) =
            message.split_once("conversion webhook for ")?.1.split_once(", Kind=")?;
        let kind = rest.split(|c: char| !c.is_ascii_alphanumeric()).next()?;
        Some(Self::Conversion {
            group: api_version.split_once('/')?.0.to_owned(),
            kind: kind.to_owned(),
        })
    }

    /// Empty if it has been removed since.
    pub async fn locate(&self, kube: &Kube) -> Result<Vec<Hook>, Fault> {
        let mut hooks = Vec::new();
        match self {
            Self::Admission { webhook } => {
                for (kind, Configuration { metadata, webhooks }) in configurations(kube).await? {
                    let Some((slot, entry)) =
                        webhooks.iter().enumerate().find(|(_, it)| it.name == *webhook)
                    else {
                        continue;
                    };
                    let all_alike =
                        webhooks.iter().all(|other| other.client_config == entry.client_config);
                    hooks.push(Hook {
                        holder: kind.of(&metadata),
                        names: vec![webhook.clone(), metadata.name],
                        dead_service: entry.client_config.dead_service(kube).await?,
                        version: metadata.resource_version,
                        removal: if all_alike {
                            Removal::Configuration
                        } else {
                            Removal::Entry(slot)
                        },
                    });
                }
            }
            Self::Conversion { group, kind: name } => {
                let crds = kube.crds_in(group).await?.into_iter();
                for Crd { meta, spec, .. } in crds.filter(|crd| crd.kind().name == *name) {
                    let Some(webhook) = spec.conversion.webhook else { continue };
                    hooks.push(Hook {
                        holder: kind::CRD.of(&meta),
                        names: vec![meta.name],
                        dead_service: webhook.client_config.dead_service(kube).await?,
                        version: meta.resource_version,
                        removal: Removal::Conversion,
                    });
                }
            }
        }
        Ok(hooks)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Admission { webhook } => write!(f, "webhook {webhook}"),
            Self::Conversion { kind, .. } => write!(f, "conversion webhook for {kind}"),
        }
    }
}

impl Hook {
    pub fn subject(&self) -> Subject {
        let name = self.names.first().map_or("", String::as_str);
        let kind = if matches!(self.removal, Removal::Conversion) {
            "conversion webhook"
        } else {
            "webhook"
        };
        Subject::new(kind, format!("webhook/{name}")).about(format!("in {}", self.holder))
    }

    pub async fn remove(&self, kube: &Kube) -> Result<(), Fault> {
        let Self { holder, version, .. } = self;
        match self.removal {
            Removal::Configuration => kube
                .delete(holder, Deletion { unchanged_since: Some(version), ..Deletion::default() })
                .await
                .map(drop),
            Removal::Entry(slot) => {
                let unchanged =
                    json!({"op": "test", "path": "/metadata/resourceVersion", "value": version});
                kube.edit(
                    holder,
                    vec![unchanged, json!({"op": "remove", "path": format!("/webhooks/{slot}")})],
                )
                .await
            }
            Removal::Conversion => {
                kube.update(
                    holder,
                    version,
                    json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}),
                )
                .await
            }
        }
    }
}

impl ClientConfig {
    /// A webhook at a URL, or behind an external name, is never judged dead: nothing here can tell.
    async fn dead_service(&self, kube: &Kube) -> Result<Option<String>, Fault> {
        let Some(ServiceRef { namespace, name }) = &self.service else { return Ok(None) };
        let service: Option<Object<serde_json::Value>> =
            kube.get(&kind::SERVICE, Some(namespace), name).await?;
        let is_external = service.is_some_and(|service| service.spec.get("externalName").is_some());
        let labels = format!("kubernetes.io/service-name={name}");
        let query = Query { namespace: Some(namespace), labels: Some(&labels), ..Query::default() };
        let slices = kube.query::<EndpointSlice>(&kind::ENDPOINT_SLICE, query).await?;
        let mut endpoints = slices.into_iter().flat_map(|slice| slice.endpoints);
        let has_backend = endpoints.any(|it| it.conditions.and_then(|it| it.ready) != Some(false));
        Ok((!is_external && !has_backend).then(|| format!("{namespace}/{name}")))
    }
}

/// `namespace/name` of every Service that an admission webhook calls.
pub(super) async fn called_services(kube: &Kube) -> Result<HashSet<String>, Fault> {
    let entries = configurations(kube).await?.into_iter().flat_map(|(_, it)| it.webhooks);
    let services = entries.filter_map(|entry| entry.client_config.service);
    Ok(services.map(|service| format!("{}/{}", service.namespace, service.name)).collect())
}

async fn configurations(kube: &Kube) -> Result<Vec<(Kind, Configuration)>, Fault> {
    let mut all = Vec::new();
    for kind in [kind::MUTATING_WEBHOOKS, kind::VALIDATING_WEBHOOKS] {
        all.extend(
            kube.list(&kind).await?.into_iter().map(|configuration| (kind.clone(), configuration)),
        );
    }
    Ok(all)
}
