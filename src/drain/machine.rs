//! A machine: an instance, a NodeClaim and a Node, any of which may be missing, and what is on it.

use std::rc::Rc;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::aws::tag::POOL_TAGS;
use crate::aws::{Instance, InstanceState};
use crate::item::Subject;
use crate::k8s::karpenter::{self, NodeClaim, PoolId};
use crate::k8s::storage::Attachment;
use crate::k8s::{Controllers, Kind, Maker, Mark, Meta, Node, Pod};
use crate::labels::Labels;
use crate::run::{Presence, STALE_RECORD};
use crate::words::{self, counted};

/// A kubelet silent for this long is dead.
const DEAD_AFTER: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Debug)]
pub struct Machine {
    /// The instance id, or failing that, the Node or claim.
    pub id: String,
    pub instance: Presence,
    pub node: Option<Arc<Node>>,
    /// It had a Node earlier in this run.
    pub had_node: bool,
    /// More than one only while a cluster changes API generation.
    pub node_claims: Vec<(Rc<Kind>, Arc<NodeClaim>)>,
    pub pods: Vec<BoundPod>,
    pub attachments: Vec<Arc<Attachment>>,
    /// This very process runs on it.
    pub is_own_host: bool,
    /// This run has stopped a pod on it.
    pub has_lost_pods: bool,
    /// The selection that has taken it, to be named in its mark.
    pub maker: Option<Maker>,
    /// What it was taken for.
    pub symptom: Option<String>,
}

/// A pod bound to a machine.
#[derive(Clone, Debug)]
pub struct BoundPod {
    pub pod: Arc<Pod>,
    pub tier: Tier,
    /// Its controller put it back after the mark, so it is not chased.
    pub has_returned: bool,
    /// A stop was accepted moments ago, though the pod does not show it yet.
    pub was_asked: bool,
}

impl Machine {
    pub fn new(id: &str, instance: Presence) -> Self {
        Self {
            id: id.to_owned(),
            instance,
            node: None,
            had_node: false,
            node_claims: Vec::new(),
            pods: Vec::new(),
            attachments: Vec::new(),
            is_own_host: false,
            has_lost_pods: false,
            maker: None,
            symptom: None,
        }
    }

    /// The Node's and the claims' metadata.
    pub fn records(&self) -> impl Iterator<Item = &Meta> {
        self.node
            .iter()
            .map(|node| &node.meta)
            .chain(self.node_claims.iter().map(|(_, node_claim)| &node_claim.meta))
    }

    pub fn has_records(&self) -> bool {
        self.records().next().is_some()
    }

    pub fn mark(&self) -> Option<Mark> {
        self.node.as_ref()?.mark()
    }

    /// Its instance runs, or could again.
    pub fn is_alive(&self) -> bool {
        self.instance.seen().is_some_and(|instance| !instance.is_deleting())
    }

    /// For a group's member, the group.
    pub fn pool(&self) -> Option<&str> {
        let group = || self.instance.seen().and_then(Instance::group);
        self.labels()
            .find_map(|labels| POOL_TAGS.iter().find_map(|key| labels.get(key)))
            .or_else(group)
    }

    /// A Provisioner and a NodePool may have the same name.
    pub fn pool_id(&self) -> Option<PoolId> {
        self.labels().find_map(karpenter::pool_of)
    }

    /// Its claim names a Node that is gone, though its instance runs and nothing is deleting it.
    pub fn has_lost_its_node(&self) -> bool {
        let was_registered = |(_, node_claim): &(_, Arc<NodeClaim>)| {
            !node_claim.status.node_name.is_empty() && !node_claim.meta.is_deleting()
        };
        self.node.is_none() && self.node_claims.iter().any(was_registered)
    }

    /// Karpenter may yet launch for its claim, or EC2 may yet list what it has launched.
    pub fn awaits_its_instance(&self) -> bool {
        // Those that stay, as Auto Mode's or on a stranger's finalizer, would put off the end for ever.
        let is_karpenters = |(_, node_claim): &(_, Arc<NodeClaim>)| {
            !node_claim.is_auto_mode()
                && (!node_claim.meta.is_deleting()
                    || node_claim.meta.has_finalizer(karpenter::TERMINATION_FINALIZER))
        };
        matches!(self.instance, Presence::Unlaunched | Presence::Missing { .. })
            && self.node_claims.iter().any(is_karpenters)
    }

