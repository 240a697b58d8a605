//! The front end of a real run: progress and the prompt on the terminal, and the journal's file.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use futures::future::LocalBoxFuture;

use super::failure::Error;
use super::output::note;
use super::prompt::confirm;
use super::session::{FrontEnd, Session};
use super::signals::Signals;
use crate::clock::Clock;
use crate::cluster::{Host, Identity, TargetError};
use crate::engine::Event;
use crate::report::{Format, Journal, Progress, Report};
use crate::sink::STDERR;
use crate::words::counted;

/// Gives `work` this process's signals, streams and network. After a signal it is expected to wind
/// up at once, and the signal is the result.
pub fn run(
    journal: Option<&Path>,
    work: impl AsyncFnOnce(&Session) -> Result<(), Error>,
) -> Result<(), Error> {
    crate::cluster::check_sdk_files()?;
    let (signals, host) = (Signals::listen().map_err(cannot_start)?, Host::detect());
    let progress = Progress::start().map_err(cannot_start)?;
    let journal = journal.map(|path| open(path, &host.clock)).transpose()?;
    let session = Session::new(
        host,
        Rc::new(Stdio { progress, journal, has_warned: Cell::new(false) }),
        signals,
    );
    // One thread, so that what a watch allocates can reuse what a list has freed.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let ended = runtime.block_on(Box::pin(work(&session)));
    // A credential plugin or a read of standard input may never return.
    runtime.shutdown_background();
    session.end(ended)
}

struct Stdio {
    progress: Progress,
    journal: Option<Journal>,
    has_warned: Cell<bool>,
}

impl FrontEnd for Stdio {
    fn show(&self, event: Event) {
        if let Some(journal) = &self.journal {
            journal.record(&event);
            // A half-done teardown is worse than a gap in its journal.
            if let Some(gap) = journal.gap().filter(|_| !self.has_warned.replace(true)) {
                tracing::warn!("{gap}");
            }
        }
        self.progress.show(event);
    }

    fn preview(&self, report: &Report) {
        note(&(report.render(Format::Text, console::colors_enabled_stderr()) + "\n"));
    }

    fn note(&self, text: &str) {
        note(text);
    }

    fn flush(&self) {
        self.progress.flush();
    }

    fn gaps(&self) -> Vec<String> {
        let unread = Some(STDERR.unwritten_lines()).filter(|lines| *lines > 0);
        let unread = unread.map(|lines| {
            format!("nobody has read {} of progress on standard error", counted(lines, "line"))
        });
        self.journal.as_ref().and_then(Journal::gap).into_iter().chain(unread).collect()
    }

    fn confirm<'a>(&'a self, cluster: &'a Identity) -> LocalBoxFuture<'a, Result<(), Error>> {
        Box::pin(confirm(cluster))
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

#[expect(clippy::needless_pass_by_value, reason = "the shape that `map_err` takes")]
fn cannot_start(error: io::Error) -> TargetError {
    TargetError::unverified(
        format!("cannot start: {error}"),
        "check the limits on threads and open files",
    )
}
