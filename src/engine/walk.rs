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
use super::fault::{Class, Fault};
use super::supervisor::Supervisor;
use super::tracker::Tracker;

/// What a step's failure means for the steps after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    #[default]
    Block,
    Continue,
}

/// A step of the graph. The engine only carries `step`, and hands it back when its turn has come.
pub struct Job<S> {
    pub name: String,
    pub policy: Policy,
    pub on_failure: OnFailure,
    pub step: S,
}

/// The graph of a plan's steps. An edge points from a step to one that comes after it.
pub type Dag<S> = DiGraph<Job<S>, ()>;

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

/// A graph that is being run. It can be run in parts, with other work in between.
pub struct Walk<S> {
    order: Vec<NodeIndex>,
    edges: DiGraph<(), ()>,
    unstarted: BTreeMap<NodeIndex, Job<S>>,
    /// For each ended step, what becomes of its dependents, if they are not to run.
    fates: BTreeMap<NodeIndex, Option<Outcome>>,
    /// The reports of the ended steps, by their number in the running order.
    reports: BTreeMap<usize, StepReport>,
    stop: CancellationToken,
}

impl<S> Walk<S> {
    pub fn new(dag: Dag<S>, interrupt: &CancellationToken) -> Self {
        let (order, edges) = (order(&dag), dag.map(|_, _| (), |_, ()| ()));
        let jobs = dag.into_nodes_edges().0.into_iter().map(|node| node.weight);
        Self {
            order,
            unstarted: edges.node_indices().zip(jobs).collect(),
            edges,
            fates: BTreeMap::new(),
            reports: BTreeMap::new(),
            stop: interrupt.child_token(),
        }
    }

    /// Runs each step for which `is_due` holds with `drive`, as soon as all before it have ended.
    pub async fn advance(
        &mut self,
        events: &Events,
        is_due: impl Fn(&Job<S>) -> bool,
        drive: impl AsyncFn(S, &mut Supervisor) -> Result<Outcome, Fault>,
    ) {
        let Self { order, edges, unstarted, fates, reports, stop } = self;
        let mut running = FuturesUnordered::new();
        loop {
            for (number, &at) in (1..).zip(&*order) {
                let before = edges.neighbors_directed(at, Incoming).map(|at| fates.get(&at));
                let Some(before) = before.collect::<Option<Vec<_>>>() else { continue };
                let Some((_, job)) = unstarted.extract_if(at..=at, |_, job| is_due(job)).next()
                else {
                    continue;
                };
                let fate = before.into_iter().flatten().next().cloned();
                let (stop, drive) = (&*stop, &drive);
                let place = Some((number, order.len()));
                running.push(async move {
                    (at, number, job.on_failure, work(job, drive, place, fate, events, stop).await)
                });
            }
            let Some((at, number, on_failure, report)) = running.next().await else { break };
            let fate = match &report.outcome {
                Outcome::Failed { .. } if on_failure == OnFailure::Block => {
                    Some(Outcome::Blocked { by: report.step.clone() })
                }
                Outcome::Blocked { .. } | Outcome::Waiting => Some(report.outcome.clone()),
                Outcome::Done
                | Outcome::Incomplete { .. }
                | Outcome::Failed { .. }
                | Outcome::Stopped => None,
            };
            fates.insert(at, fate);
            reports.insert(number, report);
        }
    }

    /// Runs a step that is not in the graph. A fatal fault in it stops the graph too.
    pub async fn run_beside<T>(
        &self,
        job: Job<T>,
        events: &Events,
        drive: impl AsyncFn(T, &mut Supervisor) -> Result<Outcome, Fault>,
    ) -> StepReport {
        work(job, &drive, None, None, events, &self.stop).await
    }

    /// Whether a signal or a fatal fault has stopped the walk.
    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Keeps the steps that have yet to start from starting, since the step `by` has failed.
    pub fn block_the_rest(&mut self, by: &str) {
        for fate in self.fates.values_mut() {
            fate.get_or_insert_with(|| Outcome::Blocked { by: by.to_owned() });
        }
    }

    /// The reports of the steps that have ended, in running order.
    pub fn reports(&mut self) -> Vec<&mut StepReport> {
        self.reports.values_mut().collect()
    }

    pub fn into_reports(self) -> Vec<StepReport> {
        self.reports.into_values().collect()
    }
}

/// Runs one step to its report. A step that has a `fate` ends with that outcome, and never starts.
async fn work<S>(
    job: Job<S>,
    drive: &impl AsyncFn(S, &mut Supervisor) -> Result<Outcome, Fault>,
    place: Option<(usize, usize)>,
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
    let mut supervisor = Supervisor::new(tracker);
    let driven = within(&job.name, job.policy, events, Box::pin(drive(job.step, &mut supervisor)));
    let outcome = tokio::select! {
        biased;
        () = stop.cancelled() => Outcome::Stopped,
        ended = driven => ended.unwrap_or_else(|fault| {
            if fault.class == Class::Fatal {
                stop.cancel();
            }
            Outcome::Failed { cause: fault.to_string() }
        }),
    };
    supervisor.tracker.close(outcome)
}