    /// No pod on it takes traffic, so retiring it takes no working capacity away.
    pub fn serves_nothing(&self) -> bool {
        self.state() != Some(InstanceState::Running)
            || self.node.as_ref().is_none_or(|node| !node.is_ready())
    }

    /// A record or pod of it that could not be parsed, and why not.
    pub fn unreadable(&self) -> Option<String> {
        let records = self.records().map(|record| (record.name.as_str(), record));
        let pods = self.pods.iter().map(|BoundPod { pod, .. }| (&*pod.path, &pod.traits.meta));
        let (name, cause) =
            records.chain(pods).find_map(|(name, it)| Some((name, it.unreadable.as_ref()?)))?;
        Some(format!("lastout cannot read {name}: {cause}"))
    }

    /// Its records' labels, and then its instance's tags.
    fn labels(&self) -> impl Iterator<Item = &Labels> {
        self.records().map(|record| &record.labels).chain(self.instance.seen().map(|it| &it.tags))
    }

    /// Its id and its records' UIDs. The id changes when a claim gets its instance; those do not.
    pub fn identities(&self) -> impl Iterator<Item = &String> {
        self.records().map(|record| &record.uid).chain([&self.id])
    }

    pub fn subject(&self) -> Subject {
        let subject = self
            .instance
            .seen()
            .map_or_else(|| Subject::new(STALE_RECORD, &self.id), Instance::subject);
        let mut about: Vec<_> =
            self.instance.seen().map(|_| subject.about.clone()).into_iter().collect();
        about
            .extend(self.pool().filter(|pool| !pool.is_empty()).map(|pool| format!("pool {pool}")));
        about.extend(self.node.iter().map(|node| format!("node {}", node.meta.name)));
        about.extend(
            self.node_claims
                .iter()
                .map(|(_, node_claim)| format!("claim {}", node_claim.meta.name)),
        );
        about.extend((!self.pods.is_empty()).then(|| counted(self.pods.len(), "pod")));
        about.extend(self.symptom.clone());
        let pool = self.pool_id().map(|it| words::pool(&it.name));
        let pool = subject.pool.clone().or(pool);
        subject.about(about.join(", ")).in_pool(pool)
    }

    /// No kubelet is there to stop a pod, so none is asked to.
    pub fn is_silent(&self, now: Timestamp) -> bool {
        let since = self.node.as_ref().and_then(|node| node.silent_since());
        self.state() == Some(InstanceState::Stopped)
            || since.is_some_and(|since| now.duration_since(since) >= DEAD_AFTER)
    }

    /// The pods that ask not to be disrupted, each with its annotation. None runs on a stopped instance.
    ///
    /// One that is being deleted counts too: Kubernetes does that to every pod of a node that it cannot hear.
    pub fn opted_out_pods(&self, now: Timestamp) -> impl Iterator<Item = (&Pod, &'static str)> {
        let may_run = self.state() != Some(InstanceState::Stopped);
        let running = self.pods.iter().filter(move |bound| may_run && bound.is_awaited());
        running.filter_map(move |bound| Some((&*bound.pod, bound.pod.opt_out(now)?)))
    }

    pub fn state(&self) -> Option<InstanceState> {
        self.instance.seen().map(|instance| instance.state)
    }
}

impl BoundPod {
    pub fn is_awaited(&self) -> bool {
        self.tier != Tier::Resident && !self.has_returned && !self.pod.has_finished()
    }
}

/// In the order of leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Ordinary,
    Critical,
    /// Stops while the volumes detach.
    Daemon,
    /// Stops once they have: it is what unmounts them.
    StoragePlugin,
    /// Other machines need it, so it stops when they no longer do.
    Controller,
    /// Static pods and node-critical daemons run to the end.
    Resident,
}

impl Tier {
    pub fn of(pod: &Pod, controllers: Option<&Controllers>) -> Self {
        let class = pod.traits.priority_class.as_str();
        let is_controller = |known: &Controllers| known.of_pod(pod).is_some();
        if pod.traits.is_static || (pod.traits.is_daemon && class == "system-node-critical") {
            Self::Resident
        } else if controllers.is_some_and(is_controller) {
            // Controllers stop after the volumes have detached, which its own never would.
            if pod.traits.has_claim { Self::Critical } else { Self::Controller }
        } else if pod.traits.is_daemon {
            if pod.traits.may_be_storage_plugin { Self::StoragePlugin } else { Self::Daemon }
        } else if matches!(class, "system-node-critical" | "system-cluster-critical") {
            Self::Critical
        } else {
            Self::Ordinary
        }
    }
}
