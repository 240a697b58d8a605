//! The table of actions: each one's name, place in a plan, and options.

use std::time::Duration;

use super::problem::{Code, Problem};
use super::table::Table;
use super::value::{Raw, Value, choice};
use super::{DrainPolicy, Kind, Resources, Select};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Freeze,
    DeleteLoadBalancers {
        takeover_after: Duration,
    },
    DeleteWorkloads {
        keep_namespaces: Vec<String>,
    },
    DeleteResources(Resources),
    DrainNodes {
        select: Option<Select>,
        policy: DrainPolicy,
    },
    /// Without `min_age`, the kind of plan and the state of the cluster decide.
    TerminateOrphans {
        min_age: Option<Duration>,
    },
    DeleteVolumes {
        detach_timeout: Duration,
    },
    RemoveProvisioners,
    DeleteKarpenter,
    DeleteNodeGroups,
    SweepLeftovers,
    DeleteCluster,
    /// Only the compiler adds this one.
    ClosingCheck {
        settle: Duration,
    },
    /// No plan file can name this one: it is the one step of `lastout thaw`.
    Thaw,
}

/// Where an action may stand in a teardown plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Anywhere, while Kubernetes still works.
    Open,
    /// After the drain, while Kubernetes still works.
    Drained,
    /// Once every machine is retired, while Kubernetes still works.
    Emptied,
    /// After the closing check. No Kubernetes step may follow.
    Final,
    /// Once every machine is retired, with or without Kubernetes.
    Sweep,
}

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub struct Definition {
    pub name: &'static str,
    pub stage: Stage,
    pub read: fn(&mut Table<'_>, Kind) -> Action,
}

const fn row(
    name: &'static str,
    stage: Stage,
    read: fn(&mut Table<'_>, Kind) -> Action,
) -> Definition {
    Definition { name, stage, read }
}

pub const FREEZE: &str = "freeze";
pub const DRAIN_NODES: &str = "drain-nodes";
pub const TERMINATE_ORPHANS: &str = "terminate-orphans";
pub const SWEEP_LEFTOVERS: &str = "sweep-leftovers";
pub const CLOSING_CHECK: &str = "closing-check";

/// How long a controller may make no progress before lastout does its work.
pub const CONTROLLERS_CHANCE: Duration = Duration::from_secs(30);

pub const ACTIONS: &[Definition] = &[
    row(FREEZE, Stage::Open, |_, _| Action::Freeze),
    row("delete-load-balancers", Stage::Open, |table, _| Action::DeleteLoadBalancers {
        takeover_after: table.get("takeover_after").unwrap_or(CONTROLLERS_CHANCE),
    }),
    row("delete-resources", Stage::Open, |table, _| {
        Action::DeleteResources(Resources::read(table))
    }),
    row("delete-workloads", Stage::Open, |table, _| Action::DeleteWorkloads {
        keep_namespaces: table
            .get("keep_namespaces")
            .unwrap_or_else(|| vec!["kube-system".to_owned()]),
    }),
    row(DRAIN_NODES, Stage::Open, |table, kind| Action::DrainNodes {
        select: Select::read(table),
        policy: DrainPolicy::read(table, kind),
    }),
    row(TERMINATE_ORPHANS, Stage::Open, |table, _| Action::TerminateOrphans {
        min_age: table.get("min_age"),
    }),
    row("delete-volumes", Stage::Drained, |table, kind| Action::DeleteVolumes {
        detach_timeout: table
            .get("detach_timeout")
            .unwrap_or(DrainPolicy::default_for(kind).detach_timeout),
    }),
    row("remove-provisioners", Stage::Emptied, |_, _| Action::RemoveProvisioners),
    row("delete-karpenter", Stage::Emptied, |_, _| Action::DeleteKarpenter),
    row("delete-node-groups", Stage::Final, |_, _| Action::DeleteNodeGroups),
    row(SWEEP_LEFTOVERS, Stage::Sweep, |_, _| Action::SweepLeftovers),
    row("delete-cluster", Stage::Final, |_, _| Action::DeleteCluster),
];

impl Stage {
    /// Whether the retiring action of this name must have ended first.
    pub fn follows(self, action: &str) -> bool {
        match self {
            Self::Open => false,
            Self::Drained => action == DRAIN_NODES,
            Self::Emptied | Self::Final | Self::Sweep => true,
        }
    }

    pub fn needs_kubernetes(self) -> bool {
        !matches!(self, Self::Final | Self::Sweep)
    }
}

impl Definition {
    /// Whether a step with this action leaves the cluster working.
    pub fn is_live(&self, step: &Table<'_>) -> bool {
        [TERMINATE_ORPHANS, SWEEP_LEFTOVERS].contains(&self.name)
            || (self.name == DRAIN_NODES && step.has("select"))
    }
}

impl Value for Definition {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let rows: Vec<_> = ACTIONS.iter().map(|row| (row.name, *row)).collect();
        choice(raw, "action", &rows)
            .map_err(|problem| Problem { code: Code::UnknownAction, ..problem })
    }
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Freeze => FREEZE,
            Self::DeleteWorkloads { .. } => "delete-workloads",
            Self::DeleteLoadBalancers { .. } => "delete-load-balancers",
            Self::DeleteResources(_) => "delete-resources",
            Self::DeleteVolumes { .. } => "delete-volumes",
            Self::DeleteNodeGroups => "delete-node-groups",
            Self::SweepLeftovers => SWEEP_LEFTOVERS,
            Self::DrainNodes { .. } => DRAIN_NODES,
            Self::TerminateOrphans { .. } => TERMINATE_ORPHANS,
            Self::RemoveProvisioners => "remove-provisioners",
            Self::DeleteKarpenter => "delete-karpenter",
            Self::DeleteCluster => "delete-cluster",
            Self::ClosingCheck { .. } => CLOSING_CHECK,
            Self::Thaw => "thaw",
        }
    }

    pub(super) fn stage(&self) -> Stage {
        ACTIONS.iter().find(|row| row.name == self.name()).map_or(Stage::Open, |row| row.stage)
    }

    /// The policy of a drain that takes every machine.
    pub fn full_drain(&self) -> Option<DrainPolicy> {
        match self {
            Self::DrainNodes { select: None, policy } => Some(*policy),
            _ => None,
        }
    }
}

/// Which admission webhooks a step may remove, once one blocks a write and has no backend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeadWebhooks {
    /// None: a live plan only reports them.
    Report,
    /// Karpenter's, the balancer controller's, and these webhooks or configurations.
    KnownAnd(Vec<String>),
    Any,
}

impl Value for DeadWebhooks {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        match raw.get_ref().as_bool() {
            Some(true) => Ok(Self::Any),
            Some(false) => Ok(Self::KnownAnd(Vec::new())),
            None => Vec::read(raw).map(Self::KnownAnd).map_err(|problem| Problem {
                help: "write true, or a list of webhook configurations: [\"policy\"]".to_owned(),
                ..problem
            }),
        }
    }
}
