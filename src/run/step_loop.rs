//! An action as a step of the engine, with the run's rules around each of its passes.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::check::Checks;
use super::finished_steps::{Member, Role, Roster, Shared};
use super::read::context::Look;
use super::state::Run;
use super::step::{Observed, Observer};
use super::write::Write;
use crate::engine::{Class, Failures, Findings, Pass, Step, Task};
use crate::plan::Kind;

pub struct Supervised {
    run: Rc<Run>,
    roster: Rc<Roster>,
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
        let Self { run, roster, step, observer, checks, .. } = self;
        let look = async |checks: &mut Checks, look: &Look<'_>| {
            let (mut findings, looks_back) = {
                let mut observer = observer.lock().await;
                (observer.observe(look).await?, observer.looks_back())
            };
            if looks_back {
                findings.merge(roster.observe_again(look).await?);
            }
            checks.vet(look, &mut findings).await?;
            if looks_back {
                run.await_returns(look.began, &mut findings);
            }
            if run.kind == Kind::Teardown && !pass.preview {
                roster.keep_up(look, &mut findings).await;
            }
            Ok(findings)
        };
        match checks.pass(run, pass, look).await {
            Ok(findings) => {
                if !pass.preview {
                    roster.note(observer, &findings);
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
        roster: &Rc<Roster>,
        role: Role,
        observer: O,
    ) -> Self {
        let observer: Shared = Rc::new(Mutex::new(observer));
        let (step, checks) = (role.step.clone(), Checks::new(role.dead_webhooks.clone()));
        roster.join(Member { role, observer: Rc::clone(&observer) });
        Self {
            run: Rc::clone(run),
            roster: Rc::clone(roster),
            step,
            observer,
            pace: O::PACE,
            checks,
        }
    }
}
