//! Which machines a retiring step takes.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::memory::StepMemory;
use super::outage::Outages;
use super::symptoms::{self, JOINING_TAKES, Pools};
use crate::clock::{Now, has_lasted};
use crate::k8s::Maker;
use crate::machine::{Machine, Snapshot};
use crate::plan::{Kind, Owner, Select};
use crate::steps::Context;
use crate::target::Standing;
use crate::words::span;

/// Claims made before the freeze still launch, so a few waves of new machines are normal.
const MOST_WAVES: u32 = 5;

#[derive(Clone)]
pub enum Selection {
    /// Those with a Node or claim.
    Recorded,
    Selected {
        maker: Maker,
        select: Select,
    },
    /// Those with neither.
    Orphans {
        min_age: Option<Duration>,
    },
    /// Any that has turned up since those steps.
    Latecomers,
}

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

pub struct Chooser {
    pub selection: Selection,
    /// For `pool_deleted`.
    pub pools: Pools,
    /// The identities of every machine taken so far.
    taken: BTreeSet<String>,
    /// How many there were at the first look.
    at_first: Option<usize>,
    latecomers: usize,
    /// Looks that have found latecomers.
    waves: u32,
}

impl Selection {
    pub fn select(&self) -> Option<&Select> {
        if let Self::Selected { select, .. } = self { Some(select) } else { None }
    }

    pub fn maker(&self) -> Option<&Maker> {
        if let Self::Selected { maker, .. } = self { Some(maker) } else { None }
    }

    pub fn owner(&self) -> Owner {
        self.select().map(|select| select.owner).unwrap_or_default()
    }
}

impl Chooser {
    pub fn new(selection: Selection) -> Self {
        Self {
            selection,
            pools: Pools::default(),
            taken: BTreeSet::new(),
            at_first: None,
            latecomers: 0,
            waves: 0,
        }
    }

    pub fn wants_only_orphans(&self) -> bool {
        matches!(self.selection, Selection::Orphans { .. })
    }

    /// A step that may well take no machine has no use for the cluster's pods until it does.
    pub fn needs_contents(&self) -> bool {
        match self.selection {
            Selection::Recorded => true,
            Selection::Selected { .. } | Selection::Latecomers => !self.taken.is_empty(),
            Selection::Orphans { .. } => false,
        }
    }

    /// One choice for each machine.
    pub fn choose(
        &mut self,
        snapshot: &Snapshot,
        context: &Context,
        memory: &mut StepMemory,
    ) -> Vec<Choice> {
        let Snapshot { machines, taken_at: now, .. } = snapshot;
        let is_looping = self.waves > MOST_WAVES
            && self.at_first.is_some_and(|at_first| self.latecomers > at_first);
        let health = self.selection.select().filter(|select| select.is_about_health());
        let outages = health
            .map(|select| Outages::find(snapshot, select, now.kubernetes))
            .unwrap_or_default();
        if health.is_some_and(|select| select.uninitialized_for.is_some()) {
            context.memory.strikes.borrow_mut().review(machines, now.kubernetes);
        }
        let since = |it: &Machine| {
            (it.id.clone(), memory.nodeless.get(&it.id).copied().unwrap_or(now.kubernetes))
        };
        memory.nodeless = machines.iter().filter(|it| it.has_lost_its_node()).map(since).collect();

        let (mut new, was_taken) = (0, std::mem::take(&mut memory.taken));
        let choose = |machine: &Machine| {
            let is_taken = machine.identities().any(|it| self.taken.contains(it));
            // No record says when a Node went. A single run can only go by its claim's age.
            let nodeless_since = memory.nodeless.get(&machine.id).copied();
            let case = Case {
                machine,
                context,
                now: *now,
                is_taken,
                was_taken: is_taken || was_taken.contains(&machine.id),
                is_late: self.at_first.is_some() && !is_taken,
                nodeless_since: if context.run.is_watching {
                    nodeless_since
                } else {
                    nodeless_since.and(machine.started_at())
                },
            };
            let choice = match &self.selection {
                Selection::Selected { maker, select } => {
                    case.by_select(maker, select, &self.pools, &outages)
                }
                // It stays taken when its records go.
                Selection::Recorded if !is_taken && !machine.has_records() => Choice::Pass,
                Selection::Orphans { min_age } => case.as_orphan(*min_age),
                Selection::Recorded | Selection::Latecomers => Choice::Take(None),
            };
            if matches!(choice, Choice::Take(_)) {
                if !is_taken && is_looping && !context.run.is_watching {
                    return Choice::Refuse("something launches a new machine for each that goes; find what undoes the freeze, and run again".to_owned());
                }
                new += usize::from(!is_taken);
                self.taken.extend(machine.identities().cloned());
                memory.taken.insert(machine.id.clone());
            }
            choice
        };
        let choices = machines.iter().map(choose).collect();
        if self.at_first.is_none() {
            self.at_first = Some(new);
        } else {
            self.latecomers += new;
            self.waves += u32::from(new > 0);
        }
        choices
    }
}

/// One machine, as it comes before a step.
struct Case<'a> {
    machine: &'a Machine,
    context: &'a Context,
    now: Now,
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
        self.context.selections.iter().find(has_made_it).map(|(maker, _)| maker.step.as_str())
    }

    fn by_select(
        &self,
        maker: &Maker,
        select: &Select,
        pools: &Pools,
        outages: &Outages,
    ) -> Choice {
        let Self { machine, context, now, .. } = *self;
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
        let symptom =
            symptoms::symptoms(machine, select, pools, self.nodeless_since, now).filter(|_| {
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
                let strikes = context.memory.strikes.borrow();
                let reprieve = select
                    .uninitialized_for
                    .and_then(|wait| strikes.reprieve(machine, wait, now.kubernetes));
                reprieve.filter(|_| !is_mine).map_or_else(|| take(symptom), Choice::Spare)
            }
        }
    }

    fn unselected(&self) -> Choice {
        let Self { machine, context, .. } = *self;
        // In a teardown, the full drain marks without a selection, and takes every machine.
        let may_be_adopted = context.run.kind == Kind::Teardown
            || self.marked_by().is_some()
            || context
                .selections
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
        let (kind, target) = (self.context.run.kind, &self.context.run.target);
        let may_be_joining =
            kind == Kind::Live && !matches!(target.standing(), Standing::Gone | Standing::Deleting);
        let min_age =
            min_age.unwrap_or(if may_be_joining { JOINING_TAKES } else { Duration::ZERO });
        let launched = self.machine.instance.seen().and_then(|instance| instance.launched);
        if self.machine.has_records() {
            Choice::Keep("it has a Node or a claim".to_owned())
        } else if self.is_taken
            || has_lasted(launched.unwrap_or(self.now.aws), min_age, self.now.aws)
        {
            Choice::Take(None)
        } else {
            Choice::Keep(format!(
                "it is younger than `min_age` ({}), and may still be joining",
                span(min_age)
            ))
        }
    }
}
