//! Every run ends here, also after a step has failed. The verdict is about the world as it now is,
//! and not about what the steps did.

pub mod last_pass;
pub mod named_leftovers;
pub mod stopping_pods;
pub mod verdict;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use self::last_pass::{LastPass, Notes, Revisit};
use self::named_leftovers::named;
use super::check::cascade::has_an_operator;
use super::execution::Execution;
use super::read::context::PassContext;
use crate::engine::{
    self, Effect, Fault, Findings, Item, Job, LISTING, OnFailure, Outcome, Pass, Policy, Runnable,
    Status, StepReport,
};
use crate::k8s::Ref;
use crate::plan::PlanKind;

/// What stands before its lines of progress and its entries in the journal.
const NAME: &str = "finish";
const NAMING_WITHIN: Duration = Duration::from_mins(1);

impl Execution<'_> {
    /// Looks again, sweeps what was waiting for the cluster to go, and gives the verdict.
    ///
    /// It has no report of its own: what it does or finds is put under the step that answers for it.
    pub async fn finish(&mut self) {
        // A signal or a tripped guard allows no further write.
        if self.walk.is_stopped() {
            return;
        }
        let is_deleting =
            match self.read(self.run.plan.policy, self.run.target.api_has_gone()).await {
                Ok(is_deleting) => is_deleting,
                Err(fault) => {
                    return self.fail(&format!(
                        "nothing shows whether the cluster is still there: {fault}"
                    ));
                }
            };
        // A live plan answers only for what it selects, and its steps have looked at that.
        if self.run.kind == PlanKind::Live && !is_deleting {
            return;
        }
        let (mut last, notes) = self.look_again(is_deleting).await;
        self.name_what_stays(&mut last).await;
        self.record(last, &notes);
    }

    /// Drives [`LastPass`] as if it were a step, so that its writes pass the same rules.
    async fn look_again(&mut self, is_deleting: bool) -> (StepReport, Notes) {
        let (run, finished) = (self.run, &self.finished);
        let (mut revisits, mut has_run_through) = (Vec::new(), true);
        for report in self.walk.reports() {
            let Some(member) = finished.member(&report.step) else { continue };
            let has_held_up = match report.outcome {
                Outcome::Done | Outcome::Incomplete { .. } => false,
                Outcome::Failed { .. } => member.role.on_failure == OnFailure::Block,
                Outcome::Blocked { .. } | Outcome::Waiting | Outcome::Stopped => true,
            };
            has_run_through &= !has_held_up;
            // On a cluster that stays, the steps that never ran fail the run whatever a look would show.
            let is_program = run.programs.place_of(&report.step).is_some();
            if report.has_started && !is_program && (is_deleting || !has_held_up) {
                revisits.push(Revisit::new(member, report));
            }
        }
        let notes = Rc::<RefCell<Notes>>::default();
        let step = LastPass::new(run, finished, revisits, has_run_through, Rc::clone(&notes));
        let job = Job {
            name: NAME.to_owned(),
            policy: run.plan.policy,
            on_failure: OnFailure::Block,
            step: Runnable::new(step),
        };
        (self.walk.run_beside(job, self.events).await, notes.take())
    }

    /// Adds the things that no run deletes unasked, such as log groups and stacks.
    async fn name_what_stays(&self, last: &mut StepReport) {
        if self.walk.is_stopped() {
            return;
        }
        let pass = Pass::default();
        let ctx = PassContext::new(self.run, &pass);
        let policy = Policy { timeout: NAMING_WITHIN, ..self.run.plan.policy };
        let found = self.read(policy, named(&ctx)).await.unwrap_or_else(|fault| {
            ctx.unread.note("what else the cluster leaves", &fault);
            Findings::default()
        });
        let listed: BTreeSet<_> = last.left.iter().map(|item| item.subject.id.clone()).collect();
        last.left.extend(found.items().filter(|item| !listed.contains(&item.subject.id)).cloned());
        last.warnings.extend(ctx.unread.warnings());
        self.run.unread.update(&ctx.unread);
    }

    /// Brings the steps' reports up to date with the last look.
    fn record(&mut self, last: StepReport, notes: &Notes) {
        let StepReport { outcome, done, left, warnings, .. } = last;
        let (run, fallback) = (self.run, self.last_step());
        let mut reports = self.walk.reports();
        if notes.has_looked {
            let listed: BTreeSet<_> = left.iter().map(|item| item.subject.key()).collect();
            for report in reports.iter_mut().filter(|it| notes.revisited.contains(&it.step)) {
                let gone: Vec<_> = report
                    .left
                    .extract_if(.., |item| {
                        item.status != Status::Kept && !listed.contains(&item.subject.key())
                    })
                    .collect();
                // A cluster takes its custom resources along, and no operator finalizes them then.
                let unfinalized = gone
                    .iter()
                    .filter_map(|item| item.subject.handle::<Ref>())
                    .filter(|it| has_an_operator(it));
                run.outside
                    .borrow_mut()
                    .extend(unfinalized.filter(|_| run.target.is_deleting()).map(Ref::to_string));
                report.done.extend(gone.into_iter().filter(|it| {
                    it.subject.effect == Effect::Remove && it.subject.kind != LISTING
                }));
            }
        }
        let owner = |item: &Item| notes.owners.get(&item.subject.id).unwrap_or(&fallback).clone();
        place(&mut reports, &done, left, owner);

        for report in &mut reports {
            let is_whole = report.left.iter().all(|item| item.status == Status::Kept);
            let was_looked_at = notes.revisited.contains(&report.step)
                || (!report.has_started
                    && run.target.scope.is_gone()
                    && run.programs.place_of(&report.step).is_none());
            match (&report.outcome, &outcome) {
                (Outcome::Done, Outcome::Stopped) if !is_whole || report.step == fallback => {
                    report.outcome = Outcome::Stopped;
                }
                (Outcome::Done, Outcome::Failed { .. } | Outcome::Incomplete { .. })
                    if !is_whole =>
                {
                    report.outcome = outcome.clone();
                }
                (Outcome::Done, _) => {}
                _ => report.is_moot = notes.has_looked && was_looked_at && is_whole,
            }
            if report.step == fallback {
                let new: BTreeSet<_> =
                    warnings.iter().filter(|it| !report.warnings.contains(it)).cloned().collect();
                report.warnings.extend(new);
            }
        }
        if let Outcome::Failed { cause } | Outcome::Incomplete { cause } = &outcome {
            self.fail(cause);
        }
    }

    /// Fails the run, and keeps the programs that wait for `finish` from starting.
    fn fail(&mut self, cause: &str) {
        let (last, mut reports) = (self.last_step(), self.walk.reports());
        let failed = reports
            .iter()
            .find(|it| it.has_started && it.outcome != Outcome::Done && !it.is_moot)
            .map(|it| (it.step.clone(), it.outcome.clone()));
        if let Some(report) = reports.iter_mut().find(|it| it.step == last) {
            let is_told = |outcome: &Outcome| match outcome {
                Outcome::Failed { cause: said } | Outcome::Incomplete { cause: said } => {
                    said == cause
                }
                _ => false,
            };
            match &failed {
                None => {
                    (report.outcome, report.is_moot) =
                        (Outcome::Failed { cause: cause.to_owned() }, false);
                }
                Some((_, outcome)) if is_told(outcome) => {}
                Some(_) => report.warnings.push(format!("the last look has failed too: {cause}")),
            }
        }
        self.walk.block_the_rest(&failed.map_or(last, |(step, _)| step));
    }

    /// The step under which is reported what no other answers for: one that has failed, or else the last.
    fn last_step(&mut self) -> String {
        let (programs, reports) = (&self.run.programs, self.walk.reports());
        let started = reports.iter().filter(|it| it.has_started);
        started
            .max_by_key(|it| (programs.place_of(&it.step).is_none(), it.outcome != Outcome::Done))
            .map(|it| it.step.clone())
            .unwrap_or_default()
    }

    async fn read<T>(
        &self,
        policy: Policy,
        reads: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let reads = engine::within(NAME, policy, self.events, Box::pin(reads));
        self.interrupt
            .run_until_cancelled(reads)
            .await
            .unwrap_or_else(|| Err(Fault::permanent("it was interrupted")))
    }
}

/// Puts each item of the last look under its owner, in place of what the steps have said of it.
fn place(
    reports: &mut [&mut StepReport],
    done: &[Item],
    mut left: Vec<Item>,
    owner: impl Fn(&Item) -> String,
) {
    // A step that has kept a thing already may have known more of it than AWS shows.
    let is_kept = |item: &&Item| item.status == Status::Kept;
    let kept: BTreeSet<_> = reports
        .iter()
        .flat_map(|it| &it.left)
        .filter(is_kept)
        .map(|item| item.subject.key())
        .collect();
    left.retain(|item| !(is_kept(&item) && kept.contains(&item.subject.key())));
    let outdated: BTreeSet<_> = done.iter().chain(&left).map(|item| item.subject.key()).collect();
    for report in reports {
        report.done.retain(|item| !outdated.contains(&item.subject.key()));
        report.left.retain(|item| !outdated.contains(&item.subject.key()));
        let is_its = |item: &&Item| owner(item) == report.step;
        report.done.extend(done.iter().filter(is_its).cloned());
        report.left.extend(left.iter().filter(is_its).cloned());
    }
}
