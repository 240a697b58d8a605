//! Walks the graph: a step starts as soon as all before it have ended.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use petgraph::Direction::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};
use tokio_util::sync::CancellationToken;

use super::call::{Policy, within};
use super::event::{Events, Outcome, StepReport};
use super::fault::Class;
use super::runnable::Runnable;
use super::tracker::Tracker;

/// What a step's failure means for the steps after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    #[default]
    Block,
    Continue,
}

pub struct Job {
    pub name: String,
    pub policy: Policy,
    pub on_failure: OnFailure,
    pub step: Runnable,
}

/// An edge points from a step to one that comes after it.
pub type Dag = DiGraph<Job, ()>;

/// A topological order that keeps the order of insertion wherever the edges leave a choice.
pub fn order<N>(graph: &DiGraph<N, ()>) -> Vec<NodeIndex> {
    let mut unmet: BTreeMap<_, _> =
        graph.node_indices().map(|at| (at, graph.edges_directed(at, Incoming).count())).collect();
    let mut free: BinaryHeap<_> = graph.externals(Incoming).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(at)) = free.pop() {
        order.push(at);
        for next in graph.neighbors(at) {
            if *unmet.entry(next).and_modify(|left| *left -= 1).or_default() == 0 {
                free.push(Reverse(next));
            }
        }
    }
    order
}

/// Runs every step, and returns a report for each, in order.
pub async fn run(dag: Dag, events: &Events, interrupt: &CancellationToken) -> Vec<StepReport> {
    let order = order(&dag);
    let edges = dag.map(|_, _| (), |_, ()| ());
    let jobs = dag.into_nodes_edges().0.into_iter().map(|node| node.weight);
    let mut unstarted: BTreeMap<_, _> = edges.node_indices().zip(jobs).collect();
    // For each ended step, what becomes of its dependents, if they are not to run.
    let mut fates: BTreeMap<NodeIndex, Option<Outcome>> = BTreeMap::new();
    let mut reports = BTreeMap::new();
    let stop = interrupt.child_token();
    let mut running = FuturesUnordered::new();

    loop {
        for (number, &at) in (1..).zip(&order) {
            let before = edges.neighbors_directed(at, Incoming).map(|at| fates.get(&at));
            let Some(before) = before.collect::<Option<Vec<_>>>() else { continue };
            let Some(job) = unstarted.remove(&at) else { continue };
            let fate = before.into_iter().flatten().next().cloned();
            let (on_failure, stop, place) = (job.on_failure, &stop, (number, order.len()));
            running
                .push(async move { (at, on_failure, work(job, place, fate, events, stop).await) });
        }
        let Some((at, on_failure, report)) = running.next().await else { break };
        let fate = match &report.outcome {
            Outcome::Failed { .. } if on_failure == OnFailure::Block => {
                Some(Outcome::Blocked { by: report.step.clone() })
            }
            Outcome::Blocked { .. } | Outcome::Waiting => Some(report.outcome.clone()),
            Outcome::Done | Outcome::Failed { .. } | Outcome::Stopped => None,
        };
        fates.insert(at, fate);
        reports.insert(at, report);
    }
    order.iter().filter_map(|at| reports.remove(at)).collect()
}

async fn work(
    mut job: Job,
    place: (usize, usize),
    fate: Option<Outcome>,
    events: &Events,
    stop: &CancellationToken,
) -> StepReport {
    let mut tracker = Tracker::new(&job.name, job.policy, events);
    if let Some(outcome) = fate {
        return tracker.close(outcome);
    }
    if stop.is_cancelled() {
        return tracker.close(Outcome::Stopped);
    }
    tracker.start(place);
    let driven = within(&job.name, job.policy, events, job.step.0.drive(&mut tracker));
    let ended = tokio::select! {
        biased;
        () = stop.cancelled() => None,
        ended = driven => Some(ended),
    };
    tracker.close(match ended {
        None => Outcome::Stopped,
        Some(Ok(outcome)) => outcome,
        Some(Err(fault)) => {
            if fault.class == Class::Fatal {
                stop.cancel();
            }
            Outcome::Failed { cause: fault.to_string() }
        }
    })
}
