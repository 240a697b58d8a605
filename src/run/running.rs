//! Which actions are at work at this moment, for a step that does well to wait for one beside it.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

/// The actions of the steps that have started and not yet ended.
#[derive(Default)]
pub struct Running(RefCell<Vec<Weak<str>>>);

impl Running {
    /// Counts an action as running until the result is dropped, as it also is at a step's deadline.
    pub(super) fn enter(&self, action: &str) -> Rc<str> {
        let (entry, mut entries) = (Rc::from(action), self.0.borrow_mut());
        entries.retain(|it| it.strong_count() > 0);
        entries.push(Rc::downgrade(&entry));
        entry
    }

    pub fn has(&self, action: &str) -> bool {
        self.0.borrow().iter().filter_map(Weak::upgrade).any(|it| *it == *action)
    }
}
