//! Names a call, and the rate limit that it counts against.

use std::fmt;

use super::fault::Fault;

/// A server's rate limit, as the size and the refill rate of its token bucket.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub burst: usize,
    pub per_second: u32,
}

/// A kind of API call, with the quota that it counts against.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// The call's name, which for AWS is its IAM action.
    pub action: &'static str,
    /// The name of its token bucket, and that bucket's limit.
    pub(super) quota: Option<(&'static str, Quota)>,
}

/// One API call: an operation and its target, as logs and errors name it.
#[derive(Clone, Debug)]
pub struct Call {
    pub(super) operation: Operation,
    target: String,
    /// A batch lists hundreds of ids. Its failure names only the action.
    is_batch: bool,
}

impl Operation {
    pub const fn new(action: &'static str) -> Self {
        Self { action, quota: None }
    }

    /// An operation with a token bucket of its own.
    pub const fn limited(action: &'static str, quota: Quota) -> Self {
        Self::sharing(action, action, quota)
    }

    /// An operation that shares its quota with all others that name the same `bucket`.
    pub const fn sharing(action: &'static str, bucket: &'static str, quota: Quota) -> Self {
        Self { action, quota: Some((bucket, quota)) }
    }

    pub fn on(self, target: impl fmt::Display) -> Call {
        Call { target: format!(" {target}"), ..self.into() }
    }

    pub fn on_all(self, ids: &[String]) -> Call {
        Call { is_batch: true, ..self.on(ids.join(" ")) }
    }
}

impl From<Operation> for Call {
    fn from(operation: Operation) -> Self {
        Self { operation, target: String::new(), is_batch: false }
    }
}

impl From<&'static str> for Call {
    fn from(action: &'static str) -> Self {
        Operation::new(action).into()
    }
}

impl Call {
    pub fn on(action: &'static str, target: impl fmt::Display) -> Self {
        Operation::new(action).on(target)
    }

    /// Puts the call's name in front of a fault's message.
    pub(super) fn blame(&self, fault: Fault) -> Fault {
        let target = if self.is_batch { "" } else { &self.target };
        fault.worded(|fault| format!("{}{target}: {fault}", self.operation.action))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.operation.action, self.target)
    }
}
