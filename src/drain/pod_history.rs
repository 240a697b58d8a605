//! Remembers a drain's pods, so that each is stopped once and none is chased.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use internment::ArcIntern;
use jiff::{SignedDuration, Timestamp};

use super::machine::{BoundPod, Machine};
use super::policy::Budgets;
use crate::k8s::{Node, Pod, Traits};

/// How long an accepted stop may take to show on the pod before it is sent again.
const RESEND_AFTER: SignedDuration = SignedDuration::from_secs(5);
/// How long `watch` keeps what it knows of a Node or a controller that it no longer meets.
const MEMORY: SignedDuration = SignedDuration::from_hours(1);

/// How many rounds of new pods on a Node that is gone are removed. A late binding and a lagging
/// watch cannot explain so many.
const MOST_GENERATIONS: u32 = 3;

/// The UID of a pod's controller.
type OwnerUid = ArcIntern<String>;

/// What a step has seen of the pods on its machines: which it stopped, and which were put back.
#[derive(Default)]
pub struct PodHistory {
    /// The history of each Node, by its UID.
    nodes: BTreeMap<String, NodeHistory>,
    /// The controllers that have a pod to lose anywhere in this drain, and when the last turned up.
    losing: BTreeMap<OwnerUid, Timestamp>,
    /// When the stop of each pod was accepted, by its UID. Only recent stops are kept.
    asked: BTreeMap<Arc<str>, Timestamp>,
    /// The controller of each stopped pod, by Node name, until that Node's history takes them over.
    stopped: BTreeMap<String, Vec<OwnerUid>>,
    /// The pods of each machine that has no Node, by machine id.
    nodeless: BTreeMap<String, NodelessPods>,
}

#[derive(Default)]
struct NodeHistory {
    seen_at: Timestamp,
    /// Whether each pod seen here counts as put back, by its UID.
    pods: BTreeMap<Arc<str>, bool>,
    has_lost_pods: bool,
    /// By controller, how many more pods were stopped here than have come back.
    unreplaced: BTreeMap<OwnerUid, usize>,
    /// Controllers that have got a pod past the mark without tolerating it.
    persistent: BTreeSet<OwnerUid>,
}

impl NodeHistory {
    /// Whether a new pod can stand for one that was stopped here. Each stop excuses one new pod.
    fn takes_as_replacement(&mut self, owner: &OwnerUid) -> bool {
        let left = self.unreplaced.get_mut(owner).filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_some()
    }
}

impl PodHistory {
    /// Notes that the API server has accepted the stop of this pod.
    pub fn note_asked(&mut self, pod: &Pod, now: Timestamp) {
        self.asked.insert(Arc::clone(&pod.uid), now);
        self.stopped.entry(pod.node_name.to_string()).or_default().extend(pod.traits.owner.clone());
    }

    /// Forgets what is old, between two passes of `watch`.
    pub fn tidy(&mut self, now: Timestamp) {
        self.nodes.retain(|_, node| now.duration_since(node.seen_at) < MEMORY);
        self.losing.retain(|_, at| now.duration_since(*at) < MEMORY);
        // The next Node of that name may be another.
        self.stopped.clear();
        self.nodeless.clear();
    }

    /// Lets a stop that has not shown be sent again. Call it before each round of
    /// [`Self::annotate`].
    pub fn forget_old_stops(&mut self, now: Timestamp) {
        self.asked.retain(|_, at| now.duration_since(*at) < RESEND_AFTER);
    }

    pub fn has_stopped_pods_on(&self, machine: &Machine) -> bool {
        let Some(node) = &machine.node else { return false };
        let history = self.nodes.get(&node.meta.uid).filter(|_| node.mark().is_some());
        self.stopped.contains_key(&node.meta.name) || history.is_some_and(|it| it.has_lost_pods)
    }

