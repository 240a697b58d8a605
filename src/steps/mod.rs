//! The actions, one file each, and the parts that several of them share.

mod closing_check;
mod data;
mod delete_cluster;
mod delete_karpenter;
mod delete_load_balancers;
mod delete_node_groups;
mod delete_resources;
mod delete_volumes;
mod delete_workloads;
mod freeze;
mod obstacles;
pub mod permissions;
mod pool_opt_in;
mod removal;
mod remove_provisioners;
mod retire;
mod sweep_leftovers;
mod thaw;
mod write;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use self::closing_check::ClosingCheck;
use self::delete_cluster::DeleteCluster;
use self::delete_karpenter::DeleteKarpenter;
use self::delete_load_balancers::DeleteLoadBalancers;
use self::delete_node_groups::DeleteNodeGroups;
use self::delete_resources::DeleteResources;
use self::delete_volumes::DeleteVolumes;
use self::delete_workloads::DeleteWorkloads;
use self::freeze::Freeze;
use self::obstacles::Clearing;
use self::pool_opt_in::PoolOptIn;
use self::remove_provisioners::RemoveProvisioners;
use self::retire::{Retire, Selection, Strikes};
use self::sweep_leftovers::SweepLeftovers;
use self::thaw::Thaw;
use crate::engine::{Dag, Fault, Job, Policy, Runnable, Status, Step, StepPreview};
use crate::machine::{Fleet, INSTANCE, RUNNING_HERE};
use crate::plan::{Action, DrainPolicy, Kind, Plan, PlanStep};
use crate::target::Target;
use crate::target::guards::Reach;

/// What all steps of a run share.
pub struct Context {
    pub target: Target,
    fleet: Fleet,
    kind: Kind,
    /// For machines that are retired outside a `drain-nodes` step.
    drain_policy: DrainPolicy,
    /// A dead webhook kept the preview from seeing everything.
    is_half_blind: Cell<bool>,
    step_names: Vec<String>,
    /// Set under `watch`, whose passes share one context.
    interval: Option<Duration>,
    strikes: RefCell<Strikes>,
    /// Under `watch`, the instances terminated since this was last taken.
    pub terminated: Cell<u64>,
}

impl Context {
    /// `interval` is that of `watch`.
    pub fn new(target: Target, plan: &Plan, interval: Option<Duration>) -> Rc<Self> {
        Rc::new(Self {
            fleet: Fleet::new(&target),
            target,
            kind: plan.kind,
            drain_policy: plan.drain_policy(),
            is_half_blind: Cell::new(false),
            step_names: plan.graph.node_weights().map(|step| step.name.clone()).collect(),
            interval,
            strikes: RefCell::default(),
            terminated: Cell::new(0),
        })
    }

    /// Between two passes of `watch`.
    pub fn tidy(&mut self) {
        self.fleet.tidy();
    }

    fn is_watching(&self) -> bool {
        self.interval.is_some()
    }

    fn has_step(&self, name: &str) -> bool {
        self.step_names.iter().any(|it| it == name)
    }

    pub fn dag(self: &Rc<Self>, plan: &Plan) -> Dag {
        let job = |_, step: &PlanStep| Job {
            name: step.name.clone(),
            policy: Policy { yields_after: self.interval, ..step.policy },
            on_failure: step.on_failure,
            step: self.runnable(step),
        };
        plan.graph.map(job, |_, ()| ())
    }

    fn runnable(self: &Rc<Self>, step: &PlanStep) -> Runnable {
        let it = Rc::clone(self);
        match step.action.clone() {
            Action::Freeze => self.wrap(step, Freeze::everything(it)),
            Action::DeleteLoadBalancers { takeover_after } => {
                self.wrap(step, DeleteLoadBalancers::new(it, takeover_after))
            }
            Action::DeleteWorkloads { keep_namespaces } => {
                self.wrap(step, DeleteWorkloads::new(it, keep_namespaces))
            }
            Action::DeleteResources(options) => self.wrap(step, DeleteResources::new(it, options)),
            Action::DrainNodes { select: None, policy } => {
                self.wrap(step, Retire::new(it, Selection::Recorded, policy))
            }
            Action::DrainNodes { select: Some(select), policy } => {
                let selection =
                    Selection::Selected { step: step.name.clone(), select: select.clone() };
                let drain = Retire::new(Rc::clone(self), selection, policy);
                if select.pool_deleted {
                    self.wrap(step, PoolOptIn::new(it, select, drain))
                } else {
                    self.wrap(step, drain)
                }
            }
            Action::TerminateOrphans { min_age } => {
                self.wrap(step, Retire::new(it, Selection::Orphans { min_age }, self.drain_policy))
            }
            Action::DeleteVolumes { detach_timeout } => {
                self.wrap(step, DeleteVolumes::new(it, detach_timeout))
            }
            Action::RemoveProvisioners => self.wrap(step, RemoveProvisioners::new(it)),
            Action::DeleteKarpenter => self.wrap(step, DeleteKarpenter::new(it)),
            Action::DeleteNodeGroups => self.wrap(step, DeleteNodeGroups::new(it)),
            Action::SweepLeftovers => self.wrap(step, SweepLeftovers::new(it)),
            Action::DeleteCluster => self.wrap(step, DeleteCluster::new(it)),
            Action::ClosingCheck { settle } => self.wrap(step, ClosingCheck::new(it, settle)),
            Action::Thaw => self.wrap(step, Thaw::new(it)),
        }
    }

    fn wrap(self: &Rc<Self>, planned: &PlanStep, step: impl Step + 'static) -> Runnable {
        Runnable::new(Clearing::new(Rc::clone(self), step, planned.dead_webhooks.clone()))
    }

    /// What the guards need to know of a preview.
    pub async fn reach(&self, previews: &[StepPreview]) -> Result<Reach, Fault> {
        let items = || {
            previews.iter().flat_map(|step| &step.items).filter(|item| item.status != Status::Kept)
        };
        let mut instances =
            items().filter(|item| item.subject.kind == INSTANCE && item.status.goes()).count();
        if self.is_half_blind.get() {
            instances += self.target.owned_instances().await?.len();
        }
        Ok(Reach {
            changes_anything: items().next().is_some(),
            has_unchecked_tags: self.target.has_unchecked_tags,
            instances,
            own_machine: items()
                .find(|item| item.reason == RUNNING_HERE)
                .map(|item| item.subject.id.clone()),
        })
    }
}
