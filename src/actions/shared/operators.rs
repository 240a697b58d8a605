//! Operators outlive what they must finalize. Without its operator, a custom resource holds up
//! `helm uninstall` and its namespace's deletion, and what it stands for is orphaned.

use futures::future::try_join;

use super::stage;
use crate::engine::{Fault, Unread};
use crate::k8s::finalized::{self, Finalized};
use crate::k8s::workloads::Workload;
use crate::k8s::{Grants, Kube, Meta, Node, karpenter, kind};
use crate::plan::setting;
use crate::run::Look;
use crate::words::{counted, some_of};

#[derive(Default)]
pub struct Operators {
    /// The kinds that have, or may have, an object with a finalizer.
    kinds: Vec<Finalized>,
    /// `None` if they could not be read.
    grants: Option<Grants>,
    /// The Nodes that the plan leaves, if they could be read. They count only if it leaves the cluster.
    lasting: Option<Vec<Node>>,
    unread: Unread,
}

impl Operators {
    pub async fn read(look: &Look<'_>, kube: &Kube) -> Result<Self, Fault> {
        let (unread, outline) = (Unread::default(), &look.run.outline);
        let mut kinds = finalized::list(kube, &unread).await?;
        for Finalized { kind, objects } in kinds.iter_mut().filter(|_| look.pass.preview) {
            if let Some(all) = objects {
                all.retain(|it| !outline.removes(kind, it));
            }
        }
        kinds.retain(|it| it.objects.as_ref().is_none_or(|all| !all.is_empty()));
        if kinds.is_empty() {
            return Ok(Self::default());
        }
        let (grants, mut lasting) = try_join(
            unread.attempt("roles and their bindings", Grants::read(kube)),
            unread.attempt("nodes", kube.list::<Node>(&kind::NODE)),
        )
        .await?;
        let loses_groups =
            outline.has(stage::DELETE_NODE_GROUPS) && !outline.has(stage::DELETE_CLUSTER);
        if let Some(all) = &mut lasting {
            all.retain(|it| !loses_groups && karpenter::pool_of(&it.meta.labels).is_none());
        }
        Ok(Self { kinds, grants, lasting, unread })
    }

    /// Why it must stay, if it must.
    pub fn need_for(&self, workload: &Workload) -> Option<String> {
        // Without the roles, only a service account of its own gives an operator away.
        let has_an_account = !matches!(workload.spec.service_account_name.as_str(), "" | "default");
        let may_tend = |it: &&Finalized| {
            self.grants.as_ref().map_or(has_an_account, |all| all.lets(workload, &it.kind.group))
        };
        let Finalized { kind, objects } =
            self.kinds.iter().filter(may_tend).min_by_key(|it| it.objects.is_none())?;
        let tie = if self.grants.is_some() {
            format!("its RBAC names {}", kind.group)
        } else {
            "it may be an operator".to_owned()
        };
        Some(match objects.iter().flatten().next() {
            Some(object) => format!("{tie}, and {} has a finalizer", kind.of(object)),
            None => format!("{tie}, and {} could not be listed", kind.resource()),
        })
    }

    pub fn has_a_node_for(&self, workload: &Workload) -> bool {
        self.lasting.as_ref().is_none_or(|all| all.iter().any(|node| workload.spec.fits(node)))
    }

    pub fn warnings(&self) -> Vec<String> {
        let warning = |Finalized { kind, objects }: &Finalized| {
            let objects = objects.as_ref()?;
            let paths: Vec<_> = objects.iter().map(Meta::path).collect();
            Some(format!(
                "a finalizer is on {} ({}). Unless deleted first, as by `helm uninstall`, each will outlive the cluster unfinalized, and may own something outside it. \
                 To remove them, put before `delete-workloads` a step with `action = \"delete-resources\"` and `kinds = [\"{}\"]`. \
                 For a shipped plan: {}",
                counted(objects.len(), &kind.name),
                some_of(&paths),
                kind.resource(),
                removing(&kind.plural, kind.resource()),
            ))
        };
        self.kinds.iter().filter_map(warning).chain(self.unread.warnings()).collect()
    }
}

/// The `--set` that adds such a step.
fn removing(step: &str, resource: String) -> String {
    let keys = [
        ("action", "delete-resources".into()),
        ("kinds", vec![resource].into()),
        ("after", vec!["balancers"].into()),
        ("before", vec!["workloads"].into()),
    ];
    setting(
        &["step", step],
        toml::Table::from_iter(keys.map(|(key, value)| (key.to_owned(), value))),
    )
}