    /// Sets `has_returned` and `was_asked` on the machine's pods, which a snapshot cannot show.
    ///
    /// Pods are told apart by UID, which needs no common clock. Only for a mark left by an earlier
    /// run do creation times decide.
    pub fn annotate(&mut self, machine: &mut Machine, budgets: Budgets, now: Timestamp) {
        // A dead Node that somebody holds gets no mark, so nothing keeps new pods off it either.
        let is_a_mere_record =
            |it: &&Node| !machine.is_alive() && it.meta.is_deleting() && it.mark().is_none();
        let Some(node) = machine.node.as_deref().filter(|it| !is_a_mere_record(it)) else {
            let history = self.nodeless.entry(machine.id.clone()).or_default();
            return history.annotate(&mut machine.pods);
        };
        let mark = node.mark();
        let is_resumed = !self.nodes.contains_key(&node.meta.uid);
        let history = self.nodes.entry(node.meta.uid.clone()).or_default();
        if mark.is_none() {
            *history = NodeHistory::default();
        }
        history.seen_at = now;
        if let Some(owners) = self.stopped.remove(&node.meta.name) {
            history.has_lost_pods = true;
            for owner in owners {
                *history.unreplaced.entry(owner).or_default() += 1;
            }
        }
        // A pod that came from another node may be what keeps a respected budget whole.
        let ignores_budgets = budgets == Budgets::Ignore || !machine.is_alive();
        let persistent = history.persistent.clone();
        for BoundPod { pod, has_returned, was_asked, .. } in &mut machine.pods {
            *was_asked = self.asked.contains_key(&pod.uid);
            if let Some(known) = history.pods.get(&pod.uid) {
                *has_returned = *known;
                continue;
            }
            let Traits { owner, tolerates_mark, is_daemon, .. } = &*pod.traits;
            *has_returned = match (owner, &mark) {
                (None, _) | (_, None) => false,
                (_, Some(mark)) if is_resumed => {
                    *tolerates_mark
                        && pod.created > Some(mark.at)
                        && (ignores_budgets || *is_daemon)
                }
                (Some(owner), _) if *tolerates_mark => {
                    (ignores_budgets && self.losing.contains_key(owner))
                        || history.takes_as_replacement(owner)
                }
                // The first pod may have been bound as the mark landed. A second one names its
                // node.
                (Some(owner), _) => {
                    history.persistent.insert(owner.clone());
                    persistent.contains(owner)
                        && (ignores_budgets || history.takes_as_replacement(owner))
                }
            };
            history.pods.insert(Arc::clone(&pod.uid), *has_returned);
            self.losing.extend(owner.clone().map(|owner| (owner, now)));
        }
    }
}

/// The pod records of a Node that is gone. A workload that names its node makes new ones for ever.
#[derive(Default)]
struct NodelessPods {
    /// Whether each pod counts as put back, by its UID.
    seen: BTreeMap<Arc<str>, bool>,
    /// How many passes have found new pods of each controller.
    generations: BTreeMap<OwnerUid, u32>,
}

impl NodelessPods {
    fn annotate(&mut self, pods: &mut [BoundPod]) {
        let mut renewed = BTreeSet::new();
        for BoundPod { pod, has_returned, .. } in pods {
            *has_returned = *self.seen.entry(Arc::clone(&pod.uid)).or_insert_with(|| {
                let Some(owner) = &pod.traits.owner else { return false };
                renewed.insert(owner.clone());
                self.generations.get(owner).is_some_and(|count| *count >= MOST_GENERATIONS)
            });
        }
        for owner in renewed {
            *self.generations.entry(owner).or_default() += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::drain::machine::Tier;
    use crate::run::Presence;
    use crate::testing::{at, instance, machine, scope};

    /// One Node that is drained, and the pods of one workload.
    struct Drain(PodHistory, Machine, Budgets);

    impl Drain {
        fn marked(budgets: Budgets) -> Self {
            Self::marked_at(0, budgets)
        }

        fn marked_at(second: i64, budgets: Budgets) -> Self {
            let mut node = json!({"metadata": {"name": "n", "uid": "n"}});
            let unmarked: Node = serde_json::from_value(node.clone()).unwrap();
            let mark = unmarked.new_mark(at(second), None);
            json_patch::merge(&mut node, &unmarked.mark_patch(&mark));
            let node = Some(serde_json::from_value(node).unwrap());
            let instance = Presence::Owned(scope().own_instance(&instance("i-1")).unwrap().into());
            Self(PodHistory::default(), Machine { instance, node, ..machine("i-1") }, budgets)
        }

        /// Whether a pod that turns up after the mark counts as put back.
        fn meets(&mut self, tolerates: bool) -> bool {
            let owner =
                json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "a"});
            let uid = self.1.pods.len().to_string();
            let pod = json!({
                "metadata": {"uid": uid, "creationTimestamp": at(5), "ownerReferences": [owner]},
                "spec": {"nodeName": "n", "tolerations": [{"operator": if tolerates { "Exists" } else { "Equal" }}]},
            });
            let pod = serde_json::from_value(pod).unwrap();
            self.1.pods.push(BoundPod {
                pod,
                tier: Tier::Ordinary,
                has_returned: false,
                was_asked: false,
            });
            self.0.annotate(&mut self.1, self.2, at(6));
            self.1.pods.last().unwrap().has_returned
        }

        fn stops_the_first(&mut self) {
            self.0.note_asked(&self.1.pods[0].pod, at(6));
        }
    }

