//! What every command that goes on the network needs: a runtime, signals, progress and a journal.

use std::cell::Cell;
use std::io;
use std::path::Path;

use super::failure::Failure;
use super::signals::Signals;
use crate::clock::Clock;
use crate::engine::{self, Dag, Event, Events, Policy, StepReport};
use crate::report::{Journal, Progress};
use crate::run::Run;
use crate::sink::STDERR;
use crate::target::TargetError;
use crate::words::counted;

pub struct Session {
    pub clock: Clock,
    events: Events,
    progress: Progress,
    journal: Option<Journal>,
    signals: Signals,
}

impl Session {
    /// After a signal, `work` is expected to wind up at once, and the signal is the result.
    pub fn run(
        journal: Option<&Path>,
        work: impl AsyncFnOnce(&Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (signals, clock) = (Signals::listen().map_err(cannot_start)?, Clock::start());
        let progress = Progress::start().map_err(cannot_start)?;
        let journal = journal.map(|path| open(path, &clock)).transpose()?;
        let session = Self {
            clock,
            events: events(journal.clone(), progress.clone()),
            progress,
            journal,
            signals,
        };
        // One thread, so that what a watch allocates can reuse what a list has freed.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(cannot_start)?;
        let ended = runtime.block_on(Box::pin(work(&session)));
        // A credential plugin or a read of standard input may never return.
        runtime.shutdown_background();
        session.progress.flush();
        session.signals.failure().map_or(ended, Err)
    }

    /// For reads outside any step: retried by `policy`, within its deadline.
    pub async fn look<T>(
        &self,
        name: &str,
        policy: Policy,
        reads: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let seen = self.unless_interrupted(engine::within(name, policy, &self.events, reads)).await;
        self.progress.flush();
        seen
    }

    pub async fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let ended = self.signals.interrupt.run_until_cancelled(work).await;
        ended.unwrap_or_else(|| Err(TargetError::unverified("interrupted", "run again").into()))
    }

    pub fn is_interrupted(&self) -> bool {
        self.signals.interrupt.is_cancelled()
    }

    pub async fn execute(&self, run: &Run, dag: Dag) -> Vec<StepReport> {
        let mut results = run.carry_out(dag, &self.events, &self.signals.interrupt).await;
        self.progress.flush();
        // In the result, since standard error may be just what nobody reads.
        let unread = Some(STDERR.unwritten_lines()).filter(|lines| *lines > 0);
        let unread = unread.map(|lines| {
            format!("nobody has read {} of progress on standard error", counted(lines, "line"))
        });
        if let Some(last) = results.last_mut() {
            last.warnings
                .extend(self.journal.as_ref().and_then(Journal::gap).into_iter().chain(unread));
        }
        results
    }
}

fn open(path: &Path, clock: &Clock) -> Result<Journal, TargetError> {
    Journal::open(path, clock.clone()).map_err(|error| {
        TargetError::usage(
            format!("cannot open {}: {error}", path.display()),
            "check the path given to --events",
        )
    })
}

fn events(journal: Option<Journal>, progress: Progress) -> Events {
    let has_warned = Cell::new(false);
    Events::new(move |event: Event| {
        if let Some(journal) = &journal {
            journal.record(&event);
            // A half-done teardown is worse than a gap in its journal.
            if !has_warned.get()
                && let Some(gap) = journal.gap()
            {
                has_warned.set(true);
                tracing::warn!("{gap}");
            }
        }
        progress.show(event);
    })
}

#[expect(clippy::needless_pass_by_value, reason = "the shape that `map_err` takes")]
fn cannot_start(error: io::Error) -> TargetError {
    TargetError::unverified(
        format!("cannot start: {error}"),
        "check the limits on threads and open files",
    )
}
