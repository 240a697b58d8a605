//! Which machines a step takes, and why it leaves the others. Pure.

use std::time::Duration;

use jiff::Timestamp;

use super::backoff::Backoff;
use super::machine::Machine;
use super::max_unhealthy::Outages;
use super::memory::StepMemory;
use super::select::{Select, Selection};
use super::snapshot::{Rules, Snapshot};
use super::symptoms::{JOINING_TAKES, symptoms};
use crate::clock::has_lasted;
use crate::cluster::ClusterAccess;
use crate::k8s::Maker;
use crate::plan::PlanKind;
use crate::words::span;

/// Claims made before the freeze still launch, so a few rounds of new machines are normal.
const MOST_LATE_ROUNDS: usize = 5;

pub enum Choice {
    /// For this symptom.
    Take(Option<String>),
    Keep(String),
    /// Kept for now, which is worth saying.
    Spare(String),
    /// Another step's business.
    Pass,
    Refuse(String),
    Unmark,
}

/// One choice for each machine.
pub fn choose(
    machines: &[Machine],
    snapshot: &Snapshot<'_>,
    rules: &Rules,
    memory: &mut StepMemory,
) -> Vec<Choice> {
    let StepMemory { backoff, last_taken, nodeless, pass, .. } = memory;
    let now = snapshot.parts.taken_at.kubernetes;
    let health = rules.select().filter(|select| select.is_about_health());
    let outages = health
        .map(|it| Outages::find(machines, &snapshot.parts.records.nodes, it, now))
        .unwrap_or_default();
    backoff.review(machines, now);
    // No record says when a Node went. A single run can only go by its claim's age.
    let since = |it: &Machine| {
        if rules.is_watching {
            Some(*nodeless.get(&it.id).unwrap_or(&now))
        } else {
            it.started_at()
        }
    };
    *nodeless = machines
        .iter()
        .filter(|it| it.has_lost_its_node())
        .filter_map(|it| Some((it.id.clone(), since(it)?)))
        .collect();
    let is_looping = pass.arrivals.split_first().is_some_and(|(first, late)| {
        !rules.is_watching && late.len() > MOST_LATE_ROUNDS && late.iter().sum::<usize>() > *first
    });

    let (mut new, taken_before) = (0, std::mem::take(last_taken));
    let choose = |machine: &Machine| {
        let is_taken = machine.identities().any(|it| pass.taken.contains(it));
        let case = Case {
            machine,
            snapshot,
            rules,
            is_taken,
            was_taken: is_taken || taken_before.contains(&machine.id),
            is_late: !pass.arrivals.is_empty() && !is_taken,
            nodeless_since: nodeless.get(&machine.id).copied(),
        };
        let choice = match (&rules.selection, rules.maker()) {
            (Selection::Selected(select), Some(maker)) => {
                case.by_select(maker, select, &outages, backoff)
            }
            (Selection::Orphans { min_age }, _) => case.as_orphan(*min_age),
            (Selection::Latecomers, _) => Choice::Take(None),
            // It stays taken when its records go.
            (Selection::Recorded, _) if is_taken || machine.has_records() => Choice::Take(None),
            (Selection::Recorded | Selection::Selected(_), _) => Choice::Pass,
        };
        if matches!(choice, Choice::Take(_)) {
            if !is_taken && is_looping {
                return Choice::Refuse(LOOPING.to_owned());
            }
            new += usize::from(!is_taken);
            pass.taken.extend(machine.identities().cloned());
            last_taken.insert(machine.id.clone());
        }
        choice
    };
    let choices = machines.iter().map(choose).collect();
    if new > 0 || pass.arrivals.is_empty() {
        pass.arrivals.push(new);
    }
    choices
}

const LOOPING: &str = "something launches a new machine for each that goes; find what undoes the freeze, and run again";

/// One machine, as it comes before a step.
struct Case<'a> {
    machine: &'a Machine,
    snapshot: &'a Snapshot<'a>,
    rules: &'a Rules,
    is_taken: bool,
    /// By this pass of `watch`, or at the end of the one before.
    was_taken: bool,
    nodeless_since: Option<Timestamp>,
    /// The first look did not take it. Taking it now could mean chasing replacements.
    is_late: bool,
}

