//! Why a run did not start. In every case, nothing was changed.

use miette::Diagnostic;

use crate::cause::Cause;
use crate::engine::Fault;

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum TargetError {
    #[error("{message}")]
    #[diagnostic(code(lastout::usage), help("{help}"))]
    Usage { message: String, help: String },

    #[error("refused, and nothing was changed: {message}")]
    #[diagnostic(code(lastout::refused), help("{help}"))]
    Refused { message: String, help: String },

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
        match &fault.cause {
            Cause::Guard { advice } => Self::refused(fault.to_string(), advice),
            _ => Self::unverified(
                fault.to_string(),
                "nothing was changed; mend the cause and run again",
            ),
        }
    }
}
