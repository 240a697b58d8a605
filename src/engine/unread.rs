//! Informational reads. No delete rests on one, so a run goes on without it, and says so.
//!
//! Every other read is required: when it fails, the deletes that rest on it are not sent.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::call::RetryLimit;
use super::fault::{Class, Fault};

/// A record of the informational reads that have failed.
///
/// It maps what was to be read to why the last try has failed, or to `None` if that has succeeded.
#[derive(Debug, Default)]
pub struct Unread(RefCell<BTreeMap<String, Option<String>>>);

impl Unread {
    /// Makes an informational read, within a few seconds. `None` if it fails.
    pub async fn attempt<T>(
        &self,
        what: &str,
        read: impl Future<Output = Result<T, Fault>>,
    ) -> Result<Option<T>, Fault> {
        match RetryLimit::Brief.over(read).await {
            Ok(found) => {
                self.0.borrow_mut().insert(what.to_owned(), None);
                Ok(Some(found))
            }
            Err(fault) if fault.class == Class::Fatal => Err(fault),
            Err(fault) => {
                self.note(what, &fault);
                Ok(None)
            }
        }
    }

    /// Records that `what` could not be read, and why.
    pub fn note(&self, what: &str, why: &impl ToString) {
        self.0.borrow_mut().insert(what.to_owned(), Some(why.to_string()));
    }

    /// Takes in the tries of `later`, which outdate those made here.
    pub fn update(&self, later: &Self) {
        self.0.borrow_mut().extend(later.0.borrow().clone());
    }

    /// What has gone unread, each with the cause.
    pub fn failures(&self) -> Vec<(String, String)> {
        let tries = self.0.borrow();
        tries.iter().filter_map(|(what, why)| Some((what.clone(), why.clone()?))).collect()
    }

    pub fn subjects(&self) -> Vec<String> {
        self.failures().into_iter().map(|(what, _)| what).collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.failures().iter().map(|(what, why)| format!("did not look at {what}: {why}")).collect()
    }
}
