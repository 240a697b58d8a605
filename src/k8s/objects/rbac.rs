//! Which API groups each service account's roles name. That is how an operator is known.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join4;
use serde::Deserialize;

use super::kind;
use super::object::Meta;
use super::workloads::Workload;
use crate::engine::Fault;
use crate::k8s::client::read::Kube;

/// By the user's or group's name, as the API server spells it.
#[derive(Default)]
pub struct Grants(BTreeMap<String, BTreeSet<String>>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Role {
    metadata: Meta,
    rules: Option<Vec<Rule>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Binding {
    metadata: Meta,
    role_ref: Named,
    subjects: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    kind: String,
    name: String,
    namespace: Option<String>,
}

impl Grants {
    pub async fn read(kube: &Kube) -> Result<Self, Fault> {
        let (roles, cluster_roles, bindings, cluster_bindings) = try_join4(
            kube.list::<Role>(&kind::ROLE),
            kube.list::<Role>(&kind::CLUSTER_ROLE),
            kube.list::<Binding>(&kind::ROLE_BINDING),
            kube.list::<Binding>(&kind::CLUSTER_ROLE_BINDING),
        )
        .await?;
        let roles: BTreeMap<_, _> = roles
            .into_iter()
            .chain(cluster_roles)
            .map(|it| (it.metadata.path(), it.rules))
            .collect();
        let mut grants = BTreeMap::<_, BTreeSet<_>>::new();
        for Binding { metadata, role_ref, subjects } in bindings.into_iter().chain(cluster_bindings)
        {
            let here = metadata.namespace.unwrap_or_default();
            let path = if role_ref.kind == "Role" {
                format!("{here}/{}", role_ref.name)
            } else {
                role_ref.name
            };
            let granted = roles.get(&path).into_iter().flatten().flatten();
            for Named { kind, name, namespace } in subjects {
                let name = if kind == "ServiceAccount" {
                    user(namespace.as_ref().unwrap_or(&here), &name)
                } else {
                    name
                };
                grants
                    .entry(name)
                    .or_default()
                    .extend(granted.clone().flat_map(|rule| rule.api_groups.clone()));
            }
        }
        Ok(Self(grants))
    }

    /// A wildcard names no group.
    pub fn lets(&self, workload: &Workload, group: &str) -> bool {
        let namespace = workload.meta.namespace.as_deref().unwrap_or_default();
        let account = Some(workload.spec.service_account_name.as_str()).filter(|it| !it.is_empty());
        let names = [
            user(namespace, account.unwrap_or("default")),
            format!("system:serviceaccounts:{namespace}"),
        ];
        names.iter().filter_map(|name| self.0.get(name)).any(|groups| groups.contains(group))
    }
}

fn user(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}
