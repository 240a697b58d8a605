//! The writes that retire a machine.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::aws::{Instance, Owned};
use crate::k8s::{Mark, Node, Pod, Ref};
use crate::words::some_of;

/// The next move in retiring a machine, with what the checks need to know of that machine.
pub struct Retirement {
    pub act: Act,
    /// The UIDs of the machine's pods and records, which its retirement will remove.
    pub takes_along: Vec<Arc<str>>,
    /// Whether one of those pods uses a PersistentVolumeClaim.
    pub has_claims: bool,
}

/// One move in retiring a machine.
#[derive(Clone, Debug)]
pub enum Act {
    /// Cordons and taints the node, or changes its mark, as to start the detach clock.
    Mark(Arc<Node>, Mark),
    Unmark(Arc<Node>),
    Stop(Vec<Stop>),
    Terminate(Rc<Owned<Instance>>),
    RemoveRecords(StaleRecords),
}

/// The eviction or deletion of one pod.
#[derive(Clone, Debug)]
pub struct Stop {
    pub pod: Arc<Pod>,
    /// Whether to use the eviction API, which honours disruption budgets.
    pub evict: bool,
    /// Whether budgets will stop counting later, so that even a final refusal can be waited out.
    pub will_be_forced: bool,
    /// The grace period, if it is to be shorter than the pod's own.
    pub grace: Option<Duration>,
}

/// The Kubernetes objects of a machine that has no instance, in the order of their removal.
#[derive(Clone, Debug, Default)]
pub struct StaleRecords {
    pub pods: Vec<Ref>,
    /// The volume attachments. They go only once EC2 confirms that nothing is attached to the
    /// instance.
    pub attachments: Vec<Record>,
    /// The Node or NodeClaims. They lead a later run to the rest, so they go last.
    pub records: Vec<Record>,
}

/// A Node, NodeClaim or volume attachment that is to be deleted.
#[derive(Clone, Debug)]
pub struct Record {
    pub object: Ref,
    /// The one finalizer whose work lastout has done, if any.
    pub finalizer: Option<&'static str>,
    /// The version that the object must still have, since a NodeClaim may get its instance at any
    /// moment.
    pub unchanged_since: Option<String>,
}

impl StaleRecords {
    pub fn is_empty(&self) -> bool {
        self.objects().next().is_none()
    }

    fn objects(&self) -> impl Iterator<Item = &Ref> {
        self.records.iter().chain(&self.attachments).map(|record| &record.object).chain(&self.pods)
    }
}

impl Hash for Act {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Mark(node, mark) => {
                (&node.meta.uid, mark.drained_at.is_some(), mark.has_lost_pods).hash(state);
            }
            Self::Stop(stops) => {
                for stop in stops {
                    (&stop.pod.uid, stop.evict).hash(state);
                }
            }
            Self::RemoveRecords(removed) => {
                removed.objects().for_each(|object| object.uid.hash(state));
                removed.records.iter().for_each(|record| record.finalizer.hash(state));
            }
            Self::Unmark(_) | Self::Terminate(_) => {}
        }
    }
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mark(_, Mark { has_lost_pods: true, drained_at: None, .. }) => {
                f.write_str("note on its mark that pods have been stopped")
            }
            Self::Mark(node, Mark { drained_at: None, .. }) => {
                write!(f, "cordon and taint node {}", node.meta.name)
            }
            Self::Mark(..) => f.write_str("start the clock for its volumes to detach"),
            Self::Unmark(_) => f.write_str("unmark"),
            Self::Stop(stops) => {
                let verb = if stops.iter().any(|stop| stop.evict) { "evict" } else { "stop" };
                let pods: Vec<_> = stops.iter().map(|stop| &*stop.pod.path).collect();
                write!(f, "{verb} {}", some_of(&pods))
            }
            Self::Terminate(_) => f.write_str("terminate"),
            Self::RemoveRecords(removed) => {
                let objects: Vec<_> = removed.objects().map(Ref::to_string).collect();
                write!(f, "remove {}", some_of(&objects))
            }
        }
    }
}
