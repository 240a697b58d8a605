//! Failures, classed by what can be done about them.

use std::time::Duration;

use crate::cause::Cause;

/// The pause after a server has throttled a call without saying for how long.
const DEFAULT_SLOW_DOWN: Duration = Duration::from_millis(100);

/// The class of a failure, which decides whether to retry. The order is from mildest to gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// The thing is already gone. For a write, that is success.
    Gone,
    /// The server said "not now": throttling, a 5xx, something still in use. Spends the deadline.
    Waiting,
    /// No clear answer: a timeout, a reset, a conflict. Spends one of `retries`.
    Transient,
    /// Asking again would change nothing.
    Permanent,
    /// No step may go on.
    Fatal,
}

/// A failure of a call or a step. Code decides by its class and its cause, never by its message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// Whether to retry.
    pub class: Class,
    /// Why it has failed, where some decision depends on that.
    pub cause: Cause,
    /// Private, so that it can be shown and not searched.
    message: String,
    /// The server wants no call of any kind for this long.
    pub slow_down: Option<Duration>,
}

impl Fault {
    pub(crate) fn new(class: Class, message: impl Into<String>) -> Self {
        Self { class, cause: Cause::Other, message: message.into(), slow_down: None }
    }

    pub(crate) fn waiting(message: impl Into<String>) -> Self {
        Self::new(Class::Waiting, message)
    }

    pub(crate) fn throttled(message: impl Into<String>, retry_after: Option<Duration>) -> Self {
        Self { slow_down: retry_after.or(Some(DEFAULT_SLOW_DOWN)), ..Self::waiting(message) }
    }

    /// A failure with no clear answer, which is retried a limited number of times.
    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(Class::Transient, message)
    }

    /// A failure that asking again would not change.
    pub fn permanent(message: impl Into<String>) -> Self {
        Self::new(Class::Permanent, message)
    }

    pub(crate) fn with_class(self, class: Class) -> Self {
        Self { class, ..self }
    }

    pub(crate) fn because(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    /// The same fault in other words, which may quote the old ones.
    pub(crate) fn worded(self, words: impl FnOnce(&Self) -> String) -> Self {
        Self { message: words(&self), ..self }
    }

    /// Turns "already gone" into `None`.
    pub(crate) fn unless_gone<T>(result: Result<T, Self>) -> Result<Option<T>, Self> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(fault) if fault.class == Class::Gone => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// The gravest failure of several writes. "Already gone" counts as success.
    pub(crate) fn gravest(results: impl IntoIterator<Item = Result<(), Self>>) -> Result<(), Self> {
        let faults = results.into_iter().filter_map(|result| Self::unless_gone(result).err());
        faults.max_by_key(|fault| fault.class).map_or(Ok(()), Err)
    }
}
