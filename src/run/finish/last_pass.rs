//! The passes of `finish`: every step looks again, and then comes the read that `verify` makes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::verdict;
use crate::cause::Cause;
use crate::engine::{
    Failures, Findings, Item, Outcome, Pass, Reason, RetryLimit, Setback, Status, Step, StepReport,
    Task,
};
use crate::plan::PlanKind;
use crate::run::check::dead_webhooks::DeadWebhooks;
use crate::run::check::{Checks, rerun_tags};
use crate::run::finished_steps::{FinishedSteps, Member};
use crate::run::read::context::PassContext;
use crate::run::state::Run;
use crate::run::step::Observed;
use crate::run::write::Write;

/// A step that looks again.
pub(super) struct Revisit {
    member: Member,
    has_failed: bool,
    /// What it has left undone.
    left: Vec<Item>,
}

/// What `finish` needs to know of the passes, beyond their report.
#[derive(Default)]
pub(super) struct Notes {
    /// At least one pass has seen everything, so what the report does not list is gone.
    pub has_looked: bool,
    /// The steps that have looked again.
    pub revisited: BTreeSet<String>,
    /// By an item's id, the step that has listed it.
    pub owners: BTreeMap<String, String>,
}

pub(super) struct LastPass {
    run: Rc<Run>,
    finished: Rc<FinishedSteps>,
    revisits: Vec<Revisit>,
    /// No failure has kept a step from starting.
    has_run_through: bool,
    checks: Checks,
    notes: Rc<RefCell<Notes>>,
}

impl Revisit {
    pub fn new(member: Member, report: &StepReport) -> Self {
        let left = report.left.iter().filter(|item| item.status != Status::Kept).cloned().collect();
        Self { member, has_failed: report.outcome != Outcome::Done, left }
    }

    async fn observe(&self, ctx: &PassContext<'_>) -> Observed {
        let mut findings = match self.member.observer.lock().await.observe_again(ctx).await {
            Err(fault) if fault.cause == Cause::Denied => {
                let mut findings = Findings::default();
                findings.unlisted(format!("what step {} removes", self.member.role.step), &fault);
                findings
            }
            observed => observed?,
        };
        // What has used up the step's time or its tries is not waited for a second time.
        let is_spent = |item: &&Item| {
            matches!(item.status, Status::Ready | Status::Waiting)
                || item.reason.get::<Setback>().is_some()
        };
        let spent: BTreeMap<_, _> =
            self.left.iter().filter(is_spent).map(|item| (&item.subject.id, item)).collect();
        let as_it_was = |id: &String| {
            let Item { status, reason, .. } = spent.get(id)?;
            Some((
                if status.is_planned() { Status::Overdue } else { *status },
                Reason::clone(reason),
            ))
        };
        findings.overrule(|subject, _| as_it_was(&subject.id));
        findings
            .amend(|item| as_it_was(&item.subject.id).filter(|_| item.status == Status::Waiting));
        Ok(findings)
    }
}

impl LastPass {
    pub fn new(
        run: &Rc<Run>,
        finished: &Rc<FinishedSteps>,
        revisits: Vec<Revisit>,
        has_run_through: bool,
        notes: Rc<RefCell<Notes>>,
    ) -> Self {
        let dead_webhooks =
            revisits.last().map_or(DeadWebhooks::Report, |it| it.member.role.dead_webhooks.clone());
        let mut checks = Checks::new(dead_webhooks);
        for Revisit { member, left, .. } in &revisits {
            let notes = &mut *notes.borrow_mut();
            notes.revisited.insert(member.role.step.clone());
            for item in left {
                checks.followed.resume(item);
                notes.owners.insert(item.subject.id.clone(), member.role.step.clone());
            }
        }
        Self {
            run: Rc::clone(run),
            finished: Rc::clone(finished),
            revisits,
            has_run_through,
            checks,
            notes,
        }
    }
}

impl Step for LastPass {
    type Work = Write;

    fn pace(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn observe(&mut self, pass: &Pass) -> Observed {
        let Self { run, finished, revisits, has_run_through, checks, notes } = self;
        let observe = async |checks: &mut Checks, ctx: &PassContext<'_>| {
            let is_deleting = ctx.target.api_has_gone().await?;
            let mut findings = Findings::default();
            for revisit in &*revisits {
                let found = revisit.observe(ctx).await?;
                notes.borrow_mut().note_owner(&revisit.member.role.step, &findings, &found);
                findings.merge(found);
            }
            if run.kind == PlanKind::Teardown {
                findings.merge(rerun_tags::unwritten(ctx).await?);
            }
            if is_deleting || *has_run_through {
                findings.merge(verdict::unanswered(ctx, &findings).await?);
            }
            run.programs.withhold_data(&run.target.scope, false, &mut findings);
            checks.check(ctx, &mut findings).await?;
            run.await_recreation(ctx.began, &mut findings);
            notes.borrow_mut().has_looked = true;
            Ok(findings)
        };
        // An outage that has failed a step is not waited out a second time.
        let has_failed = !*has_run_through || revisits.iter().any(|it| it.has_failed);
        let retry_limit = if has_failed { RetryLimit::Bounded } else { RetryLimit::Full };
        let mut findings = retry_limit.over(checks.pass(run, pass, observe)).await?;
        finished.drop_old_warnings(&mut findings);
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Write>>) -> Failures {
        let owners: BTreeSet<_> = tasks
            .iter()
            .filter_map(|task| self.notes.borrow().owners.get(&task.id).cloned())
            .collect();
        let members =
            self.revisits.iter().map(|it| &it.member).filter(|it| owners.contains(&it.role.step));
        let observers: Vec<_> = members.map(|it| Rc::clone(&it.observer)).collect();
        self.checks.send(&self.run, tasks, &observers).await
    }
}

impl Notes {
    /// An item belongs to the first step that has work with it, and else to the first that keeps it.
    fn note_owner(&mut self, step: &str, earlier: &Findings<Write>, found: &Findings<Write>) {
        let taken: BTreeSet<_> = earlier
            .items()
            .filter(|it| it.status != Status::Kept)
            .map(|it| &it.subject.id)
            .collect();
        for Item { subject, status, .. } in
            found.items().filter(|it| !taken.contains(&it.subject.id))
        {
            if *status != Status::Kept || !self.owners.contains_key(&subject.id) {
                self.owners.insert(subject.id.clone(), step.to_owned());
            }
        }
    }
}
