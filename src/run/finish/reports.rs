//! Brings the steps' reports up to date with what `finish` has found.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::{Outcome, StepReport};
use crate::item::{Effect, Item, LISTING, Status};
use crate::run::state::Run;

/// The result of the last pass.
pub(super) struct Closing {
    pub report: StepReport,
    /// Whether a pass has made all its reads, so that what `report` does not list is gone.
    pub has_seen_everything: bool,
    /// The steps that have observed again.
    pub revisited: BTreeSet<String>,
    /// The step that answers for each item, by the item's id.
    pub owners: BTreeMap<String, String>,
}

impl Closing {
    /// Puts these findings in place of what the steps have said.
    pub fn update(&self, run: &Run, reports: &mut [&mut StepReport]) {
        let fallback = last_step(run, reports);
        for report in reports.iter_mut() {
            if self.has_seen_everything && self.revisited.contains(&report.step) {
                self.close_what_has_gone(report);
            }
        }
        self.place_items(reports, &fallback);
        for report in reports {
            let is_fallback = report.step == fallback;
            self.settle_outcome(run, report, is_fallback);
            if is_fallback {
                let warnings = self.report.warnings.iter();
                let new: BTreeSet<_> =
                    warnings.filter(|text| !report.warnings.contains(text)).cloned().collect();
                report.warnings.extend(new);
            }
        }
    }

    /// Counts as done each item that a step has left, and that the last pass no longer lists.
    fn close_what_has_gone(&self, report: &mut StepReport) {
        let listed: BTreeSet<_> = self.report.left.iter().map(|item| item.subject.key()).collect();
        let is_gone =
            |item: &mut Item| item.status != Status::Kept && !listed.contains(&item.subject.key());
        for item in report.left.extract_if(.., is_gone) {
            if item.subject.effect == Effect::Remove && item.subject.kind != LISTING {
                report.done.push(item);
            }
        }
    }

    /// Puts each item under the step that answers for it, or else under `fallback`.
    fn place_items(&self, reports: &mut [&mut StepReport], fallback: &String) {
        // A step that has kept a thing already may have known more of it than AWS shows.
        let is_kept = |item: &&Item| item.status == Status::Kept;
        let kept = reports.iter().flat_map(|report| &report.left).filter(is_kept);
        let kept: BTreeSet<_> = kept.map(|item| item.subject.key()).collect();
        let is_news = |item: &&Item| !(is_kept(item) && kept.contains(&item.subject.key()));
        let done = self.report.done.iter();
        let left = self.report.left.iter().filter(is_news);

        let outdated: BTreeSet<_> =
            done.clone().chain(left.clone()).map(|item| item.subject.key()).collect();
        for report in reports {
            report.done.retain(|item| !outdated.contains(&item.subject.key()));
            report.left.retain(|item| !outdated.contains(&item.subject.key()));
            let is_its = |item: &&Item| {
                *self.owners.get(&item.subject.id).unwrap_or(fallback) == report.step
            };
            report.done.extend(done.clone().filter(is_its).cloned());
            report.left.extend(left.clone().filter(is_its).cloned());
        }
    }

    /// Corrects a step's outcome by what is left of its work. A step that ended well now fails if
    /// something is, and a failed step is moot if nothing is.
    fn settle_outcome(&self, run: &Run, report: &mut StepReport, is_fallback: bool) {
        let is_whole = report.left.iter().all(|item| item.status == Status::Kept);
        if report.outcome != Outcome::Done {
            let is_program = run.programs.place_of(&report.step).is_some();
            // Instances do not go with the cluster, and any step that never started may be theirs.
            let has_instances = self
                .report
                .left
                .iter()
                .any(|it| it.status != Status::Kept && it.subject.instance_id().is_some());
            let went_with_the_cluster =
                !report.has_started && !is_program && run.target.scope.is_gone() && !has_instances;
            let was_observed = self.revisited.contains(&report.step) || went_with_the_cluster;
            report.is_moot = self.has_seen_everything && was_observed && is_whole;
            return;
        }
        match &self.report.outcome {
            Outcome::Stopped if !is_whole || is_fallback => report.outcome = Outcome::Stopped,
            failure @ (Outcome::Failed { .. } | Outcome::Incomplete { .. }) if !is_whole => {
                report.outcome = failure.clone();
            }
            _ => {}
        }
    }
}

/// Reports that `finish` has failed, and returns the step that takes the blame for the run.
pub(super) fn fail(run: &Run, reports: &mut [&mut StepReport], cause: &str) -> String {
    let last = last_step(run, reports);
    let failed = reports
        .iter()
        .find(|it| it.has_started && it.outcome != Outcome::Done && !it.is_moot)
        .map(|it| (it.step.clone(), it.outcome.clone()));
    if let Some(report) = reports.iter_mut().find(|report| report.step == last) {
        match &failed {
            None => {
                report.outcome = Outcome::Failed { cause: cause.to_owned() };
                report.is_moot = false;
            }
            Some((_, Outcome::Failed { cause: said } | Outcome::Incomplete { cause: said }))
                if said == cause => {}
            Some(_) => report.warnings.push(format!("the last look has failed too: {cause}")),
        }
    }
    failed.map_or(last, |(step, _)| step)
}

/// The step that reports what no other answers for: the last that has failed, or else the last that
/// has started. A `run` step is chosen only if no other has started.
fn last_step(run: &Run, reports: &[&mut StepReport]) -> String {
    let started = reports.iter().filter(|report| report.has_started);
    let last = started.max_by_key(|report| {
        (run.programs.place_of(&report.step).is_none(), report.outcome != Outcome::Done)
    });
    last.map(|report| report.step.clone()).unwrap_or_default()
}
