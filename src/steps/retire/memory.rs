//! What the retiring steps know beyond one pass of `watch`, which builds its steps anew each time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jiff::Timestamp;

use super::Selection;
use super::empty_pools::EmptyPools;
use super::symptoms::Strikes;
use crate::machine::Roster;

#[derive(Default)]
pub struct Memory {
    pub(super) strikes: RefCell<Strikes>,
    pub(super) empty_pools: RefCell<EmptyPools>,
    /// By step.
    steps: RefCell<BTreeMap<String, Rc<RefCell<StepMemory>>>>,
}

#[derive(Default)]
pub struct StepMemory {
    pub roster: Roster,
    /// The ids of the machines that the last look took. A mark goes with its Node; this does not.
    pub taken: BTreeSet<String>,
    /// By machine, since when its claim has been seen without its Node.
    pub nodeless: BTreeMap<String, Timestamp>,
}

impl Memory {
    /// Of the steps that drain, only those with a `select` are ever repeated.
    pub(super) fn of(&self, selection: &Selection) -> Rc<RefCell<StepMemory>> {
        let Selection::Selected { maker, .. } = selection else { return Rc::default() };
        Rc::clone(self.steps.borrow_mut().entry(maker.step.clone()).or_default())
    }

    /// `now` is the steady time.
    pub fn tidy(&mut self, now: Timestamp) {
        for step in self.steps.get_mut().values() {
            step.borrow_mut().roster.tidy(now);
        }
    }
}
