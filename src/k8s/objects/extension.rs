//! What the API server calls out to: admission webhooks, conversion webhooks and aggregated APIs. One
//! that does not answer fails writes, reads or the deletion of namespaces.

use std::collections::BTreeMap;

use futures::future::{try_join, try_join3};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::json;

use super::backend::{ClientConfig, Service, ServiceRef, removed_before};
use super::crd::{Conversion, Crd};
use super::kind::{self, Kind, Ref};
use super::node::Condition;
use super::object::{Meta, Object};
use crate::cause::Webhook;
use crate::engine::Fault;
use crate::item::Subject;
use crate::k8s::client::read::Kube;
use crate::k8s::client::write::{DeleteOptions, VERSION_PATH, remove_op, test_op};
use crate::labels::Labels;
use crate::run::Permit;

/// The kinds of subject that stand for an extension in a report.
pub const NOUNS: [&str; 3] = [ADMISSION, CONVERSION, AGGREGATED];
const ADMISSION: &str = "webhook";
const CONVERSION: &str = "conversion webhook";
const AGGREGATED: &str = "APIService";

/// The Services behind a cluster's extensions.
#[derive(Default)]
pub struct Backends {
    /// Each extension that is behind a Service, with the selector of that Service.
    pub called: Vec<(Extension, Labels)>,
    /// The Services from which a run has removed an extension.
    pub cut_off: Vec<Service>,
}

/// A webhook or an aggregated API, with the way to remove it.
#[derive(Clone, Debug)]
pub struct Extension {
    pub name: String,
    /// The webhook configuration, CRD or APIService that registers it.
    pub holder: Ref,
    /// `None` if it is at a URL.
    pub service: Option<ServiceRef>,
    pub role: Role,
    version: String,
}

/// What the API server calls an extension for.
#[derive(Clone, Debug)]
pub enum Role {
    Admission {
        /// The requests that fail while it does not answer. There are none if it fails open.
        blocks: Vec<Rule>,
        /// Its index in the configuration, unless all webhooks there have the same backend.
        slot: Option<usize>,
        selectors: Box<Selectors>,
    },
    Conversion,
    Api {
        unavailable_since: Option<Timestamp>,
    },
}

/// The labels that an object and its namespace must have for an admission webhook to hear of it.
#[derive(Clone, Debug, Default)]
pub struct Selectors {
    namespace_selector: Option<LabelSelector>,
    object_selector: Option<LabelSelector>,
}

/// The requests that an admission webhook hears of.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    api_groups: Vec<String>,
    resources: Vec<String>,
    operations: Vec<String>,
    scope: String,
}

#[derive(Deserialize)]
struct Configuration {
    metadata: Meta,
    #[serde(default)]
    webhooks: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    name: String,
    client_config: ClientConfig,
    failure_policy: String,
    rules: Vec<Rule>,
    namespace_selector: Option<LabelSelector>,
    object_selector: Option<LabelSelector>,
}

/// A CRD's spec, without its schemas.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Converted {
    conversion: Conversion,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Availability {
    conditions: Vec<Condition>,
}

/// Lists the admission webhooks and the aggregated APIs.
pub async fn list(kube: &Kube) -> Result<Vec<Extension>, Fault> {
    let (webhooks, apis) = try_join(admission_webhooks(kube), aggregated_apis(kube)).await?;
    Ok([webhooks, apis].concat())
}

/// Reads what the API server calls, and what it called until a run removed that.
pub async fn backends(kube: &Kube) -> Result<Backends, Fault> {
    let (listed, crds, services) = try_join3(
        list(kube),
        kube.all_crds::<Object<Converted>>(),
        kube.list::<Service>(&kind::SERVICE),
    )
    .await?;
    let selectors: BTreeMap<_, _> =
        services.iter().map(|it| (it.meta.path(), &it.spec.selector)).collect();
    let with_selector = |it: Extension| {
        let selector = selectors.get(&it.service.as_ref()?.to_string()).copied().cloned();
        Some((it, selector.unwrap_or_default()))
    };
    let converting = crds.into_iter().filter_map(|crd| conversion(&crd.meta, crd.spec.conversion));
    let called = listed.into_iter().chain(converting).filter_map(with_selector).collect();
    let has_a_note = |it: &Service| removed_before(&it.meta).next().is_some();
    Ok(Backends { called, cut_off: services.into_iter().filter(has_a_note).collect() })
}

