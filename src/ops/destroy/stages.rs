//! The five stages of a destroy that has been confirmed. A stage that fails keeps the later ones from
//! starting, except that a teardown always ends in `finish`.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::TryFutureExt;
use tokio::time::Instant;

use super::advice;
use super::preparation::Preparation;
use super::preview::Half::{Applications, Infrastructure};
use super::request::Destroy;
use super::results::{add_resources, empty, look_at_the_data};
use super::review::Review;
use super::terraform_stage::{Help, TerraformStage};
use crate::actions::{Context, handover};
use crate::cluster::TargetError;
use crate::engine::{Event, Outcome, StepReport};
use crate::ops::advice::undo;
use crate::ops::apply::add_remarks;
use crate::ops::error::Error;
use crate::ops::plan::{connect, preview};
use crate::ops::request::Request;
use crate::ops::session::Session;
use crate::plan::PlanKind;
use crate::report::{self, Command, Report, escape};
use crate::run::{Execution, Run, Steps};
use crate::terraform::{Order, Part};

/// A destroy that is under way.
struct Stages<'a, 'b> {
    session: &'a Session,
    review: Review<'b>,
    /// The command that goes on from anywhere.
    rerun: String,
    /// The reports of the steps that have ended. Those of Terraform's get their items last.
    results: Vec<StepReport>,
    /// Terraform's last error about each resource, by its address.
    errors: BTreeMap<String, String>,
}

/// Runs the stages, and puts their results into the report.
pub async fn run<'b>(
    session: &Session,
    request: &Destroy<'b>,
    review: Review<'b>,
    report: &mut Report,
) {
    let rerun = advice::rerun(request, &review);
    let mut stages =
        Stages { session, review, rerun, results: Vec::new(), errors: BTreeMap::new() };
    stages.say_how_to_go_on();

    let first_of_the_teardown =
        report.steps.iter().find(|it| it.stage == Some(3)).map(|it| it.name.clone());
    let mut teardown = None;
    if stages.prepare().await && stages.destroy_the_applications().await {
        match stages.start_the_teardown().await {
            Ok((context, steps)) => {
                Box::pin(stages.tear_down(&context.run, steps)).await;
                teardown = Some(context);
            }
            Err(error) => {
                let outcome = stages.outcome(Err(error));
                stages.results.push(empty(&first_of_the_teardown.unwrap_or_default(), outcome));
            }
        }
    }
    Box::pin(stages.conclude(teardown.as_ref(), report)).await;
}

impl Stages<'_, '_> {
    /// Stage 1. Each stage returns whether the next may start.
    async fn prepare(&mut self) -> bool {
        let Review { preparation, plans, .. } = &mut self.review;
        let Some(preparation) = preparation else { return true };
        preparation.run(&plans.prepare).await.is_none()
    }

    /// Stage 2.
    async fn destroy_the_applications(&mut self) -> bool {
        let Review { workspace, split, preparation, plans, foreseen, .. } = &mut self.review;
        let began = begin(self.session, Applications.step());
        let help = Help {
            preparation: preparation.as_mut().map(|it| (it, &plans.prepare)),
            execution: None,
        };
        let (session, run, errors) = (self.session, &foreseen.run, &mut self.errors);
        let mut stage = TerraformStage {
            session,
            step: Applications.step(),
            workspace,
            split,
            run,
            help,
            errors,
        };
        let ended = Box::pin(stage.destroy(Some(&split.applications))).await;
        self.end(Applications.step(), began, ended)
    }

    /// Connects anew, since a token or a webhook may have gone, and applies the guards once more.
    async fn start_the_teardown(&self) -> Result<(Context, Steps), Error> {
        let Review { plans, selector, route, split, foreseen, .. } = &self.review;
        let request = Request::new(&plans.teardown, selector.clone(), route.clone());
        let request = Request { is_confirmed: true, ..request };
        let unshown = &mut Report::new(Command::Plan);
        let mut context = connect(self.session, &request, unshown).await?;
        let Run { target, plan, .. } = &mut context.run;
        target.has_unchecked_tags = false;
        plan.uninstalled = Some(split.uninstalled_last());
        // The preview has seen proofs that stage 2 has destroyed, such as a balancer's address.
        if target.scope.cluster.created.is_some() {
            target.scope.facts = Rc::clone(&foreseen.run.target.scope.facts);
        }
        target.scope.facts.borrow_mut().is_under_way = true;
        let steps = preview(self.session, &request, &context, unshown).await?.steps;
        Ok((context, steps))
    }

    /// Stages 3 to 5.
    async fn tear_down(&mut self, run: &Run, steps: Steps) {
        let session = self.session;
        let mut execution = session.execute(run, steps).await;
        if execution.has_handed_over() {
            self.say_how_to_go_on();
            let began = begin(session, Infrastructure.step());
            let ended = Box::pin(self.destroy_the_rest(run, &mut execution)).await;
            if self.end(Infrastructure.step(), began, ended) || run.target.is_deleting() {
                execution.forget_the_kept();
            }
        }
        execution.finish().await;
        let mut results = session.run_the_rest(execution).await;
        for result in &mut results {
            result.done.retain(|it| it.subject.kind != handover::KIND);
        }
        if run.target.is_deleting() {
            look_at_the_data(session, run, &self.review, &mut results).await;
        }
        self.results.extend(results);
    }

