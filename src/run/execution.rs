//! A plan's steps on their way: first those before `finish`, and then the programs that wait for it.

use std::rc::Rc;

use futures::future::{join, pending};
use tokio_util::sync::CancellationToken;

use super::finished_steps::FinishedSteps;
use super::programs::Place;
use super::state::Run;
use crate::engine::{self, Dag, Events, Job, Policy, StepReport, Walk};

/// A plan's steps, built for one preview and one execution.
pub struct Steps {
    pub dag: Dag,
    pub finished: Rc<FinishedSteps>,
}

/// Steps that have run as far as `finish`.
pub struct Execution<'a> {
    pub(super) run: &'a Rc<Run>,
    pub(super) walk: Walk,
    pub(super) finished: Rc<FinishedSteps>,
    pub(super) events: &'a Events,
    pub(super) interrupt: &'a CancellationToken,
}

impl<'a> Execution<'a> {
    /// Runs every step but the programs that come after `delete-cluster`.
    pub async fn start(
        run: &'a Rc<Run>,
        Steps { dag, finished }: Steps,
        events: &'a Events,
        interrupt: &'a CancellationToken,
    ) -> Self {
        run.target.scope.facts.borrow_mut().is_under_way = true;
        // Beside the first steps. If it fails, the step that needs the pods tries again, and says so.
        let read_ahead = async {
            if let Some(api) = run.target.api().filter(|_| run.owes_pods.take()) {
                let _ =
                    engine::within("preview", Policy::default(), events, run.pods.read(&api.kube))
                        .await;
            }
        };
        let is_due = |job: &Job| run.programs.place_of(&job.name) != Some(Place::AfterFinish);
        let mut walk = Walk::new(dag, interrupt);
        tokio::select! {
            biased;
            () = walk.advance(events, is_due) => {}
            ((), never) = join(Box::pin(read_ahead), pending()) => never,
        }
        Self { run, walk, finished, events, interrupt }
    }

    /// Runs the remaining programs, and returns a report for each step, in order.
    pub async fn end(self) -> Vec<StepReport> {
        let Self { run, mut walk, events, interrupt, .. } = self;
        walk.advance(events, |_| true).await;
        let mut reports = walk.into_reports();
        run.stopping.confirm(&run.target, &mut reports, interrupt).await;
        reports
    }
}
