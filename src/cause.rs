//! Why a call has failed. The words of a server are read once, where its answer arrives, and all
//! later decisions go by these types.

use std::error::Error;
use std::fmt;

/// Why a call has failed, as far as some decision depends on that.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    /// IAM or RBAC does not allow the call.
    Denied,
    /// The service has given no answer, or none but its own failure.
    Unreachable,
    /// The API server does not know the caller.
    Unauthorized,
    /// This partition of AWS does not know the parameter `IncludeManagedResources`.
    NoManagedResources,
    AlreadyExists,
    /// Something else depends on the resource, for now or for good.
    InUse,
    /// EC2 will not terminate the instance.
    Protected(InstanceProtection),
    /// The API server will refuse every eviction of a pod that has two budgets.
    SeveralBudgets,
    /// The API server could not call this webhook.
    Webhook(Webhook),
    /// No source has given AWS credentials. The fault's message ends with this advice.
    NoCredentials {
        advice: String,
    },
    /// A guard has tripped.
    Guard {
        advice: String,
    },
    /// Any other cause. No decision tells these apart.
    #[default]
    Other,
}

/// The attributes of an instance that refuse its termination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceProtection {
    Termination,
    Stop,
}

/// An admission or conversion webhook, as the API server's error names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Webhook {
    Admission { name: String },
    Conversion { group: String, kind: String },
}

impl fmt::Display for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Admission { name } => write!(f, "webhook {name}"),
            Self::Conversion { kind, .. } => write!(f, "conversion webhook for {kind}"),
        }
    }
}

/// The words of the innermost error. Those of the outer ones only say that a call has failed.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
}
