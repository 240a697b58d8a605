//! The state that all steps of a run share.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::check::approved::ApprovedSet;
use super::check::blast_radius::Guards;
use super::finish::stopping_pods::StoppingPods;
use super::kept::Kept;
use super::outside::Outside;
use super::plan_summary::PlanSummary;
use super::programs::Programs;
use super::read::cache::{Reads, Surveys};
use super::read::instance_poller::InstancePoller;
use super::read::pods::Pods;
use super::read::recreation::RecreationWindow;
use super::read::settle::SettleTimer;
use super::running::Running;
use crate::cluster::Target;
use crate::engine::{Fault, Findings, Unread};
use crate::k8s::extension::Backends;
use crate::k8s::{Changes, Kube, extension};
use crate::leftovers::Family;
use crate::plan::{ClusterSpec, PlanKind};

/// One run of a plan against one cluster: its target, and all that outlasts a single pass.
///
/// Its methods that check and send writes are in `check` and `write`.
pub struct Run {
    pub target: Target,
    pub kind: PlanKind,
    pub plan: PlanSummary,
    pub programs: Programs,
    pub running: Running,
    /// The informational reads that all passes have tried, and which of them failed.
    pub unread: Unread,
    pub outside: Outside,
    /// Whether somebody reads the preview before anything is written.
    pub is_attended: bool,
    /// What the saved plan allows, under `apply --saved`.
    pub approved: Option<ApprovedSet>,
    /// The ids of volumes that `delete-volumes` would take, but that can go only after a node
    /// group.
    pub deferred_volumes: RefCell<BTreeSet<String>>,
    /// Whether this is `watch`, whose passes all share one run.
    pub is_watching: bool,
    /// What EC2 has said of each instance.
    pub instances: Mutex<InstancePoller>,
    /// Signals each change that a Kubernetes watch brings.
    pub changes: Changes,
    pub pods: Pods,
    pub settle_timer: SettleTimer,
    /// The wait for any deleted object to come back, whichever step has deleted it.
    pub(super) recreation: RecreationWindow,
    /// Whether `delete-node-groups` has seen the last of the groups' instances go.
    pub has_lost_groups: Cell<bool>,
    pub(super) surveys: Surveys,
    pub(super) guards: Guards,
    pub kept: Kept,
    pub(super) stopping: StoppingPods,
    /// The one read cache of a preview, whose steps all observe at the same moment.
    pub(super) shared_reads: RefCell<Option<Rc<Reads>>>,
    /// The families whose service did not answer when last asked. Nobody waits long for them again.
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
            has_lost_groups: Cell::new(false),
            surveys: Surveys::default(),
            guards: Guards { spec, ..Guards::default() },
            kept: Kept::default(),
            stopping: StoppingPods::default(),
            shared_reads: RefCell::default(),
            programs: Programs::default(),
            running: Running::default(),
            unread: Unread::default(),
            outside: Outside::default(),
            is_attended: true,
            silent: RefCell::default(),
        }
    }

    /// Makes a closing pass wait a moment for deleted objects to come back, if the cluster outlives
    /// its teardown. A pool or a Service that came back just afterwards would make the closing
    /// check or the verdict false.
    pub(super) fn await_recreation<W>(&self, pass_began: Instant, findings: &mut Findings<W>) {
        let outlives_it = self.target.api().is_some() && !self.target.scope.options.deletes_cluster;
        if outlives_it && findings.is_settled() {
            self.recreation.wait(findings, pass_began);
        }
    }

    /// The pods that the API server calls. They are read once, and remembered.
    pub(super) async fn backends(&self, kube: &Kube) -> Result<&Backends, Fault> {
        self.surveys.backends.get_or_try_init(|| Box::pin(extension::backends(kube))).await
    }

    /// Whether a launch that the freeze came too late for would have shown by now.
    pub async fn has_settled(&self, settle: Duration) -> bool {
        let states = &self.instances.lock().await.states;
        let has_frozen = self.target.api().is_some();
        self.settle_timer.has_lasted(settle, states, has_frozen, self.target.clock.now().steady)
    }

    /// Between two passes of `watch`: forgets what is over, and stops following pods.
    pub fn tidy(&mut self) {
        let instances = self.instances.get_mut();
        instances.states.forget_the_finished();
        instances.scan_next_time();
        self.pods.stop();
        self.surveys = Surveys::default();
        self.guards.start_anew();
    }
}
