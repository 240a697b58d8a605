//! An action as a step of the engine, with the run's rules around each of its passes.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::check::Checks;
use super::finished_steps::{FinishedSteps, Member, Shared, StepOptions};
use super::read::context::PassContext;
use super::state::Run;
use super::step::{Observed, Observer};
use super::write::Write;
use crate::engine::{Class, Failures, Findings, Pass, Step, Task};
use crate::plan::PlanKind;

pub struct Supervised {
    run: Rc<Run>,
    finished: Rc<FinishedSteps>,
    step: String,
    observer: Shared,
    pace: Duration,
    checks: Checks,
}

impl Step for Supervised {
    type Work = Write;

    fn pace(&self) -> Duration {
        self.pace
    }

    async fn observe(&mut self, pass: &Pass) -> Observed {
        let Self { run, finished, step, observer, checks, .. } = self;
        let observe = async |checks: &mut Checks, ctx: &PassContext<'_>| {
            let (mut findings, looks_back) = {
                let mut observer = observer.lock().await;
                (observer.observe(ctx).await?, observer.looks_back())
            };
            if looks_back {
                findings.merge(finished.observe_again(ctx).await?);
            }
            checks.check(ctx, &mut findings).await?;
            if looks_back {
                run.await_recreation(ctx.began, &mut findings);
            }
            if run.kind == PlanKind::Teardown && !pass.preview {
                finished.keep_up(ctx, &mut findings).await;
            }
            Ok(findings)
        };
        match checks.pass(run, pass, observe).await {
            Ok(findings) => {
                if !pass.preview {
                    finished.note(observer, &findings);
                }
                Ok(findings)
            }
            // It holds up only this step, and those that the plan puts after it.
            Err(fault)
                if pass.preview
                    && fault.class != Class::Fatal
                    && !observer.lock().await.is_prerequisite(run) =>
            {
                let mut findings = Findings::default();
                findings.unlisted(format!("what step {step} removes"), &fault);
                Ok(findings)
            }
            Err(fault) => Err(fault),
        }
    }

    async fn act(&mut self, tasks: Vec<Task<Write>>) -> Failures {
        self.checks.send(&self.run, tasks, std::slice::from_ref(&self.observer)).await
    }

    async fn rest(&mut self, longest: Duration) {
        self.observer.lock().await.rest(longest).await;
    }
}

impl Supervised {
    pub fn new<O: Observer + 'static>(
        run: &Rc<Run>,
        finished: &Rc<FinishedSteps>,
        role: StepOptions,
        observer: O,
    ) -> Self {
        let observer: Shared = Rc::new(Mutex::new(observer));
        let (step, checks) = (role.step.clone(), Checks::new(role.dead_webhooks.clone()));
        finished.join(Member { role, observer: Rc::clone(&observer) });
        Self {
            run: Rc::clone(run),
            finished: Rc::clone(finished),
            step,
            observer,
            pace: O::PACE,
            checks,
        }
    }
}
