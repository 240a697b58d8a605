//! Timeouts and retries for single calls.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Class, Event, Events, Fault, Gate};
use crate::words::span;

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const BRIEF_RETRIES: u32 = 2;
const MOST_WORDS_IN_A_LABEL: usize = 8;
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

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
struct Scope {
    step: String,
    policy: Policy,
    events: Events,
    /// Why a call is being put off right now, for the message at the deadline.
    retrying: RefCell<Option<String>>,
}

impl Scope {
    /// Tells why a call is put off, or that none is.
    fn note(&self, fault: Option<Fault>) {
        let cause = fault.map(|fault| fault.message);
        self.retrying.replace(cause.clone());
        if let Some(cause) = cause {
            self.events.emit(Event::Retrying { step: self.step.clone(), cause });
        }
    }
}

tokio::task_local! {
    static SCOPE: Rc<Scope>;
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
    let scope = Rc::new(Scope { step, policy, events, retrying: RefCell::default() });
    timeout(policy.timeout, SCOPE.scope(Rc::clone(&scope), work)).await.unwrap_or_else(|_| {
        let last = scope.retrying.take().map(|cause| format!("; last error: {cause}"));
        let message =
            format!("timed out after {}{}", span(policy.timeout), last.unwrap_or_default());
        Err(Fault::permanent(message).into())
    })
}

impl Gate {
    /// Makes a call that changes nothing, until it is answered or hopeless.
    pub async fn read<T>(
        &self,
        what: &str,
        call: impl AsyncFn() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.persist(what, u32::MAX, call).await
    }

    /// As [`Self::read`], for a first contact: no answer now most likely means none ever.
    pub async fn read_briefly<T>(
        &self,
        what: &str,
        call: impl AsyncFn() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.persist(what, BRIEF_RETRIES, call).await
    }

    async fn persist<T>(
        &self,
        what: &str,
        most_retries: u32,
        call: impl AsyncFn() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let scope = SCOPE.try_with(Rc::clone).ok();
        let policy = scope.as_ref().map(|scope| scope.policy).unwrap_or_default();
        let (mut failures, mut transient) = (0, 0);
        let result = loop {
            let fault = match self.admit(what, once(what, Box::pin(call()))).await {
                Err(fault) if matches!(fault.class, Class::Waiting | Class::Transient) => fault,
                answered => break answered,
            };
            failures += 1;
            transient = if fault.class == Class::Transient { transient + 1 } else { 0 };
            if transient > policy.retries.min(most_retries) {
                break Err(Fault::permanent(format!("{fault} (tried {failures} times)")));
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
        what: &str,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let announce = |event: &dyn Fn(String) -> Event| {
            let _ = SCOPE.try_with(|scope| scope.events.emit(event(scope.step.clone())));
        };
        let announced = async {
            tracing::info!("{what}");
            announce(&|step| Event::Writing { step, call: what.to_owned() });
            let result = once(what, Box::pin(call)).await;
            let fault = result.as_ref().err();
            // The next calls wait at the gate, and the batch may not end before the deadline does.
            let throttled = fault.filter(|it| it.slow_down.is_some());
            let _ = SCOPE.try_with(|scope| scope.note(throttled.cloned()));
            announce(&|step| Event::Wrote { step, call: what.to_owned(), fault: fault.cloned() });
            result
        };
        self.admit(what, announced).await
    }
}

async fn once<T>(what: &str, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let silent = |_| Err(Fault::transient(format!("no answer in {}s", CALL_TIMEOUT.as_secs())));
    let result = timeout(CALL_TIMEOUT, call).await.unwrap_or_else(silent);
    tracing::debug!(fault = ?result.as_ref().err(), "{what}");
    result.map_err(|fault| Fault { message: format!("{}: {fault}", label(what)), ..fault })
}

/// A batch's description lists hundreds of ids. Its failure names only the action.
fn label(what: &str) -> &str {
    match what.split_once(' ') {
        Some((action, rest)) if rest.split(' ').count() > MOST_WORDS_IN_A_LABEL => action,
        _ => what,
    }
}
