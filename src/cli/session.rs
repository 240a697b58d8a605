//! What every command that goes on the network needs: a host, signals, and somebody to tell.
//!
//! It touches none of them but through what it is given, so the simulator can run all above it.

use std::rc::Rc;

use futures::future::LocalBoxFuture;

use super::failure::Error;
use super::signals::Signals;
use crate::cluster::{Host, Identity, TargetError};
use crate::engine::{self, Event, Events, Policy, StepReport};
use crate::report::Report;
use crate::run::{Execution, Run, Steps};

/// Whoever follows a run. Only `confirm` may wait for them.
pub trait FrontEnd {
    fn show(&self, event: Event);

    /// Shows what a run is about to do.
    fn preview(&self, report: &Report);
    fn note(&self, text: &str);

    /// Keeps later output from mixing with the events so far.
    fn flush(&self);

    /// What could not be shown or recorded.
    fn gaps(&self) -> Vec<String>;

    fn confirm<'a>(&'a self, cluster: &'a Identity) -> LocalBoxFuture<'a, Result<(), Error>>;
}

pub struct Session {
    pub host: Host,
    pub front_end: Rc<dyn FrontEnd>,
    events: Events,
    signals: Signals,
}

impl Session {
    pub fn new(host: Host, front_end: Rc<dyn FrontEnd>, signals: Signals) -> Self {
        let listener = Rc::clone(&front_end);
        Self { host, front_end, events: Events::new(move |event| listener.show(event)), signals }
    }

    /// For one of several runs side by side. Its steps are shown under this name.
    pub fn beside(&self, name: String) -> Self {
        let listener = Rc::clone(&self.front_end);
        Self {
            host: self.host.clone(),
            front_end: Rc::clone(&self.front_end),
            events: Events::new(move |event| listener.show(event.of_run(&name))),
            signals: self.signals.clone(),
        }
    }

    /// A signal overrides how the command has ended.
    pub fn end(self, ended: Result<(), Error>) -> Result<(), Error> {
        self.front_end.flush();
        self.signals.failure().map_or(ended, Err)
    }

    /// For reads outside any step: retried by `policy`, within its deadline.
    pub async fn read<T>(
        &self,
        name: &str,
        policy: Policy,
        reads: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let seen = self.unless_interrupted(engine::within(name, policy, &self.events, reads)).await;
        self.front_end.flush();
        seen
    }

    pub async fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let ended = self.signals.interrupt.run_until_cancelled(work).await;
        ended.unwrap_or_else(|| Err(TargetError::unverified("interrupted", "run again").into()))
    }

    pub fn is_interrupted(&self) -> bool {
        self.signals.interrupt.is_cancelled()
    }

    /// Runs the steps, as far as `finish`.
    pub async fn execute<'a>(&'a self, run: &'a Run, steps: Steps) -> Execution<'a> {
        Execution::start(run, steps, &self.events, &self.signals.interrupt).await
    }

    /// Runs whatever steps remain, and returns a report for each.
    pub async fn results(&self, execution: Execution<'_>) -> Vec<StepReport> {
        let mut results = execution.end().await;
        self.front_end.flush();
        // In the result, since standard error may be just what nobody reads.
        if let Some(last) = results.last_mut() {
            last.warnings.extend(self.front_end.gaps());
        }
        results
    }
}
