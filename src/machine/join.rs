//! Joins instances, claims and Nodes into machines.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::{Machine, Tenant, Tier};
use crate::aws::{Instance, Veto};
use crate::clock::Now;
use crate::k8s::karpenter::{self, Claim};
use crate::k8s::provider_id::instance_id;
use crate::k8s::storage::Attachment;
use crate::k8s::{Controllers, Kind, Node, Pod, kind};
use crate::plan::Owner;
use crate::run::{Census, Presence};
use crate::target::Myself;

#[derive(Default)]
pub struct Records {
    pub owner: Owner,
    pub taken_at: Now,
    pub nodes: Vec<Arc<Node>>,
    pub claims: Vec<(Rc<Kind>, Arc<Claim>)>,
    pub pods: Vec<Arc<Pod>>,
    pub attachments: Vec<Arc<Attachment>>,
}

pub struct Snapshot {
    pub machines: Vec<Machine>,
    /// Live instances that carry the cluster's name and are no machine of Karpenter's.
    pub bystanders: Vec<(Rc<Instance>, Veto)>,
    /// All that are registered, whoever has made them.
    pub nodes: Vec<Arc<Node>>,
    /// How many scans of EC2 have gone into it.
    pub scans: u64,
    /// Before its first read. A state counts as lasting until then, however slow the reads were.
    pub taken_at: Now,
}

impl Records {
    /// The instances that the claims and this owner's Nodes name.
    pub fn instance_ids(&self) -> BTreeSet<&str> {
        let nodes =
            self.nodes.iter().filter(|node| self.owner == Owner::Any || is_karpenters(node));
        let claims = self.claims.iter().map(|(_, claim)| claim.provider_id());
        nodes
            .map(|node| node.spec.provider_id.as_str())
            .chain(claims)
            .filter_map(instance_id)
            .collect()
    }
}

fn is_karpenters(node: &Node) -> bool {
    karpenter::pool_of(&node.meta.labels).is_some()
}

/// `node_names` holds, by machine id, the Node names seen earlier in the run.
pub fn join(
    records: &Records,
    census: &Census,
    node_names: &BTreeMap<String, String>,
    controllers: Option<&Controllers>,
    myself: &Myself,
) -> Snapshot {
    let mut joined = Joined { machines: BTreeMap::new(), census };
    for (kind, claim) in &records.claims {
        let id = instance_id(claim.provider_id())
            .map_or_else(|| kind.of(&claim.meta).to_string(), str::to_owned);
        joined.machine(&id).claims.push((Rc::clone(kind), Arc::clone(claim)));
    }
    for (id, presence) in census.unfinished() {
        if !matches!(presence, Presence::Foreign(..)) {
            joined.machine(id);
        }
    }
    for id in node_names.keys() {
        joined.machine(id).had_node = true;
    }
    // Those with a provider id first, so that a guess by name never displaces one.
    let (certain, uncertain): (Vec<_>, Vec<_>) =
        records.nodes.iter().partition(|it| !it.spec.provider_id.is_empty());
    for node in certain.into_iter().chain(uncertain) {
        joined.add_node(node, records.owner);
    }

    let taken: BTreeSet<_> = records.nodes.iter().map(|node| node.meta.name.as_str()).collect();
    let mut pods = by_node(&records.pods, |pod| &pod.node_name);
    let mut attachments = by_node(&records.attachments, |attachment| &attachment.spec.node_name);
    for machine in joined.machines.values_mut() {
        // Names follow addresses, which get reused: a former name counts only while no Node has it.
        let claimed = machine.claims.iter().map(|(_, claim)| &claim.status.node_name);
        let former = claimed
            .chain(node_names.get(&machine.id))
            .find(|it| !it.is_empty() && !taken.contains(it.as_str()));
        if let Some(name) = machine.node.as_ref().map(|node| &node.meta.name).or(former).cloned() {
            let tenants = pods.remove(name.as_str()).unwrap_or_default().into_iter();
            let tenant = |pod: Arc<Pod>| Tenant {
                tier: Tier::of(&pod, controllers),
                pod,
                has_returned: false,
                was_asked: false,
            };
            machine.pods = tenants.map(tenant).collect();
            machine.attachments = attachments.remove(name.as_str()).unwrap_or_default();
        }
        machine.is_own_host = is_own_host(machine, myself);
    }

    let mut machines = joined.machines;
    let unfinished: BTreeSet<_> = census
        .unfinished()
        .filter(|(_, it)| !matches!(it, Presence::Foreign(..)))
        .map(|(id, _)| id)
        .collect();
    machines.retain(|id, it| {
        it.has_records()
            || unfinished.contains(id)
            // A group's member is not among the unfinished, and its Node may go before it does.
            || (it.had_node && it.instance.seen().is_some_and(|it| it.is_going() || it.scaling_group().is_some()))
            || (it.instance == Presence::Terminated && !it.pods.is_empty())
    });
    let bystanders = census.unfinished().filter_map(|(id, presence)| match presence {
        Presence::Foreign(instance, veto) if !machines.contains_key(id) => {
            Some((Rc::clone(instance), veto.clone()))
        }
        _ => None,
    });
    Snapshot {
        bystanders: bystanders.collect(),
        machines: machines.into_values().collect(),
        nodes: records.nodes.clone(),
        scans: census.scans,
        taken_at: records.taken_at,
    }
}

