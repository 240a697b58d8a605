//! The API groups that each service account's roles name. That is how an operator is recognised.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join4;
use serde::Deserialize;

use super::kind;
use super::object::Meta;
use super::workloads::Workload;
use crate::engine::Fault;
use crate::k8s::client::read::Kube;

/// The API groups that RBAC grants to each user or group, by its name as the API server spells it.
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
        let roles = roles.into_iter().chain(cluster_roles);
        let roles: BTreeMap<_, _> = roles.map(|role| (role.metadata.path(), role.rules)).collect();
        let mut grants = BTreeMap::<_, BTreeSet<_>>::new();
        for Binding { metadata, role_ref, subjects } in bindings.into_iter().chain(cluster_bindings)
        {
            let here = metadata.namespace.unwrap_or_default();
            let Named { kind, name, .. } = role_ref;
            let path = if kind == "Role" { format!("{here}/{name}") } else { name };
            let granted = roles.get(&path).into_iter().flatten().flatten();
            let groups = granted.flat_map(|rule| &rule.api_groups);
            for Named { kind, name, namespace } in subjects {
                let namespace = namespace.as_ref().unwrap_or(&here);
                let name = if kind == "ServiceAccount" { user(namespace, &name) } else { name };
                grants.entry(name).or_default().extend(groups.clone().cloned());
            }
        }
        Ok(Self(grants))
    }

    /// Whether a role of the workload's service account names this API group. A wildcard names
    /// none.
    pub fn lets(&self, workload: &Workload, group: &str) -> bool {
        let namespace = workload.meta.namespace.as_deref().unwrap_or_default();
        let account = &workload.spec.service_account_name;
        let account = if account.is_empty() { "default" } else { account };
        let names = [user(namespace, account), format!("system:serviceaccounts:{namespace}")];
        names.iter().filter_map(|name| self.0.get(name)).any(|groups| groups.contains(group))
    }
}

fn user(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}
