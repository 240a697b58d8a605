//! Which machines a retiring step takes.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::machine::Machine;
use crate::plan::{Kind, Select};
use crate::steps::Context;
use crate::target::Standing;
use crate::words::span;

const LIVE_MIN_AGE: Duration = Duration::from_mins(15);
/// Claims made before the freeze still launch, so a few waves of new machines are normal.
const MOST_WAVES: u32 = 5;

pub enum Selection {
    /// Those with a Node or claim.
    Recorded(Option<Select>),
    /// Those with neither.
    Orphans {
        min_age: Option<Duration>,
    },
    Everything,
}

pub enum Choice {
    Take,
    Keep(String),
    /// Another step's business.
    Pass,
    Refuse(String),
}

pub struct Chooser {
    selection: Selection,
    /// The identities of every machine taken so far.
    taken: HashSet<String>,
    /// How many there were at the first look.
    at_first: Option<usize>,
    latecomers: usize,
    /// Looks that have found latecomers.
    waves: u32,
}

impl Chooser {
    pub fn new(selection: Selection) -> Self {
        Self { selection, taken: HashSet::new(), at_first: None, latecomers: 0, waves: 0 }
    }

    pub fn wants_only_orphans(&self) -> bool {
        matches!(self.selection, Selection::Orphans { .. })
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
        let mut new = 0;
        let choose = |machine: &Machine| {
            let is_taken = machine.identities().any(|it| self.taken.contains(it));
            match self.choice(machine, is_taken, context, now) {
                Choice::Take if !is_taken && is_looping => Choice::Refuse(
                    "something launches a new machine for each that goes; find what undoes the freeze, and run again".to_owned(),
                ),
                Choice::Take => {
                    new += usize::from(!is_taken);
                    self.taken.extend(machine.identities().cloned());
                    Choice::Take
                }
                other => other,
            }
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

    fn choice(
        &self,
        machine: &Machine,
        is_taken: bool,
        context: &Context,
        now: Timestamp,
    ) -> Choice {
        match &self.selection {
            // It stays taken when its records go.
            Selection::Recorded(_) if is_taken => Choice::Take,
            Selection::Recorded(_) if !machine.has_records() => Choice::Pass,

            Selection::Recorded(Some(select)) if !is_selected(machine, select) => {
                Choice::Keep("not selected".to_owned())
            }
            // Otherwise a drain would chase the machines that Karpenter launches in their place.
            Selection::Recorded(Some(_)) if self.at_first.is_some() => {
                Choice::Keep("it came after the preview".to_owned())
            }
            Selection::Recorded(_) | Selection::Everything => Choice::Take,
            Selection::Orphans { .. } if machine.has_records() => {
                Choice::Keep("it has a Node or a claim".to_owned())
            }
            Selection::Orphans { .. } if is_taken => Choice::Take,
            Selection::Orphans { min_age } => {
                let may_be_joining = context.kind == Kind::Live
                    && !matches!(context.target.standing(), Standing::Gone | Standing::Deleting);
                let min_age =
                    min_age.unwrap_or(if may_be_joining { LIVE_MIN_AGE } else { Duration::ZERO });
                let launched = machine.instance.seen().and_then(|instance| instance.launched);
                let age = launched.and_then(|at| Duration::try_from(now.duration_since(at)).ok());
                if age.unwrap_or_default() >= min_age {
                    Choice::Take
                } else {
                    Choice::Keep(format!(
                        "it is younger than `min_age` ({}), and may still be joining",
                        span(min_age)
                    ))
                }
            }
        }
    }
}

fn is_selected(machine: &Machine, select: &Select) -> bool {
    let in_pool = select.pools.is_empty()
        || machine.pool().is_some_and(|pool| select.pools.iter().any(|it| it == pool));
    // The Node's labels, or until there is a Node, the claim's.
    let labels = machine.records().next().map(|record| &record.labels);
    in_pool
        && select
            .labels
            .as_ref()
            .is_none_or(|selector| labels.is_some_and(|it| selector.matches(it)))
}
