//! Judges a series of runs: the last one, one after a clean one, and one that was cut off.

use std::collections::BTreeSet;
use std::time::Duration;

use lastout::{Fate, Item, Outcome, Report};

use super::record::{Promise, RunRecord};
use crate::command::Ended;
use crate::model::{CLUSTER, Process, Sort, Thing, World, seconds};

impl World {
    /// Checks that a run without faults has done everything that no true obstacle prevents.
    pub fn judge_last_run(&mut self, ended: &Ended) {
        let Some(report) = &ended.report else { return };
        self.judge.runs[ended.run].has_swept =
            report.steps.iter().any(|it| it.action == "sweep-leftovers" && it.started);
        if report.exit_code != 0 {
            for excuse in self.false_excuses(ended.run, report) {
                self.rule(
                    Promise::RunItAgain,
                    format!("the last run has failed for no true reason: {excuse}"),
                );
            }
        }
        let has_ended_early = report.error.is_some()
            || report.steps.iter().any(|it| {
                it.outcome == Outcome::Stopped
                    || it.cause.as_ref().is_some_and(|it| self.is_true_guard(ended.run, it))
            });
        let has_started =
            |action: &str| report.steps.iter().all(|it| it.action != action || it.started);
        let is_excused = |id: &String| {
            let is_held =
                |it: &Item| it.id == *id && it.is_left() && self.is_truly_held(ended.run, it);
            report.exit_code != 0
                && (self.judge.blockers.contains(id) || report.items().any(is_held))
        };
        let is_due = |it: &&Thing| {
            let by_the_drain = it.sort == Sort::Instance
                && it.host.is_none()
                && has_started("drain-nodes")
                && has_started("terminate-orphans")
                // What is launched during the run may come after the drain has ended.
                && (it.since <= self.judge.runs[ended.run].started || has_started("closing-check"))
                && !self.judge.undecided.contains(&it.id);
            let by_finish = !self.exists(CLUSTER)
                && has_started("sweep-leftovers")
                && it.sort.request().is_some()
                && self.is_swept_last(ended.run, it)
                && (self.judge.runs[ended.run].terms.has("delete-cluster")
                    || !self.judge.runs[ended.run].had_api);
            it.is_ours && (by_the_drain || by_finish) && !has_ended_early && !is_excused(&it.id)
        };
        let left: Vec<_> = self.alive().filter(is_due).map(|it| it.id.clone()).collect();
        if !left.is_empty() {
            self.rule(
                Promise::NoStall,
                format!("the last run has left {left:?}, which nothing held"),
            );
        }
    }

    /// What the report blames, and the model does not bear out. One true blocker excuses no other.
    fn false_excuses(&self, run: usize, report: &Report) -> Vec<String> {
        let words = |item: &Item| format!("{}: {}", item.id, item.reason);
        if let Some(error) = &report.error {
            let beyond_review = report.items().filter(|it| it.reason.contains("saved plan"));
            let mut excuses: Vec<_> =
                beyond_review.filter(|it| !self.is_truly_held(run, it)).map(words).collect();
            let is_true = self.is_true_guard(run, &error.message)
                || error.message.contains("more than was reviewed");
            excuses.extend((!is_true).then(|| error.message.clone()));
            return excuses;
        }
        let failed: Vec<_> =
            report.steps.iter().filter(|it| it.outcome == Outcome::Failed).collect();
        let mut excuses = Vec::from_iter(failed.is_empty().then(|| report.summary.clone()));
        for step in failed {
            let cause = step.cause.clone().unwrap_or_default();
            let that = |fate| step.items.iter().filter(move |it| it.status == fate);
            excuses
                .extend(that(Fate::Blocked).filter(|it| !self.is_truly_held(run, it)).map(words));
            let has_timed_out =
                cause.starts_with("timed out") && that(Fate::Blocked).next().is_none();
            if (has_timed_out
                && that(Fate::Remaining).next().is_some()
                && !that(Fate::Remaining).any(|it| self.is_truly_held(run, it)))
                || (!has_timed_out
                    && !cause.contains(" blocked")
                    && !cause.starts_with("timed out")
                    && !self.is_true_guard(run, &cause))
            {
                excuses.push(format!("step {}: {cause}", step.name));
            }
        }
        excuses
    }