pub async fn aggregated_apis(kube: &Kube) -> Result<Vec<Extension>, Fault> {
    let api = |Object { meta, spec, status }: Object<ClientConfig, Availability>| {
        let mut conditions = status.conditions.iter();
        let down = conditions.find(|it| *it.r#type == "Available" && *it.status == "False");
        let unavailable_since = down.map(|it| it.last_transition_time.unwrap_or_default());
        spec.service.as_ref()?;
        Some(Extension::new(&kind::API_SERVICE, &meta, spec, Role::Api { unavailable_since }))
    };
    Ok(kube.list(&kind::API_SERVICE).await?.into_iter().filter_map(api).collect())
}

async fn admission_webhooks(kube: &Kube) -> Result<Vec<Extension>, Fault> {
    let mut all = Vec::new();
    for kind in [kind::MUTATING_WEBHOOKS, kind::VALIDATING_WEBHOOKS] {
        for Configuration { metadata, webhooks } in kube.list(&kind).await? {
            let are_alike =
                webhooks.is_sorted_by(|one, next| one.client_config == next.client_config);
            for (slot, entry) in webhooks.into_iter().enumerate() {
                let blocks =
                    if entry.failure_policy == "Ignore" { Vec::new() } else { entry.rules };
                let Entry { namespace_selector, object_selector, .. } = entry;
                let selectors = Box::new(Selectors { namespace_selector, object_selector });
                let role =
                    Role::Admission { blocks, slot: (!are_alike).then_some(slot), selectors };
                let webhook = Extension::new(&kind, &metadata, entry.client_config, role);
                all.push(Extension { name: entry.name, ..webhook });
            }
        }
    }
    Ok(all)
}

/// Whether the labels pass a webhook's selector. One that cannot be read lets all pass.
fn passes(selector: Option<&LabelSelector>, labels: &Labels) -> bool {
    let selector = selector.cloned().and_then(|it| Selector::try_from(it).ok());
    selector.is_none_or(|it| it.matches(&labels.to_map()))
}

fn conversion(crd: &Meta, conversion: Conversion) -> Option<Extension> {
    Some(Extension::new(&kind::CRD, crd, conversion.webhook?.client_config, Role::Conversion))
}

impl Webhook {
    /// Finds where the webhook is configured. The list is empty if it has been removed since.
    pub async fn locate(&self, kube: &Kube) -> Result<Vec<Extension>, Fault> {
        Ok(match self {
            Self::Admission { name } => {
                admission_webhooks(kube).await?.into_iter().filter(|it| it.name == *name).collect()
            }
            Self::Conversion { group, kind: name } => {
                let crds = kube.crds_in(group).await?.into_iter();
                let its_own = crds.filter(|crd: &Crd| crd.kind().name == *name);
                its_own.filter_map(|crd| conversion(&crd.meta, crd.spec.conversion)).collect()
            }
        })
    }
}

impl Extension {
    fn new(kind: &Kind, holder: &Meta, config: ClientConfig, role: Role) -> Self {
        let (name, version) = (holder.name.clone(), holder.resource_version.clone());
        Self { name, holder: kind.of(holder), service: config.service, role, version }
    }

    pub fn is_an_api(&self) -> bool {
        matches!(self.role, Role::Api { .. })
    }

    /// Since when the API server has found this aggregated API not to answer.
    pub fn unavailable_since(&self) -> Option<Timestamp> {
        if let Role::Api { unavailable_since } = self.role { unavailable_since } else { None }
    }

    /// Whether a write or a namespace's deletion can fail for want of it.
    pub fn can_block(&self) -> bool {
        self.is_an_api() || self.rules().next().is_some()
    }

    /// Whether this operation, such as `DELETE`, can fail on this kind for want of it. The webhook's
    /// selectors are left out, so it may let a particular object through.
    pub fn may_block(&self, operation: &str, kind: &Kind) -> bool {
        self.may_block_in_scope(operation, kind, None)
    }

    /// The same, for a caller that may know whether the kind's objects have a namespace.
    pub fn may_block_in_scope(
        &self,
        operation: &str,
        kind: &Kind,
        is_namespaced: Option<bool>,
    ) -> bool {
        let other_scope = is_namespaced.map(|it| if it { "Cluster" } else { "Namespaced" });
        let has = |list: &[String], name: &str| {
            list.iter().any(|it| it == name || matches!(it.as_str(), "*" | "*/*"))
        };
        self.rules().any(|it| {
            Some(it.scope.as_str()) != other_scope
                && has(&it.operations, operation)
                && has(&it.api_groups, &kind.group)
                && has(&it.resources, &kind.plural)
        })
    }

    /// Whether its selectors let it hear of an object with these labels, in a namespace with those.
    pub fn selects(&self, object: &Labels, namespace: Option<&Labels>) -> bool {
        let Role::Admission { selectors, .. } = &self.role else { return false };
        passes(selectors.object_selector.as_ref(), object) && self.selects_namespace(namespace)
    }

    /// Whether it may hear of any object in a namespace with these labels, or in none.
    pub fn selects_namespace(&self, namespace: Option<&Labels>) -> bool {
        let Role::Admission { selectors, .. } = &self.role else { return false };
        namespace.is_none_or(|labels| passes(selectors.namespace_selector.as_ref(), labels))
    }

    /// Whether a destroy can hang on it. A destroy deletes objects, their controllers then remove
    /// finalizers, and Helm makes Jobs for its hooks.
    pub fn may_block_a_destroy(&self) -> bool {
        let mut operations = self.rules().flat_map(|it| &it.operations);
        self.is_an_api()
            || operations.any(|it| matches!(it.as_str(), "DELETE" | "UPDATE" | "*"))
            || [kind::JOB, kind::POD].iter().any(|kind| self.may_block("CREATE", kind))
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> {
        let blocks = if let Role::Admission { blocks, .. } = &self.role { &**blocks } else { &[] };
        blocks.iter()
    }

    pub fn subject(&self) -> Subject {
        let noun = match self.role {
            Role::Api { .. } => return Subject::new(AGGREGATED, self.holder.to_string()),
            Role::Admission { .. } => ADMISSION,
            Role::Conversion => CONVERSION,
        };
        Subject::new(noun, format!("webhook/{}", self.name)).about(format!("in {}", self.holder))
    }

    /// Removes it, and notes that on its `service`, for `thaw` and for later runs.
    pub async fn remove(
        &self,
        permit: &Permit,
        kube: &Kube,
        service: Option<&Meta>,
    ) -> Result<(), Fault> {
        let id = self.subject().id;
        let note = async || match service {
            Some(service) => kube.note_removal(permit, service, &id).await,
            None => Ok(()),
        };
        let is_noted = note().await.is_ok();
        self.unregister(permit, kube).await?;
        // This very webhook may have blocked the note.
        if !is_noted && let Err(fault) = note().await {
            tracing::warn!("`thaw` will not know that {id} is gone: {fault}");
        }
        Ok(())
    }

    async fn unregister(&self, permit: &Permit, kube: &Kube) -> Result<(), Fault> {
        let Self { holder, version, .. } = self;
        match self.role {
            Role::Admission { slot: Some(slot), .. } => {
                let remove = remove_op(&format!("/webhooks/{slot}"));
                kube.edit(permit, holder, vec![test_op(VERSION_PATH, version), remove]).await?;
            }
            Role::Admission { slot: None, .. } | Role::Api { .. } => {
                let how = DeleteOptions { unchanged_since: Some(version), grace_seconds: None };
                kube.delete(permit, holder, how).await?;
            }
            Role::Conversion => {
                let patch = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
                kube.update(permit, holder, version, patch).await?;
            }
        }
        Ok(())
    }
}
