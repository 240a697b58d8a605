//! Which nodes outlast a plan, and whether a pod has a place among them.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::k8s::workloads::Workload;
use crate::k8s::{Node, PodSpec, PodState, karpenter};

/// Which of a cluster's nodes are taken away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    #[default]
    Nothing,
    /// Karpenter's. Its pools are frozen too, so no other comes in their place.
    Pools,
    /// Those of the node groups too.
    Groups,
    /// Those of Fargate too.
    Everything,
}

/// The cluster's Nodes, and what the plan does to them.
#[derive(Clone)]
pub struct Nodes {
    pub all: Rc<Vec<Node>>,
    pub loss: Loss,
    /// Whether the node groups are gone already. Their Nodes and pods look healthy for a while yet.
    pub has_lost_groups: bool,
    /// The names of the Nodes that have outlived the groups, such as the members of one that is kept.
    pub survivors: Rc<BTreeSet<String>>,
}

impl Nodes {
    /// The same nodes, with the node groups counted as lasting until they have really gone.
    pub fn so_far(&self) -> Self {
        let loss = if self.has_lost_groups { self.loss } else { self.loss.min(Loss::Pools) };
        Self { loss, ..self.clone() }
    }

    /// Whether the plan takes any node away.
    pub fn loses_any(&self) -> bool {
        self.all.iter().any(|node| !self.outlasts(node))
    }

    /// Whether a new pod with this spec could run once the plan is done. `neighbours` are pods of
    /// its namespace: only they show that a Fargate profile would take it.
    pub fn has_a_place_for(&self, spec: &PodSpec, neighbours: &[&PodState]) -> bool {
        self.loss == Loss::Nothing
            || (self.loss < Loss::Everything
                && neighbours.iter().any(|it| it.spec.is_for_fargate()))
            || self.all.iter().any(|node| self.outlasts(node) && is_open(node) && spec.fits(node))
    }

    /// Whether the workload runs on a node that outlasts the plan, or could move to one.
    pub(super) fn has_a_home_for(&self, workload: &Workload, pods: &[&PodState]) -> bool {
        let mut neighbours = pods.to_vec();
        neighbours.retain(|pod| pod.meta.namespace == workload.meta.namespace);
        let is_its = |pod: &&&PodState| pod.meta.labels.includes(&workload.labels);
        neighbours.iter().filter(is_its).any(|pod| self.keeps(pod))
            || self.has_a_place_for(&workload.spec, &neighbours)
    }

    /// Whether the pod is on a working node that outlasts the plan.
    pub fn keeps(&self, pod: &PodState) -> bool {
        self.host_of(pod).is_some_and(|node| self.outlasts(node) && node.is_ready())
    }

    /// Whether nothing can ever start another pod with this spec.
    pub(super) fn has_no_room_for(&self, spec: &PodSpec) -> bool {
        let is_there = |node: &&Node| !self.has_lost_groups || self.outlasts(node);
        self.loss > Loss::Nothing
            && !self.all.iter().filter(is_there).any(|node| is_open(node) && spec.fits(node))
    }

    /// Whether the pod's node is known to be gone, whatever the pod still says.
    pub(super) fn has_lost(&self, pod: &PodState) -> bool {
        self.has_lost_groups && !self.keeps(pod)
    }

    pub fn host_of(&self, pod: &PodState) -> Option<&Node> {
        self.all.iter().find(|node| node.meta.name == pod.spec.node_name)
    }

    pub fn outlasts(&self, node: &Node) -> bool {
        let compute = node.compute_type();
        match self.loss {
            _ if karpenter::is_auto_mode_node(&node.meta) || compute == Some("hybrid") => true,
            _ if self.survivors.contains(&node.meta.name) => true,
            Loss::Nothing => true,
            Loss::Pools => karpenter::pool_of(&node.meta.labels).is_none(),
            Loss::Groups => compute == Some("fargate"),
            Loss::Everything => false,
        }
    }
}

fn is_open(node: &Node) -> bool {
    node.is_ready() && !node.spec.unschedulable && !node.meta.is_deleting()
}
