//! The step that `finish` runs: every step observes again, and then comes the read that `verify` makes.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use super::verdict;
use crate::cause::Cause;
use crate::engine::{Findings, Outcome, RetryLimit, StepReport};
use crate::item::{Item, Reason, Status};
use crate::plan::PlanKind;
use crate::run::check::rerun_tags;
use crate::run::read::context::PassContext;
use crate::run::state::Run;
use crate::run::step::{Observed, SharedStep, Step};
use crate::run::step_loop::{StepLoop, unread};
use crate::run::write::{Receipt, Write};

/// A step of the plan that has ended, and is to observe again.
pub(super) struct Revisit {
    pub name: String,
    step: SharedStep,
    has_failed: bool,
    /// The items that the step has left undone.
    left: Vec<Item>,
}

/// The last step of a run, which speaks for all the others.
#[derive(Default)]
pub(super) struct LastPass {
    pub revisits: Vec<Revisit>,
    /// Whether every step has had its turn, with no failure in its way.
    pub has_run_through: bool,
    /// The step that answers for each item, by the item's id.
    pub owners: BTreeMap<String, String>,
}

impl Revisit {
    pub fn new(step: SharedStep, report: &StepReport) -> Self {
        let left = report.left.iter().filter(|item| item.status != Status::Kept).cloned().collect();
        Self { name: report.step.clone(), step, has_failed: report.outcome != Outcome::Done, left }
    }

    async fn observe(&self, ctx: &PassContext<'_>) -> Observed {
        let mut findings = match self.step.lock().await.observe_again(ctx).await {
            Err(fault) if fault.cause == Cause::Denied => unread(&self.name, &fault),
            observed => observed?,
        };
        // What has used up the step's time or its tries is not waited for a second time.
        let is_spent = |item: &&Item| {
            matches!(item.status, Status::Ready | Status::Waiting)
                || matches!(item.reason, Reason::Setback(_))
        };
        let spent: BTreeMap<_, _> =
            self.left.iter().filter(is_spent).map(|item| (&item.subject.id, item)).collect();
        let as_it_was = |id: &String| {
            let Item { status, reason, .. } = spent.get(id)?;
            Some((if status.is_planned() { Status::Overdue } else { *status }, reason.clone()))
        };
        findings.overrule(|subject, _| as_it_was(&subject.id));
        findings
            .amend(|item| as_it_was(&item.subject.id).filter(|_| item.status == Status::Waiting));
        Ok(findings)
    }
}

impl LastPass {
    /// Prepares the loop of `finish` to go on where the steps have left off.
    pub fn resume_in(&mut self, step: &mut StepLoop) {
        for Revisit { name, left, .. } in &self.revisits {
            for item in left {
                step.checks.followed.resume(item);
                self.owners.insert(item.subject.id.clone(), name.clone());
            }
        }
        // An outage that has failed a step is not waited out a second time.
        if !self.has_run_through || self.revisits.iter().any(|revisit| revisit.has_failed) {
            step.retry_limit = RetryLimit::Bounded;
        }
    }
}

#[async_trait(?Send)]
impl Step for LastPass {
    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let is_deleting = ctx.target.api_has_gone().await?;
        let mut findings = Findings::default();
        for revisit in &self.revisits {
            let found = revisit.observe(ctx).await?;
            note_owner(&mut self.owners, &revisit.name, &findings, &found);
            findings.merge(found);
        }
        if ctx.run.kind == PlanKind::Teardown {
            findings.merge(rerun_tags::unwritten(ctx).await?);
        }
        if is_deleting || (self.has_run_through && ctx.run.kind == PlanKind::Teardown) {
            findings.merge(verdict::unanswered(ctx, &findings, self.has_run_through).await?);
        } else if self.has_run_through && ctx.run.kind == PlanKind::Sleep {
            findings.merge(verdict::still_awake(ctx, &findings).await?);
        }
        ctx.run.programs.withhold_data(&ctx.target.scope, false, &mut findings);
        Ok(findings)
    }

    async fn note_sent(&mut self, run: &Run, receipt: &Receipt) {
        let owners: BTreeSet<_> = receipt.ids.iter().filter_map(|id| self.owners.get(id)).collect();
        for revisit in self.revisits.iter().filter(|revisit| owners.contains(&revisit.name)) {
            revisit.step.lock().await.note_sent(run, receipt).await;
        }
    }

    fn is_closing(&self) -> bool {
        true
    }
}

/// An item belongs to the first step that has work with it, and else to the first that keeps it.
fn note_owner(
    owners: &mut BTreeMap<String, String>,
    step: &str,
    earlier: &Findings<Write>,
    found: &Findings<Write>,
) {
    let taken: BTreeSet<_> =
        earlier.items().filter(|it| it.status != Status::Kept).map(|it| &it.subject.id).collect();
    for Item { subject, status, .. } in found.items().filter(|it| !taken.contains(&it.subject.id)) {
        if *status != Status::Kept || !owners.contains_key(&subject.id) {
            owners.insert(subject.id.clone(), step.to_owned());
        }
    }
}
