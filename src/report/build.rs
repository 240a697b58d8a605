//! Fills a [`Report`] as a command goes on, so that whatever stops it, the report is whole.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::diagnosis::Diagnosis;
use super::document::{
    Cluster, Command, Fate, Holder, Item, Outcome, Outside, Plan, Problem, Reaped, Report, Scanned,
    Step, Target, Totals, VERSION, Vpc,
};
use crate::aws::{INSTANCE, Login};
use crate::cluster::Identity;
use crate::cost::{Cost, prices};
use crate::engine::{StepPreview, StepReport, Unread};
use crate::item::{Effect, Reason, Status, Veto};
use crate::labels::Labels;
use crate::leftovers::vpc::Holders;
use crate::leftovers::{RunningCluster, Survey};
use crate::plan::{Account, Region};
use crate::run::{Run, Unfinalized};
use crate::{cluster, engine, item};

impl Report {
    pub(crate) fn new(command: Command) -> Self {
        Self { version: VERSION, command, ..Self::default() }
    }

    pub(crate) fn of_plan(command: Command, plan: &crate::actions::Plan) -> Self {
        let mut report = Self::new(command);
        report.set_plan(plan);
        report
    }

    pub(crate) fn set_plan(&mut self, plan: &crate::actions::Plan) {
        self.plan = Some(Plan { name: plan.name.clone(), kind: plan.kind });
        let steps = plan.steps().map(|(step, after)| Step {
            name: step.name.clone(),
            action: step.action_name,
            after: after.into_iter().map(str::to_owned).collect(),
            added: step.added,
            command: step.action.program.as_ref().map(|it| it.command.clone()),
            check: step.action.program.as_ref().and_then(|it| it.check.clone()),
            ..Step::default()
        });
        self.steps = steps.collect();
    }

    pub(crate) fn set_target(&mut self, target: &cluster::Target) {
        let cluster::Target { identity, similar_names, .. } = target;
        self.target = Some(Target {
            cluster: identity.cluster.to_string(),
            region: identity.region.to_string(),
            account: identity.account.to_string(),
            state: target.cluster_access(),
            near_misses: similar_names.clone(),
        });
    }

    /// Notes that an account is searched in these regions.
    pub(crate) fn add_scanned(&mut self, account: &Account, regions: &[Region], live: bool) {
        let (account, none) = (account.to_string(), Vec::new);
        let first = Scanned { account: account.clone(), accounts: none(), regions: none(), live };
        let scanned = self.scanned.get_or_insert(first);
        scanned.accounts.push(account);
        scanned.regions.extend(regions.iter().map(Region::to_string));
        scanned.regions.sort();
        scanned.regions.dedup();
    }

    pub(crate) fn set_preview(&mut self, previews: Vec<StepPreview>) {
        for preview in previews {
            let Some(step) = self.step_named(&preview.step) else { continue };
            step.items = preview.items.into_iter().map(Item::from).collect();
            step.warnings = preview.warnings;
        }
    }

    pub(crate) fn set_results(&mut self, results: Vec<StepReport>) {
        // What a thing billed no longer shows while it is being deleted.
        let billed = self.items().filter(|it| !it.change && it.cost != Cost::FREE);
        let billed: BTreeMap<_, _> = billed.map(|it| (it.id.clone(), it.cost)).collect();
        for result in results {
            let Some(step) = self.step_named(&result.step) else { continue };
            step.is_moot = result.is_moot;
            let has_observed = result.outcome == engine::Outcome::Done
                || result.is_moot
                || !(result.done.is_empty() && result.left.is_empty());
            (step.outcome, step.cause) = match result.outcome {
                engine::Outcome::Done => (Outcome::Done, None),
                engine::Outcome::Failed { cause } | engine::Outcome::Incomplete { cause } => {
                    (Outcome::Failed, Some(cause))
                }
                engine::Outcome::Blocked { by } => (Outcome::Blocked, Some(by)),
                engine::Outcome::Stopped => (Outcome::Stopped, None),
                engine::Outcome::Waiting => (Outcome::Waiting, None),
            };
            step.seconds = Some((result.elapsed.as_secs_f64() * 1000.0).round() / 1000.0);
            step.started = result.has_started;
            step.warnings = result.warnings;
            if has_observed {
                let done = result.done.into_iter().map(|item| Item {
                    status: Fate::Done,
                    reason: String::new(),
                    cost: *billed.get(&item.subject.id).unwrap_or(&item.subject.cost),
                    ..item.into()
                });
                step.items = done.chain(result.left.into_iter().map(Item::from)).collect();
            } else {
                // The preview is all that is known of this step.
                for item in step.items.iter_mut().filter(|item| item.status == Fate::Remaining) {
                    "its step did not get to it".clone_into(&mut item.reason);
                }
            }
        }
        self.list_each_item_once();
    }

