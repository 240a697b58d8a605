//! The front end of a real run: progress and the prompt on the terminal, and the journal's file.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use async_trait::async_trait;
use console::Term;

use super::output::note;
use super::prompt::confirm;
use super::signals;
use crate::clock::Clock;
use crate::cluster::{Host, Identity, TargetError};
use crate::engine::Event;
use crate::ops::{Error, FrontEnd, Session};
use crate::report::{Format, Journal, Progress, Report, Style, columns};
use crate::sink::STDERR;
use crate::words::counted;

/// Runs `work` to its end, in a session that has this process's signals, streams and network. After
/// a signal, `work` is expected to wind up at once.
pub fn run<T>(
    journal: Option<&Path>,
    lists_all: bool,
    work: impl AsyncFnOnce(&Session) -> T,
) -> Result<T, Error> {
    crate::cluster::check_sdk_files()?;
    let interrupt = signals::listen().map_err(cannot_start)?;
    let host = Host::detect();
    let progress = Progress::start().map_err(cannot_start)?;
    let journal = journal.map(|path| open(path, &host.clock)).transpose()?;
    let terminal = Terminal { progress, journal, lists_all, has_warned: Cell::new(false) };
    let session = Session::new(host, Rc::new(terminal), interrupt);
    // One thread, so that what a watch allocates can reuse what a list has freed.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let ended = runtime.block_on(Box::pin(work(&session)));
    // A credential plugin or a read of standard input may never return.
    runtime.shutdown_background();
    Ok(ended)
}

struct Terminal {
    progress: Progress,
    journal: Option<Journal>,
    lists_all: bool,
    /// Whether a gap in the journal has been logged, which is done only once.
    has_warned: Cell<bool>,
}

#[async_trait(?Send)]
impl FrontEnd for Terminal {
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
        let style = Style {
            has_colour: console::colors_enabled_stderr(),
            lists_all: self.lists_all,
            width: columns(&Term::stderr()),
        };
        self.note(&(report.render(Format::Text, style) + "\n"));
    }

    fn note(&self, text: &str) {
        note(text);
        // A live line that starts next is drawn by another thread, and must not come first.
        STDERR.flush();
    }

    fn flush(&self) {
        self.progress.flush();
    }

    fn gaps(&self) -> Vec<String> {
        let lines = STDERR.unwritten_lines();
        let unread = (lines > 0).then(|| {
            format!("nobody has read {} of progress on standard error", counted(lines, "line"))
        });
        self.journal.as_ref().and_then(Journal::gap).into_iter().chain(unread).collect()
    }

    async fn confirm(&self, cluster: &Identity) -> Result<(), Error> {
        confirm(cluster).await
    }
}

fn open(path: &Path, clock: &Clock) -> Result<Journal, TargetError> {
    Journal::open(path, clock.clone()).map_err(|error| {
        let message = format!("cannot open {}: {error}", path.display());
        TargetError::usage(message, "check the path given to --events")
    })
}

#[expect(clippy::needless_pass_by_value, reason = "the shape that `map_err` takes")]
fn cannot_start(error: io::Error) -> TargetError {
    let help = "check the limits on threads and open files";
    TargetError::unverified(format!("cannot start: {error}"), help)
}
