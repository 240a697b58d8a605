//! Sets the clock by the `Date` header of AWS's answers.

use std::time::Duration;

use aws_sdk_ec2::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::BoxError;

use crate::clock::{Clock, Server};

/// How long an answer is taken to have travelled. A slower one sets the clock back until the next
/// answer, which only makes things look younger.
const USUAL_LATENCY: Duration = Duration::from_secs(1);

/// An SDK interceptor that passes the date of each successful answer to the clock.
#[derive(Debug)]
pub struct HearDate(pub Clock);

impl Intercept for HearDate {
    fn name(&self) -> &'static str {
        "HearDate"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let answer = context.response();
        // A failure may be a proxy's, with the proxy's time.
        if let Some(date) = answer.headers().get("date").filter(|_| answer.status().is_success()) {
            self.0.hear(Server::Aws, date, USUAL_LATENCY);
        }
        Ok(())
    }
}