    fn step_named(&mut self, name: &str) -> Option<&mut Step> {
        self.steps.iter_mut().find(|step| step.name == name)
    }

    /// The places of all the steps that `step` runs after, directly or not. One backward sweep
    /// finds them, since each step is listed after those that it waits for.
    fn steps_before(&self, step: &Step) -> BTreeSet<usize> {
        let mut names: BTreeSet<_> = step.after.iter().collect();
        let mut places = BTreeSet::new();
        for (at, other) in self.steps.iter().enumerate().rev() {
            if names.contains(&other.name) {
                names.extend(&other.after);
                places.insert(at);
            }
        }
        places
    }

    /// Leaves each item only under the last step that had work with it. An item counts as kept only
    /// if no step had.
    fn list_each_item_once(&mut self) {
        let key = |item: &Item| (item.change, item.id.clone());
        let mut last_step = BTreeMap::new();
        for (at, step) in self.steps.iter().enumerate() {
            let earlier = self.steps_before(step);
            for item in &step.items {
                // What one step has deleted and an operator has put back is not done. A step that
                // ran beside it may have read first, and an instance never comes back.
                let is_back = step.outcome == Outcome::Done
                    && item.kind != INSTANCE
                    && matches!(last_step.get(&key(item)), Some((by, Fate::Done)) if earlier.contains(by));
                if item.status != Fate::Kept || is_back {
                    last_step.insert(key(item), (at, item.status));
                }
            }
        }
        let mut listed = BTreeSet::new();
        for (at, step) in self.steps.iter_mut().enumerate() {
            step.items.retain(|item| {
                last_step.get(&key(item)).is_none_or(|last| *last == (at, item.status))
                    && listed.insert(key(item))
            });
        }
    }

    pub(crate) fn add_survey(&mut self, survey: Survey, account: &Account, login: &Login) {
        let commands = (survey.command(account, login), survey.command_with_also(account, login));
        let Survey { scope, items, .. } = survey;
        let (cluster, region) = (scope.cluster.name, scope.cluster.region);
        let identity = Identity { cluster, region, account: account.clone() };
        let mut cluster = Cluster::new(&identity, items, login);
        (cluster.command, cluster.command_with_also) = commands;
        self.clusters.push(cluster);
    }

    pub(crate) fn add_running(
        &mut self,
        running: RunningCluster,
        account: &Account,
        login: &Login,
    ) {
        let RunningCluster { cluster, region, billed } = running;
        let identity = Identity { cluster: cluster.name, region, account: account.clone() };
        let kept = |subject| item::Item { subject, status: Status::Kept, reason: Reason::from("") };
        self.clusters.push(Cluster {
            live: true,
            created: Some(cluster.created),
            tags: cluster.tags,
            ..Cluster::new(&identity, billed.into_iter().map(kept).collect(), login)
        });
    }

    /// Puts the dearest clusters first, and the dearest items of each.
    pub(crate) fn sort_by_cost(&mut self) {
        self.clusters.sort_by_key(|it| (it.live, Reverse(it.cost)));
        for cluster in &mut self.clusters {
            cluster.items.sort_by_key(|it| Reverse(it.cost));
        }
    }

    /// Adds the informational reads that have failed outside any step.
    pub(crate) fn add_unread(&mut self, unread: &Unread) {
        self.warnings.extend(unread.warnings());
        self.unread.extend(unread.subjects());
    }

    /// The machines and namespaces that have been diagnosed.
    pub(super) fn diagnoses(&self) -> impl Iterator<Item = &Diagnosis> {
        self.machines.iter().chain(&self.namespaces)
    }

    /// Takes over what a run has learnt beside its steps' items.
    pub(crate) fn set_remarks(&mut self, run: &Run) {
        self.unread.extend(run.unread.subjects());
        // A run that has failed before it removed anything has taken no operator away.
        let has_removed = self.items().any(|it| it.status == Fate::Done && !it.change);
        let has_failed = self.steps.iter().any(Step::fails_the_run);
        let names_all = has_removed || !has_failed || run.target.is_deleting();
        self.add_outside(if names_all { run.outside.list() } else { run.outside.abandoned() });
    }

    pub(crate) fn add_outside(&mut self, resources: Vec<Unfinalized>) {
        self.outside
            .extend(resources.into_iter().map(|Unfinalized { id, name }| Outside { id, name }));
        self.outside.sort_unstable();
        self.outside.dedup();
    }

    /// Sets the namespaces that are stuck now. Those that were stuck before stay listed, as freed.
    pub(crate) fn set_stuck_namespaces(&mut self, stuck: Vec<Diagnosis>) {
        self.namespaces.retain(|before| stuck.iter().all(|it| it.id != before.id));
        self.namespaces.iter_mut().for_each(Diagnosis::note_freed);
        self.namespaces.extend(stuck);
    }