    #[test]
    fn with_budgets_respected_each_stop_excuses_one_pod_and_nothing_else_does() {
        for tolerates in [true, false] {
            let mut drain = Drain::marked(Budgets::Respect);
            assert_eq!([(); 4].map(|()| drain.meets(tolerates)), [false; 4]);
            drain.stops_the_first();
            assert_eq!([(); 2].map(|()| drain.meets(tolerates)), [true, false]);
        }
    }

    #[test]
    fn with_budgets_ignored_or_the_instance_gone_a_pod_that_keeps_coming_is_not_chased() {
        for (tolerates, expected) in [(true, [true; 3]), (false, [false, false, true])] {
            let mut dead = Drain::marked(Budgets::Respect);
            dead.1.instance = Presence::Terminated;
            for mut drain in [Drain::marked(Budgets::Ignore), dead] {
                assert_eq!([(); 3].map(|()| drain.meets(tolerates)), expected);
            }
        }
    }

    #[test]
    fn records_for_a_node_that_is_gone_are_removed_three_times_in_each_pass() {
        let mut drain = Drain::marked(Budgets::Ignore);
        drain.1.node = None;
        for _ in 0..2 {
            assert_eq!([(); 5].map(|()| drain.meets(false)), [false, false, false, true, true]);
            drain.0.tidy(at(7));
            drain.1.pods.clear();
        }
    }

    #[test]
    fn a_stop_is_sent_again_if_it_has_not_shown_in_five_seconds() {
        let mut drain = Drain::marked(Budgets::Ignore);
        drain.meets(false);
        drain.stops_the_first();
        let was_asked = [10, 11].map(|second| {
            drain.0.forget_old_stops(at(second));
            drain.0.annotate(&mut drain.1, drain.2, at(second));
            drain.1.pods[0].was_asked
        });
        assert_eq!(was_asked, [true, false]);
    }

    #[test]
    fn after_an_earlier_runs_mark_only_a_later_pod_that_tolerates_it_was_put_back() {
        for (marked_at, tolerates, expected) in
            [(4, true, true), (5, true, false), (6, true, false), (4, false, false)]
        {
            assert_eq!(Drain::marked_at(marked_at, Budgets::Ignore).meets(tolerates), expected);
        }
    }

    #[test]
    fn a_workloads_first_pod_is_never_taken_for_a_replacement() {
        let mut drain = Drain::marked(Budgets::Ignore);
        drain.0.annotate(&mut drain.1, drain.2, at(1));
        assert_eq!([(); 2].map(|()| drain.meets(true)), [false, true]);
    }

    #[test]
    fn a_workload_that_lost_a_pod_is_remembered_for_an_hour() {
        for (second, expected) in [(3605, true), (3606, false)] {
            let mut drain = Drain::marked(Budgets::Ignore);
            drain.meets(true);
            drain.0.annotate(&mut drain.1, drain.2, at(3600));
            drain.0.tidy(at(second));
            assert_eq!(drain.meets(true), expected);
        }
    }

    #[test]
    fn a_loss_is_remembered_from_pass_to_pass_but_not_for_ever() {
        let mut drain = Drain::marked(Budgets::Respect);
        drain.meets(true);
        drain.stops_the_first();
        drain.meets(true);
        let remembered = [7, 3606].map(|second| {
            drain.0.tidy(at(second));
            drain.0.has_stopped_pods_on(&drain.1)
        });
        assert_eq!(remembered, [true, false]);
    }
}
