//! What every command that goes on the network needs: a runtime, signals, progress and a journal.

use std::cell::Cell;
use std::io;
use std::path::Path;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::failure::Failure;
use crate::engine::{self, Dag, Event, Events, Policy, StepReport};
use crate::report::{Journal, Progress};
use crate::target::TargetError;

pub struct Session {
    events: Events,
    progress: Progress,
    interrupt: CancellationToken,
}

impl Session {
    /// After a signal, `work` is expected to wind up at once, and the signal is the result.
    pub fn run(
        journal: Option<&Path>,
        work: impl AsyncFnOnce(&Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let progress = Progress::start().map_err(cannot_start)?;
        let events = events(journal, progress.clone())?;
        let session = Self { events, progress, interrupt: CancellationToken::new() };
        // One thread, so that what a watch allocates can reuse what a list has freed.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(cannot_start)?;
        let ended = runtime.block_on(async {
            let mut interrupts = signal(SignalKind::interrupt()).map_err(cannot_start)?;
            let mut terminations = signal(SignalKind::terminate()).map_err(cannot_start)?;
            let mut work = Box::pin(work(&session));
            let (name, exit_code) = tokio::select! {
                ended = &mut work => return ended,
                _ = interrupts.recv() => ("SIGINT", 130),
                _ = terminations.recv() => ("SIGTERM", 143),
            };
            session.interrupt.cancel();
            let _ = work.await;
            Err(Failure::Interrupted { name, exit_code })
        });
        // A credential plugin or a read of standard input may never return.
        runtime.shutdown_background();
        session.progress.flush();
        ended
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
        let ended = self.interrupt.run_until_cancelled(work).await;
        ended.unwrap_or_else(|| Err(TargetError::unverified("interrupted", "run again").into()))
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_cancelled()
    }

    pub async fn execute(&self, dag: Dag) -> Vec<StepReport> {
        let results = engine::run(dag, &self.events, &self.interrupt).await;
        self.progress.flush();
        results
    }
}

fn events(journal: Option<&Path>, progress: Progress) -> Result<Events, TargetError> {
    let open = |path: &Path| {
        let unusable = |error| {
            TargetError::usage(
                format!("cannot open {}: {error}", path.display()),
                "check the path given to --events",
            )
        };
        Journal::open(path).map_err(unusable)
    };
    let (journal, has_failed) = (journal.map(open).transpose()?, Cell::new(false));
    Ok(Events::new(move |event: Event| {
        // A half-done teardown is worse than a gap in its journal.
        if let Some(Err(error)) = journal.as_ref().map(|journal| journal.record(&event))
            && !has_failed.replace(true)
        {
            tracing::warn!("cannot write to the --events file, which will be incomplete: {error}");
        }
        progress.show(event);
    }))
}

#[expect(clippy::needless_pass_by_value, reason = "the shape that `map_err` takes")]
fn cannot_start(error: io::Error) -> TargetError {
    TargetError::unverified(
        format!("cannot start: {error}"),
        "check the limits on threads and open files",
    )
}
