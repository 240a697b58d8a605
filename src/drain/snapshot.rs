//! All that the drain's decision goes by. Data, and nothing else.

use std::rc::Rc;
use std::sync::Arc;

use super::policy::DrainPolicy;
use super::select::{MachineOwner, Select, Selection};
use crate::aws::Scope;
use crate::clock::Now;
use crate::cluster::{ClusterAccess, RunnerIdentity};
use crate::engine::Pass;
use crate::k8s::karpenter::{ListedPool, NodeClaim};
use crate::k8s::storage::Attachment;
use crate::k8s::{self, Budget, Controllers, Maker, Node, Pod};
use crate::leftovers::Resource;
use crate::plan::PlanKind;
use crate::run::InstanceStates;

/// What a step has been asked to do.
pub struct Rules {
    pub step: String,
    pub selection: Selection,
    pub policy: DrainPolicy,
    /// Of every step of the plan, this one too.
    pub selects: Rc<[(Maker, Select)]>,
    pub kind: PlanKind,
    pub is_watching: bool,
}

/// The machines' parts, as Kubernetes and EC2 have them.
pub struct Parts<'a> {
    /// Before the first read. A state counts as lasting until then, however slow the reads were.
    pub taken_at: Now,
    pub instances: &'a InstanceStates,
    pub records: Records,
    /// Known once the pods have been read.
    pub controllers: Option<&'a Controllers>,
    pub runner: &'a RunnerIdentity,
}

#[derive(Default)]
pub struct Records {
    /// All that are registered, whoever has made them.
    pub nodes: Vec<Arc<Node>>,
    pub node_claims: Vec<(Rc<k8s::Kind>, Arc<NodeClaim>)>,
    /// `None` if they have not been read.
    pub pods: Option<Vec<Arc<Pod>>>,
    pub attachments: Vec<Arc<Attachment>>,
}

pub struct Snapshot<'a> {
    pub parts: Parts<'a>,
    pub pass: &'a Pass,
    pub scope: &'a Scope,
    pub cluster_access: ClusterAccess,
    /// Which of the dearer reads it holds.
    pub has: ExtraReads,
    pub budgets: &'a [Budget],
    pub scaling_groups: &'a [Resource],
    pub pools: &'a [ListedPool],
    pub cluster_uid: &'a str,
}

/// The reads that are made only once a decision has asked for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExtraReads {
    /// Pods, attachments and budgets. A step that takes no machine has no use for them.
    pub contents: bool,
    pub scaling_groups: bool,
    pub pools: bool,
}

impl Rules {
    pub fn select(&self) -> Option<&Select> {
        if let Selection::Selected(select) = &self.selection { Some(select) } else { None }
    }

    /// What its marks say of it.
    pub fn maker(&self) -> Option<&Maker> {
        self.selects.iter().map(|(maker, _)| maker).find(|maker| maker.step == self.step)
    }

    pub fn owner(&self) -> MachineOwner {
        self.select().map(|select| select.owner).unwrap_or_default()
    }

    /// `terminate-orphans` reads no pods and no attachments.
    pub fn drains(&self) -> bool {
        !matches!(self.selection, Selection::Orphans { .. })
    }

    pub fn ties_nodes_to_pools(&self) -> bool {
        self.select().is_some_and(|select| select.pool_deleted)
    }
}