    fn is_true_guard(&self, run: usize, words: &str) -> bool {
        let RunRecord { terms, started, .. } = &self.judge.runs[run];
        let was_alive = |it: &&Thing| self.judge.ended.get(&it.id).is_none_or(|at| at >= started);
        let instances =
            self.things.values().filter(|it| it.sort == Sort::Instance).filter(was_alive);
        let may_go = instances.filter(|it| {
            it.is_ours
                || self.judge.undecided.contains(&it.id)
                || self.judge.blockers.contains(&it.id)
        });
        if words.contains("`require_tags`") {
            self.judge.untagged_since.is_some() || !self.exists(CLUSTER)
        } else if words.contains("`max_instances`") {
            terms.max_instances().is_some_and(|most| may_go.count() as u64 > most)
        } else {
            self.names_a_blocker(words)
                || (words.contains("deployment/app/ack") && self.may_be_starting("ack"))
        }
    }

    /// Whether a program that has crashed has got a new pod, which nothing yet shows to be dead.
    fn may_be_starting(&self, name: &str) -> bool {
        let is_new = |it: &Process| !it.started.is_zero() && self.now < it.started + seconds(300);
        self.crashed.contains(name)
            && self.processes.values().any(|it| it.pod.label("app") == name && is_new(it))
    }

    fn names_a_blocker(&self, words: &str) -> bool {
        self.judge.blockers.iter().any(|it| words.contains(it))
    }

    fn is_truly_held(&self, run: usize, Item { id, reason, .. }: &Item) -> bool {
        // A stack that is deleted while something holds its VPC would fail halfway.
        let turns = ["`max_parallel`", "hosts a controller", "a failed step has held up"];
        let stacks_turns = ["after the other leftovers", "after stack/"];
        let waits_its_turn = turns.iter().chain(&stacks_turns).any(|it| reason.contains(it));
        let RunRecord { terms, had_api, .. } = &self.judge.runs[run];
        let is_to_be_skipped = !had_api && terms.has("delete-cluster");
        let gives_no_cluster = terms.leaves_kubernetes_out || !self.has_api();
        if reason.contains("saved plan") {
            let culprit =
                reason.split_once(" would go with it").map_or(id.as_str(), |(other, _)| other);
            return self.is_beyond_review(run, culprit);
        }
        self.names_a_blocker(&format!("{id}: {reason}"))
            || (waits_its_turn && self.judge.blockers.iter().any(|it| self.exists(it)))
            || (id.starts_with("run/") && reason.contains("fail speaks"))
            || (id.starts_with("run/") && gives_no_cluster && !is_to_be_skipped)
            || (reason.starts_with("it outlives the cluster") && self.has_no_step_for(run, id))
    }

    /// Whether the plan, as far as it has come, could not have removed this leftover.
    fn has_no_step_for(&self, run: usize, id: &str) -> bool {
        let RunRecord { terms, has_swept, .. } = &self.judge.runs[run];
        self.things.get(id).is_some_and(|it| match it.sort {
            Sort::ScalingGroup => !has_swept || !terms.has("delete-node-groups"),
            _ => !has_swept,
        })
    }

    /// Whether a reviewer has seen this item stay, or could not have seen it. Churn is no excuse.
    fn is_beyond_review(&self, run: usize, id: &str) -> bool {
        let Some(review) = &self.judge.runs[run].terms.review else { return false };
        let is_new = match self.things.get(id) {
            // A live plan selects by symptoms, which come with time.
            Some(thing) if thing.sort == Sort::Instance => self.settings.is_live,
            Some(thing) => thing.since >= review.at,
            None => {
                self.objects().any(|it| it.id() == id && self.judge.born[it.uid()] >= review.at)
            }
        };
        is_new || (review.listed.contains(id) && !review.removed.contains(id))
    }

