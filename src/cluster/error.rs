//! Why a run did not start. In every case, nothing was changed.

use miette::Diagnostic;

use crate::cause::Cause;
use crate::engine::Fault;

/// An error that stops a command, with advice for the user. Each variant has its own exit code.
#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum TargetError {
    /// The flags, the plan or a file are wrong: exit 2.
    #[error("{message}")]
    #[diagnostic(code(lastout::usage), help("{help}"))]
    Usage { message: String, help: String },

    /// A guard has tripped, or the user has not confirmed: exit 3.
    #[error("refused, and nothing was changed: {message}")]
    #[diagnostic(code(lastout::refused), help("{help}"))]
    Refused { message: String, help: String },

    /// Something that the command depends on could not be read or reached: exit 1.
    #[error("{message}")]
    #[diagnostic(code(lastout::unverified), help("{help}"))]
    Unverified { message: String, help: String },
}

impl TargetError {
    pub fn usage(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Usage { message: message.into(), help: help.into() }
    }

    pub fn refused(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Refused { message: message.into(), help: help.into() }
    }

    pub fn unverified(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Unverified { message: message.into(), help: help.into() }
    }
}

impl From<Fault> for TargetError {
    fn from(fault: Fault) -> Self {
        let help = "nothing was changed; mend the cause and run again";
        match &fault.cause {
            Cause::Guard { advice } => Self::refused(fault.to_string(), advice),
            Cause::NoCredentials { advice } => {
                Self::unverified(fault.to_string().trim_end_matches(&format!("; {advice}")), advice)
            }
            _ => Self::unverified(fault.to_string(), help),
        }
    }
}