impl Case<'_> {
    fn is_named_by(&self, select: &Select) -> bool {
        // The Node's labels, or until there is a Node, the claim's.
        let labels = self.machine.records().next().map(|record| &record.labels);
        select.covers_pool(self.machine.pool())
            && select
                .labels
                .as_ref()
                .is_none_or(|selector| labels.is_some_and(|it| selector.matches(|key| it.get(key))))
    }

    /// The step of this plan whose selection has marked it.
    fn marked_by(&self) -> Option<&str> {
        let mark = self.machine.node.as_ref()?.written_mark()?;
        let has_made_it = |(maker, select): &&(Maker, Select)| match &mark.selection {
            Some(selection) => *selection == maker.selection,
            // An older mark names only a step, and other plans may have a step of that name.
            None => mark.by.as_ref() == Some(&maker.step) && self.is_named_by(select),
        };
        self.rules.selects.iter().find(has_made_it).map(|(maker, _)| maker.step.as_str())
    }

    fn by_select(
        &self,
        maker: &Maker,
        select: &Select,
        outages: &Outages,
        backoff: &Backoff,
    ) -> Choice {
        let (machine, now) = (self.machine, self.snapshot.parts.taken_at);
        let mark = machine.node.as_ref().and_then(|node| node.written_mark());
        let is_mine = self.marked_by() == Some(&maker.step)
            || mark.as_ref().is_some_and(|it| it.selection.as_ref() == Some(&maker.selection));
        if let Some(other) = self.marked_by().filter(|_| !is_mine && select.is_by_symptom()) {
            return Choice::Keep(format!("step {other} is retiring it"));
        }
        let has_lost_records =
            machine.node.is_none() && (machine.had_node || !machine.has_records());
        let is_past_return = !machine.is_alive()
            || has_lost_records
            || machine.has_lost_pods
            || mark.as_ref().is_some_and(|mark| mark.has_lost_pods);
        let symptom = symptoms(machine, select, self.snapshot, self.nodeless_since).filter(|_| {
            self.is_named_by(select) && (machine.has_records() || select.is_by_symptom())
        });
        let take = |symptom: String| Choice::Take(select.is_by_symptom().then_some(symptom));

        match (symptom, outages.halt(machine)) {
            (symptom, _) if (is_mine || self.was_taken) && is_past_return => {
                take(symptom.unwrap_or_else(|| "its retirement has begun".to_owned()))
            }
            // A machine cannot recover from having been named.
            _ if self.is_taken && !select.is_by_symptom() => Choice::Take(None),
            (None, _) if is_mine => Choice::Unmark,
            (None, _) => self.unselected(),
            (Some(_), Some(halt)) => Choice::Refuse(halt.clone()),
            // A deleted pool launches nothing, so there is nothing to chase.
            (Some(_), None) if self.is_late && !select.pool_deleted => {
                Choice::Keep("it was not in the preview".to_owned())
            }
            (Some(symptom), None) => {
                let reprieve = select
                    .uninitialized_for
                    .and_then(|wait| backoff.reprieve(machine, wait, now.kubernetes));
                reprieve.filter(|_| !is_mine).map_or_else(|| take(symptom), Choice::Spare)
            }
        }
    }

    fn unselected(&self) -> Choice {
        let Self { machine, rules, .. } = *self;
        // In a teardown, the full drain marks without a selection, and takes every machine.
        let may_be_adopted = rules.kind == PlanKind::Teardown
            || self.marked_by().is_some()
            || rules
                .selects
                .iter()
                .any(|(_, select)| !select.is_by_symptom() && self.is_named_by(select));
        match (machine.node.as_ref().filter(|node| node.has_trace_of_mark()), machine.unreadable())
        {
            (_, Some(problem)) => Choice::Refuse(problem),
            (Some(node), _) if !may_be_adopted => {
                let by = node.written_mark().and_then(|mark| mark.by);
                let by =
                    by.map_or("an earlier run".to_owned(), |step| format!("a step called {step}"));
                Choice::Spare(format!(
                    "node {} was cordoned by {by}, and no selection of this plan claims that mark; \
                     run that plan again, or `lastout thaw`",
                    node.meta.name
                ))
            }
            _ if machine.has_records() => Choice::Keep("not selected".to_owned()),
            _ => Choice::Pass,
        }
    }

    fn as_orphan(&self, min_age: Option<Duration>) -> Choice {
        let (kind, now) = (self.rules.kind, self.snapshot.parts.taken_at.aws);
        let may_be_joining = kind == PlanKind::Live
            && !matches!(
                self.snapshot.cluster_access,
                ClusterAccess::Gone | ClusterAccess::Deleting
            );
        let min_age =
            min_age.unwrap_or(if may_be_joining { JOINING_TAKES } else { Duration::ZERO });
        let launched = self.machine.instance.seen().and_then(|instance| instance.launched);
        // A teardown's drain may be at work on it, and goes on when its records are removed.
        let is_the_drains = if self.is_taken {
            self.machine.has_records() && !self.machine.is_alive()
        } else {
            self.machine.has_records() || self.machine.had_node
        };
        if kind == PlanKind::Teardown && is_the_drains {
            Choice::Pass
        } else if self.machine.has_records() {
            Choice::Keep("it has a Node or a claim".to_owned())
        } else if self.is_taken || has_lasted(launched.unwrap_or(now), min_age, now) {
            Choice::Take(None)
        } else {
            Choice::Keep(format!(
                "it is younger than `min_age` ({}), and may still be joining",
                span(min_age)
            ))
        }
    }
}
