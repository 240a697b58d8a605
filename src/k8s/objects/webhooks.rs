//! Webhooks that the API server cannot call: which one, whether it is dead, and how to remove it.

use std::collections::BTreeSet;

use futures::future::try_join;
use serde::Deserialize;
use serde_json::json;

use super::backend::ClientConfig;
use super::crd::{Conversion, Crd};
use super::kind;
use super::kind::{Kind, Ref};
use super::object::{Meta, Object};
use crate::cause::Webhook;
use crate::engine::Fault;
use crate::item::Subject;
use crate::k8s::client::read::Kube;
use crate::k8s::client::write::DeleteOptions;
use crate::run::Permit;

/// Where a webhook is configured.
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

/// A CRD's spec, without its schemas.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Converted {
    conversion: Conversion,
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

impl Webhook {
    /// Empty if it has been removed since.
    pub async fn locate(&self, kube: &Kube) -> Result<Vec<Hook>, Fault> {
        let mut hooks = Vec::new();
        match self {
            Self::Admission { name: webhook } => {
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

    pub async fn remove(&self, permit: &Permit, kube: &Kube) -> Result<(), Fault> {
        let Self { holder, version, .. } = self;
        match self.removal {
            Removal::Configuration => kube
                .delete(
                    permit,
                    holder,
                    DeleteOptions { unchanged_since: Some(version), ..DeleteOptions::default() },
                )
                .await
                .map(drop),
            Removal::Entry(slot) => {
                let unchanged =
                    json!({"op": "test", "path": "/metadata/resourceVersion", "value": version});
                kube.edit(
                    permit,
                    holder,
                    vec![unchanged, json!({"op": "remove", "path": format!("/webhooks/{slot}")})],
                )
                .await
            }
            Removal::Conversion => {
                kube.update(
                    permit,
                    holder,
                    version,
                    json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}),
                )
                .await
            }
        }
    }
}

/// `namespace/name` of every Service that an admission or conversion webhook calls.
pub(in crate::k8s) async fn called_services(kube: &Kube) -> Result<BTreeSet<String>, Fault> {
    let (configurations, crds) =
        try_join(configurations(kube), kube.all_crds::<Object<Converted>>()).await?;
    let admitting =
        configurations.into_iter().flat_map(|(_, it)| it.webhooks).map(|it| it.client_config);
    let converting =
        crds.into_iter().filter_map(|crd| Some(crd.spec.conversion.webhook?.client_config));
    Ok(admitting.chain(converting).filter_map(ClientConfig::service_path).collect())
}

/// The same for aggregated APIs.
pub(in crate::k8s) async fn aggregated_services(kube: &Kube) -> Result<BTreeSet<String>, Fault> {
    let apis = kube.list::<Object<ClientConfig>>(&kind::API_SERVICE).await?;
    Ok(apis.into_iter().filter_map(|api| api.spec.service_path()).collect())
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
