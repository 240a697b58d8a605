//! Which machines a retiring step takes.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::symptoms::{self, JOINING_TAKES, Pools};
use crate::machine::{Cause, Machine};
use crate::plan::{Kind, Owner, Select};
use crate::steps::Context;
use crate::target::Standing;
use crate::time::has_lasted;
use crate::words::span;

/// Claims made before the freeze still launch, so a few waves of new machines are normal.
const MOST_WAVES: u32 = 5;

#[derive(Clone)]
pub enum Selection {
    /// Those with a Node or claim.
    Recorded,
    Selected {
        step: String,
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
    Take(Option<Cause>),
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
    taken: HashSet<String>,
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

    pub fn owner(&self) -> Owner {
        self.select().map(|select| select.owner).unwrap_or_default()
    }
}

impl Chooser {
    pub fn new(selection: Selection) -> Self {
        Self {
            selection,
            pools: Pools::default(),
            taken: HashSet::new(),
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
        machines: &[Machine],
        context: &Context,
        now: Timestamp,
    ) -> Vec<Choice> {
        let is_looping = self.waves > MOST_WAVES
            && self.at_first.is_some_and(|at_first| self.latecomers > at_first);
        let health = self.selection.select().filter(|select| select.is_about_health());
        let halts = health.map(|select| symptoms::halts(machines, select, now)).unwrap_or_default();
        if health.is_some_and(|select| select.uninitialized_for.is_some()) {
            context.memory.strikes.borrow_mut().review(machines, now);
        }
        let mut new = 0;
        let choose = |machine: &Machine| {
            let is_taken = machine.identities().any(|it| self.taken.contains(it));
            let case = Case {
                machine,
                context,
                now,
                is_taken,
                is_late: self.at_first.is_some() && !is_taken,
            };
            let choice = match &self.selection {
                Selection::Selected { step, select } if select.is_by_symptom() => {
                    case.by_symptom(step, select, &self.pools, &halts)
                }
                // It stays taken when its records go.
                Selection::Recorded | Selection::Selected { .. } if is_taken => Choice::Take(None),
                Selection::Recorded | Selection::Selected { .. } if !machine.has_records() => {
                    Choice::Pass
                }
                Selection::Selected { select, .. } => case.by_name(select),
                Selection::Orphans { min_age } => case.as_orphan(*min_age),
                Selection::Recorded | Selection::Latecomers => Choice::Take(None),
            };
            if matches!(choice, Choice::Take(_)) {
                if !is_taken && is_looping && !context.is_watching() {
                    return Choice::Refuse("something launches a new machine for each that goes; find what undoes the freeze, and run again".to_owned());
                }
                new += usize::from(!is_taken);
                self.taken.extend(machine.identities().cloned());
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
    now: Timestamp,
    is_taken: bool,
    /// The first look did not take it. Taking it now could mean chasing replacements.
    is_late: bool,
}

impl Case<'_> {
    fn by_name(&self, select: &Select) -> Choice {
        match (self.is_named_by(select), self.is_late) {
            (false, _) => Choice::Keep("not selected".to_owned()),
            (true, true) => Choice::Keep("it was not in the preview".to_owned()),
            (true, false) => Choice::Take(None),
        }
    }

    fn is_named_by(&self, select: &Select) -> bool {
        // The Node's labels, or until there is a Node, the claim's.
        let labels = self.machine.records().next().map(|record| &record.labels);
        select.covers_pool(self.machine.pool())
            && select
                .labels
                .as_ref()
                .is_none_or(|selector| labels.is_some_and(|it| selector.matches(|key| it.get(key))))
    }

    fn by_symptom(
        &self,
        step: &str,
        select: &Select,
        pools: &Pools,
        halts: &HashMap<String, String>,
    ) -> Choice {
        let Self { machine, context, now, .. } = *self;
        let mark = machine.mark();
        let marked_by = mark.as_ref().and_then(|mark| mark.by.as_deref());
        if let Some(other) = marked_by.filter(|by| *by != step && context.has_step(by)) {
            return Choice::Keep(format!("step {other} is retiring it"));
        }
        let is_mine = marked_by == Some(step);
        let is_past_return = !machine.is_alive()
            || machine.has_lost_pods
            || mark.as_ref().is_some_and(|mark| mark.has_lost_pods);
        let take = |symptom| Choice::Take(Some(Cause { step: step.to_owned(), symptom }));
        let symptom =
            symptoms::symptoms(machine, select, pools, now).filter(|_| self.is_named_by(select));
        let halt = halts.get(machine.pool().unwrap_or_default()).filter(|_| machine.is_alive());
        match (symptom, halt) {
            (symptom, _) if (is_mine || self.is_taken) && is_past_return => {
                take(symptom.unwrap_or_else(|| "its retirement has begun".to_owned()))
            }
            (None, _) if is_mine => Choice::Unmark,
            (None, _) if machine.has_records() => Choice::Keep("not selected".to_owned()),
            (None, _) => Choice::Pass,
            (Some(_), Some(halt)) => Choice::Refuse(halt.clone()),
            // A deleted pool launches nothing, so there is nothing to chase.
            (Some(_), None) if self.is_late && !select.pool_deleted => {
                Choice::Keep("it was not in the preview".to_owned())
            }
            (Some(symptom), None) => {
                let reprieve = select
                    .uninitialized_for
                    .and_then(|wait| context.memory.strikes.borrow().reprieve(machine, wait, now));
                reprieve.filter(|_| !is_mine).map_or_else(|| take(symptom), Choice::Spare)
            }
        }
    }

    fn as_orphan(&self, min_age: Option<Duration>) -> Choice {
        let Context { kind, target, .. } = self.context;
        let may_be_joining = *kind == Kind::Live
            && !matches!(target.standing(), Standing::Gone | Standing::Deleting);
        let min_age =
            min_age.unwrap_or(if may_be_joining { JOINING_TAKES } else { Duration::ZERO });
        let launched = self.machine.instance.seen().and_then(|instance| instance.launched);
        if self.machine.has_records() {
            Choice::Keep("it has a Node or a claim".to_owned())
        } else if self.is_taken || has_lasted(launched.unwrap_or(self.now), min_age, self.now) {
            Choice::Take(None)
        } else {
            Choice::Keep(format!(
                "it is younger than `min_age` ({}), and may still be joining",
                span(min_age)
            ))
        }
    }
}
