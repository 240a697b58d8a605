//! Karpenter, as the lab has seen the real one behave: it launches for pending pods and static pools,
//! and drains and terminates what is deleted. It does not consolidate.

use std::sync::Arc;

use serde_json::json;

use super::basics::{Actor, seconds};
use super::generation::Generation;
use super::neighbours::BORROWED_PROFILE;
use super::object::{Object, each, text};
use super::thing::{CLUSTER_TAG, Sort, State, Thing};
use super::world::World;

pub const FINALIZER: &str = "karpenter.sh/termination";
pub const CLASS_FINALIZER: &str = "karpenter.k8s.aws/termination";

impl Object {
    /// Whether this pool can launch. Karpenter 1.8 refills a static pool even while it is being
    /// deleted.
    pub fn can_launch(&self) -> bool {
        let (limits, is_static) = (&self["spec"]["limits"], !self["spec"]["replicas"].is_null());
        let limit =
            limits.get("resources").unwrap_or(limits).get(if is_static { "nodes" } else { "cpu" });
        limit.is_none_or(|it| it != "0") && (is_static || !self.is_deleting())
    }
}

impl World {
    pub(super) fn run_karpenter(&mut self) {
        if !self.karpenter_is_up() {
            return;
        }
        let Generation { pool, claim, class, .. } = *self.generation;
        for pool in self.list(pool) {
            self.provision(&pool);
        }
        for claim in self.list(claim) {
            let state = self.things.get(claim.instance()).map(|it| it.state);
            if self.launching.contains(&claim.path) {
            } else if claim.is_deleting() {
                self.finalize_claim(&claim);
            } else if state.is_none() {
                self.launch(&claim.path, claim.label(self.generation.pool_label));
            } else if state == Some(State::Gone)
                && self.has_waited("collect", claim.uid(), seconds(30))
            {
                self.delete(claim.kind, &claim.path);
            }
        }
        for node in
            self.list("Node").iter().filter(|it| it.is_deleting() && it.has_finalizer(FINALIZER))
        {
            self.finalize_node(node);
        }
        for class in self
            .list(class)
            .iter()
            .filter(|it| it.is_deleting() && it.has_finalizer(CLASS_FINALIZER))
        {
            if self.list(claim).is_empty() && self.has_waited("finalize", class.uid(), seconds(1)) {
                // It goes by tags, and asks nobody who uses them.
                let is_its_own = |it: &Thing| {
                    it.is_ours || (it.name == BORROWED_PROFILE && it.tag(CLUSTER_TAG) == "owned")
                };
                let deleter = self.deleter_of(class.uid()).unwrap_or(Actor::Other);
                let made = self.alive().filter(|it| {
                    is_its_own(it)
                        && matches!(it.sort, Sort::InstanceProfile | Sort::LaunchTemplate)
                });
                for id in made.map(|it| it.id.clone()).collect::<Vec<_>>() {
                    let actor = if self.things[&id].is_ours { self.actor } else { deleter };
                    self.acting_for(actor, |world| world.destroy(&id));
                }
                self.release(class, CLASS_FINALIZER);
            }
        }
    }

    fn karpenter_is_up(&self) -> bool {
        self.settings.karpenter_runs && self.has_api() && self.runs("karpenter")
    }

    fn provision(&mut self, pool: &Object) {
        let (Generation { claim, pool_label, .. }, nodes) = (*self.generation, self.list("Node"));
        let mut members = self.list(if claim.is_empty() { "Node" } else { claim });
        members.retain(|it| it.label(pool_label) == pool.path && !it.is_deleting());
        let is_unschedulable = |pod: &Arc<Object>| {
            pod.node_name().is_empty()
                && pod["spec"]["nodeSelector"][pool_label] == *pool.path
                && !nodes.iter().any(|node| Self::fits(pod, node))
        };
        let is_wanted = match pool["spec"]["replicas"].as_u64() {
            Some(replicas) => (members.len() as u64) < replicas,
            None => self.list("Pod").iter().any(is_unschedulable),
        };
        // One launch at a time, and time for its Node to join.
        let key = format!("provision {}", pool.path);
        if !is_wanted
            || !pool.can_launch()
            || self.deadlines.get(&key).is_some_and(|at| self.now < *at)
        {
            return;
        }
        self.deadlines.insert(key, self.now + seconds(10));
        self.later(seconds(10), Self::stir);
        let name = format!("claim-{}", self.next_number());
        if !claim.is_empty() {
            let meta = json!({"labels": {pool_label: pool.path}, "finalizers": [FINALIZER], "ownerReferences": pool.as_owner()});
            self.create(claim, &name, &json!({"metadata": meta}));
        }
        self.launch(&name, &pool.path);
    }

