//! Timeouts and retries for single calls.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::event::{Event, Events};
use super::fault::{Class, Fault};
use super::limiter::Limiter;
use super::operation::Call;
use crate::cause::Cause;
use crate::words::span;

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// How long a read goes on trying a service that does not answer. Throttling is an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RetryLimit {
    /// As the step's policy says.
    #[default]
    Full,
    /// For a read that must not hold up the rest of the run.
    Bounded,
    /// For a first contact, and for a read that the run can do without.
    Brief,
}

impl RetryLimit {
    /// The patience that the nearest enclosing [`over`](Self::over) has set, or else the default.
    pub fn current() -> Self {
        RETRY_LIMIT.try_with(|it| *it).unwrap_or_default()
    }

    /// Applies to every read that `work` makes.
    pub async fn over<T>(self, work: impl Future<Output = T>) -> T {
        RETRY_LIMIT.scope(self, Box::pin(work)).await
    }

    fn has_run_out(self, failures: u32, spent: Duration, policy: Policy) -> bool {
        match self {
            Self::Full => false,
            Self::Bounded => failures > policy.retries || spent >= Duration::from_secs(15),
            Self::Brief => failures > 2 || spent >= Duration::from_secs(5),
        }
    }

    fn call_timeout(self) -> Duration {
        if self == Self::Brief { CALL_TIMEOUT / 2 } else { CALL_TIMEOUT }
    }
}

/// How patient a step is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub timeout: Duration,
    /// Consecutive transient failures allowed to one call or one item.
    pub retries: u32,
    /// The first pause after a failure.
    pub backoff: Duration,
    /// After this long, a step that is only waiting ends, for a later run to take up.
    pub yields_after: Option<Duration>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            timeout: Duration::from_mins(20),
            retries: 8,
            backoff: Duration::from_millis(250),
            yields_after: None,
        }
    }
}

impl Policy {
    /// Doubles with each failure. The upper half is random, so that many callers spread out.
    pub(super) fn pause_after(self, failures: u32) -> Duration {
        let doubled = self.backoff.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
        let full = doubled.min(LONGEST_BACKOFF.max(self.backoff));
        full.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// Whose time a call is spending.
struct CallScope {
    step: String,
    policy: Policy,
    events: Events,
    /// For the message at the deadline: why a call is being put off, or what a program has last said.
    last_words: RefCell<Option<String>>,
}

impl CallScope {
    /// Tells why a call is put off, or that none is.
    fn note(&self, fault: Option<Fault>) {
        let cause = fault.map(|fault| fault.to_string());
        self.last_words.replace(cause.as_ref().map(|cause| format!("last error: {cause}")));
        if let Some(cause) = cause {
            self.events.emit(Event::Retrying { step: self.step.clone(), cause });
        }
    }
}

tokio::task_local! {
    static SCOPE: Rc<CallScope>;
    static RETRY_LIMIT: RetryLimit;
}

/// Runs `work` under the policy's deadline. Reads inside it retry by that policy, and report as
/// `step`.
pub async fn within<T, E: From<Fault>>(
    step: &str,
    policy: Policy,
    events: &Events,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let (step, events) = (step.to_owned(), events.clone());
    let scope = Rc::new(CallScope { step, policy, events, last_words: RefCell::default() });
    timeout(policy.timeout, SCOPE.scope(Rc::clone(&scope), work)).await.unwrap_or_else(|_| {
        let last = scope.last_words.take().map(|words| format!("; {words}"));
        let message =
            format!("timed out after {}{}", span(policy.timeout), last.unwrap_or_default());
        Err(Fault::permanent(message).into())
    })
}

impl Limiter {
    /// Makes a call that changes nothing, until it is answered or hopeless.
    pub async fn read<T>(
        &self,
        call: impl Into<Call>,
        send: impl AsyncFn() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (call, scope) = (call.into(), SCOPE.try_with(Rc::clone).ok());
        let policy = scope.as_ref().map(|scope| scope.policy).unwrap_or_default();
        let retry_limit = RetryLimit::current();
        let (mut failures, mut transient, mut unanswered) = (0, 0, 0);
        let mut answered_at = Instant::now();
        let result = loop {
            let attempt = once(&call, retry_limit.call_timeout(), Box::pin(send()));
            let fault = match self.admit(&call, attempt).await {
                Err(fault) if matches!(fault.class, Class::Waiting | Class::Transient) => fault,
                answered => break answered,
            };
            failures += 1;
            transient = if fault.class == Class::Transient { transient + 1 } else { 0 };
            if fault.slow_down.is_some() {
                (unanswered, answered_at) = (0, Instant::now());
            } else {
                unanswered += 1;
            }
            if transient > policy.retries
                || retry_limit.has_run_out(unanswered, answered_at.elapsed(), policy)
            {
                let message = format!("{fault} (tried {failures} times)");
                break Err(Fault::permanent(message).because(Cause::Unreachable));
            }
            if let Some(scope) = &scope {
                scope.note(Some(fault));
            }
            sleep(policy.pause_after(failures)).await;
        };
        if let Some(scope) = scope.filter(|_| failures > 0) {
            scope.note(None);
        }
        result
    }

    /// Makes a call that changes something, once.
    pub async fn write<T>(
        &self,
        call: Call,
        send: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let attempt = async {
            let result = announced(&call, once(&call, CALL_TIMEOUT, Box::pin(send))).await;
            // The next calls wait at the gate, and the batch may not end before the deadline does.
            let throttled = result.as_ref().err().filter(|it| it.slow_down.is_some());
            let _ = SCOPE.try_with(|scope| scope.note(throttled.cloned()));
            result
        };
        self.admit(&call, attempt).await
    }
}

/// Tells the listener of a write before it starts, and of how it has ended.
pub async fn announced<T>(
    call: &Call,
    send: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    tracing::info!("{call}");
    announce(|step| Event::Writing { step, call: call.to_string() });
    let result = send.await;
    announce(|step| Event::Wrote {
        step,
        call: call.to_string(),
        fault: result.as_ref().err().cloned(),
    });
    result
}

/// Shows a line of a program's output. `last_lines` explain the step's deadline, should that come next.
pub fn relay(line: String, last_lines: String) {
    let _ = SCOPE.try_with(|scope| scope.last_words.replace(Some(last_lines)));
    announce(|step| Event::Output { step, line });
}

fn announce(event: impl FnOnce(String) -> Event) {
    let _ = SCOPE.try_with(|scope| scope.events.emit(event(scope.step.clone())));
}

async fn once<T>(
    call: &Call,
    limit: Duration,
    send: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let silent = |_| Err(Fault::transient(format!("no answer in {}s", limit.as_secs())));
    let result = timeout(limit, send).await.unwrap_or_else(silent);
    tracing::debug!(fault = ?result.as_ref().err(), "{call}");
    result.map_err(|fault| call.blame(fault))
}