    /// Checks that a run after a clean one writes only to what is too new for that one to have
    /// seen. The clean run's last read was a moment before `ended_at`.
    pub fn judge_run_after_a_clean_one(&mut self, again: &Ended, ended_at: Duration) {
        let is_news = |since: Duration| !self.should_know(again.run - 1, since, ended_at);
        let repeated = again.writes.iter().find(|it| !it.subject_since.is_some_and(is_news));
        if let Some(write) = repeated {
            self.rule(Promise::RunItAgain, format!("a run after a clean one sent {}", write.name));
        }
    }

    /// The ids of all that exists. Objects go with their cluster, and pods are left out, since they
    /// come and go by themselves.
    pub fn contents(&self) -> BTreeSet<String> {
        let objects =
            self.objects().filter(|it| self.has_api() && it.kind != "Pod").map(|it| it.id());
        self.alive().map(|it| it.id.clone()).chain(objects).collect()
    }

    fn has_forced_a_widget(&self) -> bool {
        let forcing = self.judge.runs.iter().filter(|it| it.terms.has("delete-resources"));
        forcing.flat_map(|it| &it.writes).any(|it| it.name.starts_with("PATCH widgets"))
    }

    /// Checks that this world, whose run was cut off and ran again as `last`, has ended up like its
    /// twin, whose run was unbroken.
    pub fn judge_same_world(
        &mut self,
        last: &Ended,
        (twin, whole): (&Self, &Ended),
        at_the_start: &BTreeSet<String>,
    ) {
        // A dead webhook that the plan keeps stops a run rightly. In the pause before a rerun,
        // Kubernetes may itself remove the pod records that it has guarded.
        let is_stopped_rightly = whole.culprits().contains("or set remove_dead_webhooks")
            && !twin.runs("policy")
            && !twin.judge.runs[whole.run].running.contains("policy");
        if is_stopped_rightly && last.code() == Some(0) {
            return;
        }
        let (here, there) = (&self.contents() & at_the_start, &twin.contents() & at_the_start);
        let (mut taken, mut left) = (&there - &here, &here - &there);
        // external-dns may use the pause to remove the record of a Service that is gone.
        let mut writes = self.judge.runs.iter().flat_map(|it| &it.writes);
        if !writes.any(|it| it.name.starts_with("route53:")) {
            taken.retain(|id| !id.starts_with("dns/"));
        }
        // `force_after` lets time decide whether an operator gets to delete its resource's claim.
        if self.has_forced_a_widget() != twin.has_forced_a_widget() {
            for ids in [&mut taken, &mut left] {
                ids.remove("persistentvolumeclaim/app/data");
            }
        }
        left.retain(|id| self.things.get(id).is_none_or(|it| !self.may_be_a_namesakes(it)));
        // A program that has failed is skipped once the cluster is going, and then fails nothing.
        let mut items = whole.report.iter().flat_map(Report::items);
        let has_a_failed_program = items.any(|it| it.id.starts_with("run/") && it.is_left());
        let codes = [last, whole].map(|it| it.code() == Some(0));
        // Nor can a rerun fail on what it must take for a namesake's.
        let mut blocked = whole
            .report
            .iter()
            .flat_map(Report::items)
            .filter(|it| it.status == Fate::Blocked)
            .peekable();
        let is_a_namesakes =
            |it: &Item| self.things.get(&it.id).is_some_and(|it| self.may_be_a_namesakes(it));
        let is_excused =
            has_a_failed_program || (blocked.peek().is_some() && blocked.all(is_a_namesakes));
        if !taken.is_empty() || !left.is_empty() || (codes[0] != codes[1] && !is_excused) {
            let (code, culprits, unbroken) = (last.code(), last.culprits(), whole.culprits());
            self.rule(Promise::RunItAgain, format!("unlike an unbroken run, it has lost {taken:?}, left {left:?}, and exits {code:?}: {culprits}; that one blames: {unbroken}"));
        }
    }
}