    /// Launches an instance, whose Node then joins. `CreateFleet` goes through whatever becomes of
    /// the NodeClaim meanwhile.
    fn launch(&mut self, claim: &str, pool: &str) {
        let (claim, pool, delay) = (claim.to_owned(), pool.to_owned(), self.between(300, 3000));
        self.launching.insert(claim.clone());
        self.later(delay, move |world| {
            let (instance, kind) = (world.pool_instance(&pool, 0), world.generation.claim);
            world.note(&format!("Karpenter launches {instance} for {claim}"));
            world.thing(&instance).is_ours = !world.settings.is_live;
            world.launching.remove(&claim);
            if world.karpenter_is_up() {
                world.patch(
                    kind,
                    &claim,
                    &json!({"status": {"providerID": format!("aws:///eu-west-1a/{instance}")}}),
                );
            }
            let boot = world.between(2000, 6000);
            world.later(boot, move |world| {
                if world.things[&instance].state == State::Live && world.has_api() {
                    let parent = world
                        .get(kind, &claim)
                        .or(world.get(world.generation.pool, &pool).filter(|_| kind.is_empty()));
                    let node = world.register(&instance, &pool, parent.as_deref(), 0);
                    world.patch(kind, &claim, &json!({"status": {"nodeName": node}}));
                }
            });
        });
    }

    fn finalize_claim(&mut self, claim: &Object) {
        let deleter = self.deleter_of(claim.uid()).unwrap_or(Actor::Other);
        let node = self.get("Node", text(&claim["status"]["nodeName"]));
        self.acting_for(deleter, |world| match node {
            Some(node) => world.delete("Node", &node.path),
            None if world.terminate(claim.instance()) => world.release(claim, FINALIZER),
            None => {}
        });
    }

    fn finalize_node(&mut self, node: &Object) {
        let (kind, instance) = (self.generation.claim, node.instance());
        let claim = self.list(kind).into_iter().find(|it| it.instance() == instance);
        let deleter = self.deleter_of(node.uid()).unwrap_or(Actor::Other);
        self.acting_for(deleter, |world| {
            if let Some(claim) = &claim {
                world.delete(kind, &claim.path);
            }
            let is_dead = world.things[instance].state == State::Gone && !node.is_ready();
            // A Node that has lost its NodeClaim is let go with its instance running.
            let has_instance = claim.is_some() || kind.is_empty();
            if is_dead || (world.drain(node) && (!has_instance || world.terminate(instance))) {
                world.release(node, FINALIZER);
            }
        });
    }

    /// Drains a Node, and returns whether it is empty. Pods that tolerate the taint are left
    /// running.
    fn drain(&mut self, node: &Object) -> bool {
        const TAINT: &str = "karpenter.sh/disrupted";
        if !node.has_taint(TAINT) {
            let ours = json!({"key": TAINT, "effect": "NoSchedule"});
            let taints: Vec<_> = each(&node["spec"]["taints"]).chain([&ours]).collect();
            self.patch("Node", &node.path, &json!({"spec": {"taints": taints}}));
            return false;
        }
        let mut pods = self.list("Pod");
        pods.retain(|it| {
            it.node_name() == node.path && each(&it["spec"]["tolerations"]).next().is_none()
        });
        for pod in &pods {
            let is_held = self.budgets_of(pod).iter().any(|it| self.disruptions_allowed(it) < 1);
            if !is_held && pod.annotation(self.generation.pod_opt_out).is_empty() {
                self.delete("Pod", &pod.path);
            }
        }
        pods.is_empty()
            && self.list("VolumeAttachment").iter().all(|it| it.node_name() != node.path)
    }

    /// Terminates an instance unless it is protected, and returns whether it is gone.
    fn terminate(&mut self, instance: &str) -> bool {
        if self.things.get(instance).is_some_and(|it| !it.is_protected) {
            self.destroy(instance);
        }
        self.things.get(instance).is_none_or(|it| it.state == State::Gone)
    }
}
