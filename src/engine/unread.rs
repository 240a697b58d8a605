//! Reads that a run can do without.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::call::Patience;
use super::fault::{Class, Fault};

/// What was not looked at, since a role may be older than the read, or a service out of reach.
#[derive(Debug, Default)]
pub struct Unread(RefCell<BTreeSet<String>>);

impl Unread {
    /// `None` promptly, if the read fails for good. The caller then takes the safe side.
    pub async fn attempt<T>(
        &self,
        what: &str,
        read: impl Future<Output = Result<T, Fault>>,
    ) -> Result<Option<T>, Fault> {
        match Patience::Brief.over(read).await {
            Err(fault) if fault.class != Class::Fatal => {
                self.note(what, &fault);
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    pub fn note(&self, what: &str, fault: &Fault) {
        self.0.borrow_mut().insert(format!("did not look at {what}: {fault}"));
    }

    pub fn warnings(&self) -> Vec<String> {
        self.0.borrow().iter().cloned().collect()
    }
}
