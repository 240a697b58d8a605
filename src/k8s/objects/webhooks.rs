//! Webhooks that the API server cannot call: which one, whether it is dead, and how to remove it.

use std::collections::BTreeSet;

use futures::future::try_join;
use serde::Deserialize;
use serde_json::json;

use super::backend::ClientConfig;
use super::crd::{Conversion, Crd};
use super::kind::{self, Kind, Ref};
use super::object::{Meta, Object};
use crate::cause::Webhook;
use crate::engine::Fault;
use crate::item::Subject;
use crate::k8s::client::read::Kube;
use crate::k8s::client::write::{DeleteOptions, VERSION_PATH, remove_op, test_op};
use crate::run::Permit;

/// One place where a webhook is configured, and the way to remove it from there.
pub struct Hook {
    /// The webhook configuration or CRD that holds the webhook.
    pub holder: Ref,
    /// The names by which a plan can refer to the webhook.
    pub names: Vec<String>,
    /// The `namespace/name` of the webhook's Service, if that has nothing behind it.
    pub dead_service: Option<String>,
    version: String,
    removal: Removal,
}

enum Removal {
    /// Delete the whole configuration, since all its webhooks have the same backend.
    Configuration,
    /// Remove the entry at this index of the configuration's `webhooks`.
    Entry(usize),
    /// Set the CRD's conversion strategy to `None`.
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
    /// Finds where the webhook is configured. The list is empty if it has been removed since.
    pub async fn locate(&self, kube: &Kube) -> Result<Vec<Hook>, Fault> {
        let mut hooks = Vec::new();
        match self {
            Self::Admission { name: webhook } => {
                for (kind, Configuration { metadata, webhooks }) in configurations(kube).await? {
                    let found = webhooks.iter().enumerate().find(|(_, it)| it.name == *webhook);
                    let Some((slot, Entry { client_config, .. })) = found else { continue };
                    let all_alike = webhooks.iter().all(|it| it.client_config == *client_config);
                    let removal =
                        if all_alike { Removal::Configuration } else { Removal::Entry(slot) };
                    hooks.push(Hook {
                        holder: kind.of(&metadata),
                        names: vec![webhook.clone(), metadata.name],
                        dead_service: client_config.dead_service(kube).await?,
                        version: metadata.resource_version,
                        removal,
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
        let is_conversion = matches!(self.removal, Removal::Conversion);
        let kind = if is_conversion { "conversion webhook" } else { "webhook" };
        Subject::new(kind, format!("webhook/{name}")).about(format!("in {}", self.holder))
    }

    pub async fn remove(&self, permit: &Permit, kube: &Kube) -> Result<(), Fault> {
        let Self { holder, version, .. } = self;
        match self.removal {
            Removal::Configuration => {
                let how = DeleteOptions { unchanged_since: Some(version), grace_seconds: None };
                kube.delete(permit, holder, how).await.map(drop)
            }
            Removal::Entry(slot) => {
                let remove = remove_op(&format!("/webhooks/{slot}"));
                kube.edit(permit, holder, vec![test_op(VERSION_PATH, version), remove]).await
            }
            Removal::Conversion => {
                let patch = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
                kube.update(permit, holder, version, patch).await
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

/// `namespace/name` of every Service that serves an aggregated API.
pub(in crate::k8s) async fn aggregated_services(kube: &Kube) -> Result<BTreeSet<String>, Fault> {
    let apis = kube.list::<Object<ClientConfig>>(&kind::API_SERVICE).await?;
    Ok(apis.into_iter().filter_map(|api| api.spec.service_path()).collect())
}

async fn configurations(kube: &Kube) -> Result<Vec<(Kind, Configuration)>, Fault> {
    let mut all = Vec::new();
    for kind in [kind::MUTATING_WEBHOOKS, kind::VALIDATING_WEBHOOKS] {
        let listed = kube.list(&kind).await?;
        all.extend(listed.into_iter().map(|configuration| (kind.clone(), configuration)));
    }
    Ok(all)
}
