//! Finds the operators that must stay, because their custom resources still have finalizers.
//!
//! Without its operator, a custom resource holds up `helm uninstall` and its namespace's deletion,
//! and what it stands for is orphaned.

use futures::future::try_join;

use super::stage;
use crate::engine::{Fault, Unread};
use crate::k8s::finalized::{self, Finalized};
use crate::k8s::workloads::Workload;
use crate::k8s::{Grants, Kube, Meta, Node, karpenter, kind};
use crate::plan::setting;
use crate::run::PassContext;
use crate::words::{counted, some_of};

/// The custom resources that have finalizers, and the RBAC that shows which workload tends each.
#[derive(Default)]
pub struct Operators {
    /// The kinds that have, or may have, an object with a finalizer.
    kinds: Vec<Finalized>,
    /// The objects with a finalizer that a step of the plan has yet to remove.
    to_remove: Vec<Finalized>,
    grants: Grants,
    /// The Nodes that the plan leaves. They count only if it leaves the cluster.
    lasting: Vec<Node>,
    /// The kinds that could not be listed.
    pub unread: Unread,
}

impl Operators {
    pub async fn read(ctx: &PassContext<'_>, kube: &Kube) -> Result<Self, Fault> {
        let plan = &ctx.run.plan;
        let unread = Unread::default();
        let mut kinds = finalized::list(kube, &unread).await?;
        let mut to_remove = Vec::new();
        for Finalized { kind, objects } in &mut kinds {
            let Some(objects) = objects else { continue };
            let removed: Vec<_> = objects.extract_if(.., |it| plan.removes(kind, it)).collect();
            if !removed.is_empty() && !ctx.pass.preview {
                to_remove.push(Finalized { kind: kind.clone(), objects: Some(removed) });
            }
        }
        kinds.retain(|it| it.objects.as_ref().is_none_or(|all| !all.is_empty()));
        if kinds.is_empty() && to_remove.is_empty() {
            return Ok(Self::default());
        }
        let (grants, mut lasting) =
            try_join(Grants::read(kube), kube.list::<Node>(&kind::NODE)).await?;
        let loses_groups = plan.has(stage::DELETE_NODE_GROUPS) && !plan.has(stage::DELETE_CLUSTER);
        lasting.retain(|it| !loses_groups && karpenter::pool_of(&it.meta.labels).is_none());
        Ok(Self { kinds, to_remove, grants, lasting, unread })
    }

    /// Why the workload must stay for good, if it tends an object that no step removes.
    pub fn need_for(&self, workload: &Workload) -> Option<String> {
        self.need_among(&self.kinds, workload)
    }

    /// Why the workload must stay for now, if it tends an object that another step has yet to
    /// remove.
    pub fn passing_need_for(&self, workload: &Workload) -> Option<String> {
        self.need_among(&self.to_remove, workload)
    }

    /// Whether another step has yet to remove some of the objects, so that a later read may differ.
    pub fn may_change(&self) -> bool {
        !self.to_remove.is_empty()
    }

    fn need_among(&self, kinds: &[Finalized], workload: &Workload) -> Option<String> {
        let tended = kinds.iter().filter(|it| self.grants.lets(workload, &it.kind.group));
        let Finalized { kind, objects } = tended.min_by_key(|it| it.objects.is_none())?;
        let tie = format!("its RBAC names {}", kind.group);
        Some(match objects.iter().flatten().next() {
            Some(object) => format!("{tie}, and {} has a finalizer", kind.of(object)),
            None => format!("{tie}, and {} could not be listed", kind.resource()),
        })
    }

    /// Whether the workload could run on a Node that the plan leaves.
    pub fn has_a_node_for(&self, workload: &Workload) -> bool {
        self.lasting.iter().any(|node| workload.spec.fits(node))
    }

    /// The objects with a finalizer that no step removes.
    pub fn unfinalized(&self) -> impl Iterator<Item = String> {
        self.kinds
            .iter()
            .flat_map(|it| it.objects.iter().flatten().map(|object| it.kind.of(object).to_string()))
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
        self.kinds.iter().filter_map(warning).collect()
    }
}

/// The `--set` that adds a `delete-resources` step for this resource to a shipped plan.
fn removing(step: &str, resource: String) -> String {
    let keys = [
        ("action", "delete-resources".into()),
        ("kinds", vec![resource].into()),
        ("after", vec!["balancers"].into()),
        ("before", vec!["workloads"].into()),
    ];
    let table = toml::Table::from_iter(keys.map(|(key, value)| (key.to_owned(), value)));
    setting(&["step", step], table)
}
