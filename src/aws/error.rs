//! Turns the SDK's errors into faults. This is the one place that decides which [`Class`] an error
//! of AWS has, and so whether it is retried.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ConnectorError, ErrorMetadata, ProvideErrorMetadata, SdkError};

use crate::cause::InstanceProtection::{Stop, Termination};
use crate::cause::{Cause, root_cause};
use crate::engine::{Class, Fault};

const THROTTLED: &[&str] = &[
    "EC2ThrottledException",
    "PriorRequestNotComplete",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "RequestTimeout",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
];

const BUSY: &[&str] = &[
    "ConcurrentModification",
    "DeleteConflict",
    "DependencyViolation",
    "IncorrectInstanceState",
    "IncorrectState",
    "InvalidGroup.InUse",
    "InvalidNetworkInterface.InUse",
    "OperationAbortedException",
    "ResourceInUseException",
    "ScalingActivityInProgress",
    "VolumeInUse",
];

const GONE: &[&str] = &[
    "LoadBalancerNotFound",
    "NoSuchEntity",
    "NoSuchHostedZone",
    "ResourceNotFoundException",
    "TargetGroupNotFound",
];

const DENIED: &[&str] = &["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];

const EXPIRED: &[&str] = &["ExpiredToken", "ExpiredTokenException", "RequestExpired"];

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E, HttpResponse>> for Fault {
    fn from(error: SdkError<E, HttpResponse>) -> Self {
        let Some(response) = error.raw_response() else { return unanswered(&error) };
        match (response.status().as_u16(), error.code()) {
            (status, Some(code)) => answered(status, code, error.message().unwrap_or_default()),
            (429, None) => Self::throttled("HTTP 429", None),
            (status @ 500.., None) => Self::waiting(format!("HTTP {status}")),
            // A proxy's 404 says nothing about the resource.
            (status, None) => {
                Self::transient(format!("HTTP {status}, with no answer from AWS in it"))
            }
        }
    }
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// The fault for a call that got no HTTP response. The cache of credentials has worded its own.
pub fn unanswered(error: &(dyn Error + 'static)) -> Fault {
    if let Some(fault) = chain(error).find_map(|error| error.downcast_ref::<Fault>()) {
        return fault.clone();
    }
    let cause = root_cause(error);
    if !cause.contains("invalid peer certificate") {
        return Fault::transient(format!("AWS is unreachable: {cause}"));
    }
    let advice = "behind a proxy with a CA of its own, set SSL_CERT_FILE to a bundle that has that CA. \
        The AWS SDK for Rust reads neither AWS_CA_BUNDLE nor `ca_bundle`";
    Fault::permanent(format!("AWS's certificate is not trusted ({cause}); {advice}"))
}

/// The fault for credentials that could not be loaded. Only an outage is tried again, since a helper
/// may ask a person each time.
pub fn no_credentials(error: &CredentialsError, advice: &str) -> Fault {
    if chain(error).any(|it| it.is::<Fault>() || it.is::<ConnectorError>()) {
        return unanswered(error);
    }
    let answer = chain(error).find_map(|it| it.downcast_ref::<ErrorMetadata>());
    let answer = answer.and_then(|it| Some(format!("{}: {}", it.code()?, it.message()?)));
    let cause = answer.unwrap_or_else(|| root_cause(error));
    // After this word, the SDK says of each source in its chain that it has nothing.
    let cause = cause.split(". Attempted:").next().unwrap_or_default();
    let cause = cause.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut passing =
        THROTTLED.iter().chain(&["InternalFailure", "InternalServer", "ServiceUnavailable"]);
    let is_passing = matches!(error, CredentialsError::ProviderTimedOut(_))
        || passing.any(|code| cause.contains(code));
    let class = if is_passing { Class::Transient } else { Class::Fatal };
    Fault::new(class, format!("no AWS credentials ({cause}); {advice}"))
        .because(Cause::NoCredentials { advice: advice.to_owned() })
}

/// The fault for a call that AWS answered with an error code.
fn answered(status: u16, code: &str, message: &str) -> Fault {
    // EC2 appends a kilobyte of base64 to a denial.
    let message = message.split(" Encoded authorization failure message").next().unwrap_or(message);
    let said = format!("{code}: {}", message.trim_end_matches('.'));
    if THROTTLED.contains(&code) || status == 429 {
        return Fault::throttled(said, None);
    }
    if DENIED.contains(&code) && status < 500 {
        let advice = "allow this IAM action for the caller, or print its policy again with `lastout iam-policy`";
        return Fault::permanent(format!("{said}; {advice}")).because(Cause::Denied);
    }
    if code == "ResourceInUse" && status < 500 {
        return Fault::waiting(said).because(Cause::InUse);
    }
    let says = |words: &str| message.to_lowercase().contains(words);
    if code == "ResourceInUseException" && says("capabilit") {
        return Fault::waiting(said).because(Cause::InUse);
    }
    if code == "UnknownParameter" && says("includemanagedresources") {
        return Fault::permanent(said).because(Cause::NoManagedResources);
    }
    let mut protections =
        [("disableapitermination", Termination), ("disableapistop", Stop)].into_iter();
    if let Some((_, protection)) = protections
        .find(|(attribute, _)| says(attribute))
        .filter(|_| code == "OperationNotPermitted")
    {
        return Fault::permanent(said).because(Cause::Protected(protection));
    }
    let (class, advice) = if BUSY.contains(&code)
        || status >= 500
        || (code == "InvalidParameterValue" && says("in use"))
    {
        (Class::Waiting, "")
    } else if GONE.contains(&code)
        || code.rsplit_once('.').is_some_and(|(_, end)| end.starts_with("NotFound"))
        || (code == "ClientException" && message.starts_with("No cluster found for name"))
        // Auto Scaling and CloudFormation have no code of their own for that.
        || (code == "ValidationError" && says("autoscalinggroup name not found"))
        || (code == "ValidationError" && says("stack with id") && says("does not exist"))
    {
        (Class::Gone, "")
    } else if EXPIRED.contains(&code) {
        (Class::Fatal, "; the AWS credentials have expired: renew them and run again")
    } else {
        (Class::Permanent, "")
    };
    Fault::new(class, said + advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_not_found_code_means_gone() {
        let cases = [
            (404, "ResourceNotFoundException", "", Class::Gone),
            (400, "InvalidGroup.NotFound", "", Class::Gone),
            (400, "InvalidLaunchTemplateName.NotFoundException", "", Class::Gone),
            (400, "ClientException", "No cluster found for name: c1.", Class::Gone),
            (400, "ClientException", "something else", Class::Permanent),
            (404, "UnknownOperationException", "", Class::Permanent),
            (500, "ResourceNotFoundException", "", Class::Waiting),
            (400, "Throttling", "", Class::Waiting),
            (409, "ResourceInUseException", "", Class::Waiting),
            (409, "ResourceInUseException", "The capability is being updated", Class::Waiting),
            (400, "InvalidGroup.InUse", "", Class::Waiting),
            (
                400,
                "InvalidParameterValue",
                "Network interface 'eni-1' is currently in use.",
                Class::Waiting,
            ),
            (400, "InvalidParameterValue", "The id is malformed", Class::Permanent),
            (400, "ValidationError", "AutoScalingGroup name not found - null", Class::Gone),
            (403, "UnauthorizedOperation", "", Class::Permanent),
            (400, "RequestExpired", "", Class::Fatal),
        ];
        for (status, code, message, class) in cases {
            assert_eq!(answered(status, code, message).class, class, "{status} {code}");
        }
    }
}
