//! What holds for a whole run, whichever steps it has.
//!
//! An action is an [`Observer`]: it reads through a [`Look`], and returns the [`Write`]s that it
//! wants. It cannot send them, since that takes a [`Permit`]. Each pass of each step goes through
//! [`Supervised`]:
//!
//! | File | Its promise |
//! |---|---|
//! | `admit` | Kept means kept: a delete is judged with all that it brings down. |
//! | `follow` | Gone means seen gone: what was taken on is followed by its id. |
//! | `guards` | Guards hold to the end: they are read again before each round of deletes. |
//! | `verdict` | A teardown ends with the read that `verify` makes. |
//! | `webhooks` | A dead webhook is removed or named, and not waited for. |

mod admit;
mod census;
mod follow;
mod guards;
mod lineage;
mod look;
mod observer;
mod peers;
mod permit;
mod retirement;
mod roll_call;
mod ruling;
mod send;
mod send_moves;
mod stakes;
mod supervised;
mod verdict;
mod webhooks;
mod write;

use crate::k8s::Changes;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell};
use tokio_util::sync::CancellationToken;

pub use self::census::{Census, Presence};
pub use self::guards::RunningHere;
pub use self::look::Look;
pub use self::observer::{Observed, Observer};
pub use self::peers::Peers;
pub use self::permit::Permit;
pub use self::retirement::{Act, Record, Release, Retirement, Stop};
pub use self::send::Receipt;
pub use self::supervised::Supervised;
pub use self::write::{Group, Write};

use self::follow::StoppingPods;
use self::guards::Guards;
use self::look::Reads;
use self::roll_call::RollCall;
use crate::engine::{self, Dag, Events, Fault, Reason, StepPreview, StepReport};
use crate::inventory::Family;
use crate::k8s::{Controllers, Kube, Mirror, Pod, kind};
use crate::plan::{ClusterSpec, Kind};
use crate::target::Target;

pub struct Run {
    pub target: Target,
    pub kind: Kind,
    /// Under `watch`, all passes share one run.
    pub is_watching: bool,
    /// What EC2 has said of each instance.
    pub instances: Mutex<RollCall>,
    /// Tells of each change that a watch brings.
    pub changes: Changes,
    pods: Mutex<Mirror<Pod>>,
    controllers: OnceCell<Controllers>,
    guards: Guards,
    /// By UID, the objects whose deletion was not admitted, and why.
    kept: RefCell<BTreeMap<String, Reason>>,
    stopping: StoppingPods,
    /// Set during a preview, whose steps all look at the same moment.
    shared_reads: RefCell<Option<Rc<Reads>>>,
    /// A dead webhook kept the preview from seeing everything.
    is_half_blind: Cell<bool>,
    /// These did not answer when last asked, so nobody waits long for them again.
    unreachable: RefCell<BTreeMap<Family, Fault>>,
}

impl Run {
    pub fn new(target: Target, spec: ClusterSpec, kind: Kind, is_watching: bool) -> Self {
        let changes = Changes::default();
        Self {
            target,
            kind,
            is_watching,
            instances: Mutex::default(),
            pods: Mutex::new(Mirror::new(kind::POD, &changes)),
            changes,
            controllers: OnceCell::new(),
            guards: Guards::new(spec),
            kept: RefCell::default(),
            stopping: StoppingPods::default(),
            shared_reads: RefCell::default(),
            is_half_blind: Cell::new(false),
            unreachable: RefCell::default(),
        }
    }

    /// What each step would do. The guards start anew from that.
    pub async fn preview(&self, dag: &mut Dag) -> Result<Vec<StepPreview>, Fault> {
        self.guards.start_anew();
        self.shared_reads.replace(Some(Rc::default()));
        let previews = engine::preview(dag).await;
        self.shared_reads.take();
        if self.is_half_blind.take() && previews.is_ok() {
            self.guards.count(self.target.owned_instances().await?.iter().map(|it| it.id.clone()));
        }
        previews
    }

    pub async fn carry_out(
        &self,
        dag: Dag,
        events: &Events,
        stop: &CancellationToken,
    ) -> Vec<StepReport> {
        let mut reports = engine::run(dag, events, stop).await;
        self.stopping.confirm(&self.target, &mut reports, stop).await;
        reports
    }

    /// A service that has not answered, so that something is unknown.
    pub fn unknown(&self) -> Option<Fault> {
        self.unreachable.borrow().values().next().cloned()
    }

    pub async fn controllers(&self, kube: &Kube) -> Result<&Controllers, Fault> {
        self.controllers.get_or_try_init(|| Controllers::read(kube)).await
    }

    /// From one watch, which all steps share.
    pub async fn pods(&self, kube: &Kube) -> Result<Vec<Arc<Pod>>, Fault> {
        self.pods.lock().await.read(kube).await
    }

    /// Makes the next read of the pods as current as a fresh list would be.
    pub async fn doubt_pods(&self) {
        self.pods.lock().await.doubt();
    }

    /// Between two passes of `watch`: forgets what is over, and stops following pods.
    pub fn tidy(&mut self) {
        let instances = self.instances.get_mut();
        instances.census.forget_the_finished();
        instances.scan_next_time();
        self.pods.get_mut().stop();
        self.controllers = OnceCell::new();
        self.guards.start_anew();
    }
}
