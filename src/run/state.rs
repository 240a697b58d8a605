//! What a run knows for as long as it lasts.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::check::approved::ApprovedSet;
use super::check::blast_radius::Guards;
use super::finish::stopping_pods::StoppingPods;
use super::kept::Kept;
use super::plan_summary::PlanSummary;
use super::programs::Programs;
use super::read::cache::Reads;
use super::read::instance_poller::InstancePoller;
use super::read::pods::Pods;
use super::read::recreation::RecreationWindow;
use super::read::settle::SettleTimer;
use crate::cluster::Target;
use crate::engine::{Fault, Findings, Unread};
use crate::k8s::{Changes, Controllers, Kube};
use crate::leftovers::Family;
use crate::plan::{ClusterSpec, PlanKind};

pub struct Run {
    pub target: Target,
    pub kind: PlanKind,
    pub plan: PlanSummary,
    pub programs: Programs,
    /// The informational reads of all passes.
    pub unread: Unread,
    /// The custom resources that have gone unfinalized. What each stood for may remain.
    pub outside: RefCell<BTreeSet<String>>,
    /// Whether somebody reads the preview before anything is written.
    pub is_attended: bool,
    /// Under `apply --saved`.
    pub approved: Option<ApprovedSet>,
    /// By id. `delete-volumes` would take these, but they can go only after a node group.
    pub deferred_volumes: RefCell<BTreeSet<String>>,
    /// Under `watch`, all passes share one run.
    pub is_watching: bool,
    /// What EC2 has said of each instance.
    pub instances: Mutex<InstancePoller>,
    /// Tells of each change that a watch brings.
    pub changes: Changes,
    pub pods: Pods,

    pub settle_timer: SettleTimer,
    /// Of all objects, whichever step has deleted them.
    pub(super) recreation: RecreationWindow,
    controllers: OnceCell<Controllers>,
    pub(super) guards: Guards,
    pub kept: Kept,
    pub(super) stopping: StoppingPods,
    /// Set during a preview, whose steps all look at the same moment.
    pub(super) shared_reads: RefCell<Option<Rc<Reads>>>,
    /// These did not answer when last asked, so nobody waits long for them again.
    pub(super) silent: RefCell<BTreeMap<Family, Fault>>,
}

impl Run {
    pub fn new(
        target: Target,
        spec: ClusterSpec,
        kind: PlanKind,
        plan: PlanSummary,
        is_watching: bool,
    ) -> Self {
        let changes = Changes::default();
        Self {
            target,
            kind,
            plan,
            approved: None,
            deferred_volumes: RefCell::default(),

            is_watching,
            instances: Mutex::default(),
            pods: Pods::new(&changes),

            settle_timer: SettleTimer::default(),
            recreation: RecreationWindow::default(),
            changes,
            controllers: OnceCell::new(),
            guards: Guards::new(spec),
            kept: Kept::default(),
            stopping: StoppingPods::default(),
            shared_reads: RefCell::default(),
            programs: Programs::default(),
            unread: Unread::default(),
            outside: RefCell::default(),
            is_attended: true,
            silent: RefCell::default(),
        }
    }

    /// In a cluster that outlives its teardown, a pool or a Service that came back just after the
    /// closing check or the verdict would make them false. So those wait a moment for that.
    pub(super) fn await_recreation<W>(&self, pass_began: Instant, findings: &mut Findings<W>) {
        let outlives_it = self.target.api().is_some() && !self.target.scope.options.deletes_cluster;
        if outlives_it && findings.is_settled() {
            self.recreation.wait(findings, pass_began);
        }
    }

    pub async fn controllers(&self, kube: &Kube) -> Result<&Controllers, Fault> {
        self.controllers.get_or_try_init(|| Controllers::read(kube)).await
    }

    /// Whether a launch that the freeze came too late for would have shown by now.
    pub async fn has_settled(&self, settle: Duration) -> bool {
        let (instances, Target { clock, .. }) = (self.instances.lock().await, &self.target);
        let has_frozen = self.target.api().is_some();
        self.settle_timer.has_lasted(settle, &instances.states, has_frozen, clock.now().steady)
    }

    /// Between two passes of `watch`: forgets what is over, and stops following pods.
    pub fn tidy(&mut self) {
        let instances = self.instances.get_mut();
        instances.states.forget_the_finished();
        instances.scan_next_time();
        self.pods.stop();
        self.controllers = OnceCell::new();
        self.guards.start_anew();
    }
}
