//! Remembers a drain's pods, so that each is stopped once and none is chased.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use internment::ArcIntern;
use jiff::{SignedDuration, Timestamp};

use super::{Machine, Tenant};
use crate::k8s::Pod;
use crate::plan::Budgets;

/// How long an accepted stop may take to show on the pod before it is sent again.
const ECHO: SignedDuration = SignedDuration::from_secs(5);

/// The UIDs of pods' controllers.
type Owners = HashSet<ArcIntern<String>>;

/// All keys are UIDs.
#[derive(Default)]
pub struct Roster {
    nodes: HashMap<String, NodeRoster>,
    /// The controllers that have a pod to lose anywhere in this drain.
    losing: Owners,
    asked: HashMap<Arc<str>, Timestamp>,
    /// The names of the Nodes that those pods were on.
    bereft: HashSet<String>,
}

#[derive(Default)]
struct NodeRoster {
    /// For each pod seen, whether it counts as put back.
    pods: HashMap<Arc<str>, bool>,
    losing: Owners,
    /// Controllers that have got a pod past the mark without tolerating it.
    persistent: Owners,
}

impl Roster {
    pub fn note_asked(&mut self, pod: &Pod, now: Timestamp) {
        self.asked.insert(Arc::clone(&pod.uid), now);
        self.bereft.insert(pod.node_name.to_string());
    }

    /// To be called before each round of [`Self::annotate`].
    pub fn forget_old_stops(&mut self, now: Timestamp) {
        self.asked.retain(|_, at| now.duration_since(*at) < ECHO);
    }

    pub fn has_stopped_pods_on(&self, machine: &Machine) -> bool {
        machine.node.as_ref().is_some_and(|node| self.bereft.contains(&node.meta.name))
    }

    /// Fills in what a snapshot cannot show.
    ///
    /// Pods are told apart by UID, which needs no common clock. Only for a mark left by an earlier
    /// run do creation times decide.
    pub fn annotate(&mut self, machine: &mut Machine, budgets: Budgets) {
        let Some(node) = &machine.node else { return };
        let is_resumed = !self.nodes.contains_key(&node.meta.uid);
        let roster = self.nodes.entry(node.meta.uid.clone()).or_default();
        let (mark, persistent) = (node.mark(), roster.persistent.clone());
        for Tenant { pod, has_returned, was_asked, .. } in &mut machine.pods {
            *was_asked = self.asked.contains_key(&pod.uid);
            *has_returned = *roster.pods.entry(Arc::clone(&pod.uid)).or_insert_with(|| {
                let Some(owner) = &pod.traits.owner else { return false };
                // A pod that came from another node may be what keeps a respected budget whole.
                let losing = if budgets == Budgets::Ignore { &self.losing } else { &roster.losing };
                let has_returned = match &mark {
                    None => false,
                    Some(mark) if is_resumed => {
                        pod.traits.tolerates_mark && pod.created > Some(mark.at)
                    }
                    Some(_) if pod.traits.tolerates_mark => losing.contains(owner),
                    // The first may have been bound as the mark landed. A second names its node.
                    Some(_) => {
                        persistent.contains(owner) || {
                            roster.persistent.insert(owner.clone());
                            false
                        }
                    }
                };
                roster.losing.insert(owner.clone());
                self.losing.insert(owner.clone());
                has_returned
            });
        }
    }
}