    pub(crate) fn set_holders(&mut self, Holders { vpc, by_maker }: Holders) {
        let item =
            |subject| item::Item { subject, status: Status::Kept, reason: Reason::from("") }.into();
        let holder = |(maker, subjects): (_, Vec<_>)| Holder {
            maker,
            items: subjects.into_iter().map(item).collect(),
        };
        self.vpc = Some(Vpc { id: vpc, holders: by_maker.into_iter().map(holder).collect() });
    }

    /// Drops the kept items, which would drown the rest in a report that comes again and again.
    pub(crate) fn leave_out_kept(&mut self) {
        for step in &mut self.steps {
            step.items.retain(|item| item.status != Fate::Kept);
        }
    }

    /// Draws the conclusions. `failure` is what ended the command early, with its exit code.
    pub(crate) fn conclude(&mut self, failure: Option<(Problem, u8)>) {
        // Any item that carries the cluster's name shows that the name was not mistyped.
        if self.items().next().is_some()
            && let Some(target) = &mut self.target
        {
            target.near_misses.clear();
        }
        let count = |test: fn(&Item) -> bool| self.items().filter(|item| test(item)).count();
        let (removed, left) = self.costs();
        self.totals = Totals {
            usd_per_month_removed: removed,
            usd_per_month_left: left,
            unpriced: (removed + left).unpriced(),
            prices: prices::LABEL,
            terminated: count(|item| item.status == Fate::Done && item.kind == INSTANCE),
            done: count(|item| item.status == Fate::Done),
            remaining: count(Item::is_left),
            blocked: count(|item| item.status == Fate::Blocked),
            kept: count(|item| item.status == Fate::Kept),
        };
        let is_unreaped =
            |it: &Reaped| it.skipped.is_none() && !it.report.as_ref().is_some_and(|run| run.clean);
        let has_failed = self.steps.iter().any(Step::fails_the_run)
            || self.has_skipped_work
            || self.reaped.iter().any(is_unreaped);
        self.clean = failure.is_none()
            && !has_failed
            && self.totals.remaining == 0
            && (self.command != Command::Explain
                || self.diagnoses().all(|it| it.obstacles.is_empty()));
        let is_preview = matches!(self.command, Command::Plan | Command::Explain)
            || (self.command == Command::Destroy && !self.has_run())
            || (self.command == Command::Reap && !self.has_run() && !self.has_skipped_work);
        self.exit_code =
            failure.as_ref().map_or(u8::from(!self.clean && !is_preview), |(_, code)| *code);
        self.error = failure.map(|(problem, _)| problem);
        self.summary = self.summarise();
    }
}

impl Cluster {
    fn new(identity: &Identity, items: Vec<item::Item>, login: &Login) -> Self {
        Self {
            name: identity.cluster.to_string(),
            region: identity.region.to_string(),
            account: identity.account.to_string(),
            live: false,
            created: None,
            tags: Labels::default(),
            cost: items.iter().map(|it| it.subject.cost).sum(),
            items: items.into_iter().map(Item::from).collect(),
            command: None,
            command_with_also: None,
            verify: identity.command("verify", None, login),
        }
    }
}

impl From<item::Item> for Item {
    fn from(item::Item { subject, status, reason }: item::Item) -> Self {
        let namespace = subject.object().and_then(|it| it.namespace.as_ref());
        let veto = reason.veto();
        let is_the_clusters = match veto {
            // Data that may be a namesake's may just as well be this cluster's, so "Clean" is unproved.
            None | Some(Veto::Namesake(_)) => subject.holds_data,
            Some(it) => it.has_advice() || matches!(it, Veto::Data | Veto::InUse(_)),
        };
        Self {
            is_left_on_purpose: status == Status::Kept
                && (is_the_clusters
                    || matches!(reason, Reason::NoStep(_) | Reason::Irreversible(_))),
            group: namespace.map(|it| format!("namespace {it}")).or(subject.pool),
            data: subject.holds_data,
            cost: subject.cost,
            tags: subject.tags,
            last_chance: match veto {
                Some(Veto::LastChance { set, .. }) => Some(set.to_string()),
                _ => None,
            },
            brief: veto.and_then(Veto::in_brief),
            id: subject.id,
            kind: subject.kind.into_owned(),
            about: subject.about,
            created: subject.created,
            change: subject.effect == Effect::Change,
            status: match status {
                Status::Blocked | Status::Unread => Fate::Blocked,
                Status::Kept => Fate::Kept,
                Status::Ready | Status::Waiting | Status::Queued | Status::Overdue => {
                    Fate::Remaining
                }
            },
            reason: reason.to_string(),
            is_in_other_vpc: matches!(veto, Some(Veto::OtherVpc { .. })),
        }
    }
}