    /// Stage 4.
    async fn destroy_the_rest(
        &mut self,
        run: &Run,
        execution: &mut Execution<'_>,
    ) -> Result<(), Error> {
        if !self.review.split.lost.is_empty() {
            let message = "Terraform can make no plan while its state has what was in the cluster";
            return Err(TargetError::unverified(message, "").into());
        }
        let Review { workspace, split, preparation, plans, .. } = &mut self.review;
        if workspace.cluster.resource.is_none() && !workspace.cluster.others.is_empty() {
            return Ok(());
        }
        let platform = Order::new(split.resources(Infrastructure))
            .unordered_platform(split.support_of_the_platform());
        let help = Help {
            preparation: preparation.as_mut().map(|it| (it, &plans.prepare)),
            execution: Some(execution),
        };
        let (session, errors) = (self.session, &mut self.errors);
        let mut stage = TerraformStage {
            session,
            step: Infrastructure.step(),
            workspace,
            split,
            run,
            help,
            errors,
        };
        if let Some(platform) = platform.filter(|_| !run.target.is_deleting()) {
            stage.destroy(Some(&platform)).await?;
        }
        stage.destroy(None).await?;
        if stage.workspace.has_skipped_remains {
            let left: Vec<_> =
                stage.workspace.state.resources.iter().map(|it| it.address.clone()).collect();
            if !left.is_empty() {
                stage.destroy(Some(&Part { targets: left, ..Part::default() })).await?;
            }
            stage.clear_the_remains().await;
        }
        if session
            .read(Infrastructure.step(), run.plan.policy, run.target.api_has_gone().err_into())
            .await?
        {
            return Ok(());
        }
        Err(TargetError::unverified("Terraform has ended, and EKS still has the cluster", "")
            .into())
    }

    /// Ends one of Terraform's steps, and returns whether it has succeeded.
    fn end(&mut self, step: &str, began: Instant, ended: Result<(), Error>) -> bool {
        let result = StepReport { elapsed: began.elapsed(), ..empty(step, self.outcome(ended)) };
        self.session.front_end.show(Event::Ended(result.clone()));
        let is_done = result.outcome == Outcome::Done;
        self.results.push(result);
        is_done
    }

    /// Something has been changed by now, so a refusal is a failure like any other.
    fn outcome(&self, ended: Result<(), Error>) -> Outcome {
        let cause = match ended {
            Ok(()) => return Outcome::Done,
            Err(_) if self.session.is_interrupted() => return Outcome::Stopped,
            Err(Error::Target(
                TargetError::Refused { message, help } | TargetError::Usage { message, help },
            )) => {
                format!("{message}; {help}")
            }
            Err(other) => other.to_string(),
        };
        Outcome::Failed { cause }
    }

    /// A killed run prints nothing more, and its state may have forgotten the cluster by then.
    fn say_how_to_go_on(&self) {
        self.session.front_end.flush();
        let line = escape::line(&format!("If this run is cut short, go on with: {}", self.rerun));
        self.session.front_end.note(&(line + "\n"));
    }

    async fn conclude(self, teardown: Option<&Context>, report: &mut Report) {
        let Review { workspace, route, split, preparation, foreseen, .. } = &self.review;
        let mut results: Vec<_> =
            preparation.iter().flat_map(Preparation::results).chain(self.results).collect();
        let failed =
            results.iter().rfind(|it| matches!(it.outcome, Outcome::Failed { .. }) && !it.is_moot);
        let fate = failed.map_or(Outcome::Stopped, |it| Outcome::Blocked { by: it.step.clone() });
        for report::Step { name, stage, .. } in &report.steps {
            if results.iter().all(|it| it.step != *name) {
                // Without a Kubernetes API, there is nothing to prepare.
                let outcome = if *stage == Some(1) { Outcome::Done } else { fate.clone() };
                results.push(StepReport { has_started: *stage == Some(1), ..empty(name, outcome) });
            }
        }
        add_resources(&mut results, &self.review, &self.errors);
        report.set_results(results);

        let run = &teardown.unwrap_or(foreseen).run;
        let earlier = preparation.iter().map(|it| &it.context.run);
        earlier.for_each(|run| report.set_remarks(run));
        report.add_outside(foreseen.run.outside.retained());
        let commands = (self.rerun, undo(PlanKind::Teardown, &run.target, route));
        add_remarks(self.session, run, commands, report).await;
        if let Some(advice) = report.advice.as_mut().filter(|_| !split.lost.is_empty()) {
            let addresses: BTreeSet<_> = split.lost.iter().map(|it| it.address.clone()).collect();
            advice.first = Some(workspace.terraform.typed("state rm", &Vec::from_iter(addresses)));
        }
    }
}

fn begin(session: &Session, step: &str) -> Instant {
    session.front_end.show(Event::Started { step: step.to_owned(), place: None });
    Instant::now()
}
