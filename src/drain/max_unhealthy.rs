//! The brake `max_unhealthy`. Many unhealthy machines at once mean an outage, which retiring them
//! cannot mend. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::machine::Machine;
use super::select::Select;
use super::symptoms::condition_of;
use crate::clock::has_lasted;
use crate::k8s::Node;
use crate::run::Presence;

/// The pools, and perhaps the whole cluster, that have too many unhealthy machines, each with the
/// message that says so.
#[derive(Default)]
pub struct Outages {
    by_pool: BTreeMap<String, String>,
    of_cluster: Option<String>,
}

#[derive(Clone, Copy, Default)]
struct Count {
    unhealthy: usize,
    all: usize,
}

impl Count {
    fn add(&mut self, is_unhealthy: bool) {
        self.unhealthy += usize::from(is_unhealthy);
        self.all += 1;
    }
}

impl Outages {
    /// Counts the unhealthy machines. A condition counts however new it is, since some nodes reach
    /// their threshold before the others.
    pub fn find(
        machines: &[Machine],
        nodes: &[Arc<Node>],
        select: &Select,
        now: Timestamp,
    ) -> Self {
        // An outage also shows on Nodes that lastout would never retire. For those, only `Ready`
        // counts.
        let is_unready = |node: &Node| {
            select
                .conditions
                .iter()
                .any(|it| it.name == "Ready" && condition_of(node, it).is_some())
        };
        let (mut pools, mut cluster) = (BTreeMap::<_, Count>::new(), Count::default());
        for machine in machines.iter().filter(|machine| machine.is_alive()) {
            let node = machine.node.as_deref();
            let is_overdue =
                |wait| machine.stalled_since().is_some_and(|since| has_lasted(since, wait, now));
            let has_condition =
                |node| select.conditions.iter().any(|wanted| condition_of(node, wanted).is_some());
            let is_unhealthy =
                node.is_some_and(has_condition) || select.uninitialized_for.is_some_and(is_overdue);
            // The replacements that an outage sets off must not thin it out.
            if node.is_some() || is_unhealthy {
                pools.entry(machine.pool().unwrap_or_default()).or_default().add(is_unhealthy);
                // A group's member counts in full for its group, and like any other Node for the
                // cluster.
                let is_karpenters = matches!(&machine.instance, Presence::Owned(it) if it.scaling_group().is_none());
                cluster.add(if is_karpenters {
                    is_unhealthy
                } else {
                    node.is_some_and(is_unready)
                });
            }
        }
        let counted: BTreeSet<_> =
            machines.iter().filter_map(|it| Some(&it.node.as_ref()?.meta.uid)).collect();
        for node in nodes.iter().filter(|node| !counted.contains(&node.meta.uid)) {
            cluster.add(is_unready(node));
        }

        let halt = |Count { unhealthy, all }, place: &str| {
            let most = select.max_unhealthy.of(all);
            (unhealthy > most).then(|| {
                format!("halted: {unhealthy} of the {all} machines of {place} are unhealthy, and `max_unhealthy` allows {most}; look for an outage")
            })
        };
        let by_pool = pools.into_iter().filter_map(|(pool, count)| {
            Some((pool.to_owned(), halt(count, &format!("pool {pool}"))?))
        });
        Self { by_pool: by_pool.collect(), of_cluster: halt(cluster, "the cluster") }
    }

    /// Why this machine must not be retired, if it is alive and an outage covers it.
    pub fn halt(&self, machine: &Machine) -> Option<&String> {
        let halt =
            self.by_pool.get(machine.pool().unwrap_or_default()).or(self.of_cluster.as_ref());
        halt.filter(|_| machine.is_alive())
    }
}