struct Joined<'a> {
    machines: BTreeMap<String, Machine>,
    census: &'a Census,
}

impl Joined<'_> {
    fn machine(&mut self, id: &str) -> &mut Machine {
        let presence = || self.census.presence(id).cloned().unwrap_or(Presence::Unlaunched);
        self.machines.entry(id.to_owned()).or_insert_with(|| Machine::new(id, presence()))
    }

    fn add_node(&mut self, node: &Arc<Node>, owner: Owner) {
        let id = instance_id(&node.spec.provider_id)
            .map(str::to_owned)
            .or_else(|| self.instance_named_like(node));
        let id = id.unwrap_or_else(|| kind::NODE.of(&node.meta).to_string());
        // A terminated instance shows its group no more. A mark shows that it had one.
        let in_group = self
            .census
            .presence(&id)
            .and_then(Presence::seen)
            .is_some_and(|it| it.scaling_group().is_some());
        let is_member = owner == Owner::Any && (in_group || node.has_trace_of_mark());
        if !is_karpenters(node) && !is_member && !self.machines.contains_key(&id) {
            return;
        }
        // An instance that registered twice is drained through its working Node. The stale one
        // takes its place once that is released.
        let rank = |node: &Node| (node.is_ready(), node.meta.creation_timestamp);
        let slot = &mut self.machine(&id).node;
        if slot.as_ref().is_none_or(|other| rank(other) < rank(node)) {
            *slot = Some(Arc::clone(node));
        }
    }

    /// A Node lacks its provider id until the cloud controller has been round. Its instance must
    /// not pass for an orphan meanwhile.
    fn instance_named_like(&self, node: &Node) -> Option<String> {
        let host = |name: &str| name.split('.').next().map(str::to_owned);
        let name = host(&node.meta.name).filter(|_| node.spec.provider_id.is_empty())?;
        let fits = |machine: &&Machine| {
            let dns = machine.instance.seen().and_then(|it| host(it.private_dns.as_ref()?));
            let is_claimed =
                machine.claims.iter().any(|(_, claim)| claim.status.node_name == node.meta.name);
            machine.node.is_none()
                && (machine.id == name || dns.as_ref() == Some(&name) || is_claimed)
        };
        self.machines.values().find(fits).map(|machine| machine.id.clone())
    }
}

fn by_node<'a, T>(
    objects: &'a [Arc<T>],
    node: impl Fn(&'a T) -> &'a String,
) -> BTreeMap<&'a str, Vec<Arc<T>>> {
    let mut grouped: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for object in objects {
        grouped.entry(node(object).as_str()).or_default().push(Arc::clone(object));
    }
    grouped
}

fn is_own_host(machine: &Machine, myself: &Myself) -> bool {
    let dns = machine.instance.seen().and_then(|instance| instance.private_dns.as_ref());
    let mut names = machine.node.iter().map(|node| &node.meta.name).chain(dns).chain([&machine.id]);
    let is_mine = |Tenant { pod, .. }: &Tenant| {
        myself.is_pod(pod.namespace(), pod.name()) && !pod.has_finished()
    };
    machine.instance.seen().is_some()
        && (names.any(|name| myself.is_host(name)) || machine.pods.iter().any(is_mine))
}
