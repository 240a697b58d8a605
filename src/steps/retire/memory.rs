//! What the retiring steps know beyond one pass of `watch`, which builds its steps anew each time.

use std::cell::RefCell;
use std::collections::HashMap;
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
    rosters: RefCell<HashMap<String, Rc<RefCell<Roster>>>>,
}

impl Memory {
    /// Of the steps that drain, only those with a `select` are ever repeated.
    pub(super) fn roster(&self, selection: &Selection) -> Rc<RefCell<Roster>> {
        let Selection::Selected { step, .. } = selection else { return Rc::default() };
        Rc::clone(self.rosters.borrow_mut().entry(step.clone()).or_default())
    }

    pub fn tidy(&mut self) {
        for roster in self.rosters.get_mut().values() {
            roster.borrow_mut().tidy(Timestamp::now());
        }
    }
}
