//! The journal that `--events` asks for: JSON Lines, with each write on file before it is sent.

use std::fs::OpenOptions;
use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::document::VERSION;
use super::escape;
use crate::clock::Clock;
use crate::engine::{Class, Event, Outcome};
use crate::sink::Sink;
use crate::words::counted;

/// The `--events` file, to which a run's steps, writes and warnings are appended as JSON Lines.
#[derive(Clone)]
pub struct Journal {
    file: Sink,
    clock: Clock,
}

impl Journal {
    pub(crate) fn open(path: &Path, clock: Clock) -> Result<Self, String> {
        let path = path.to_owned();
        let file = Sink::start(move || OpenOptions::new().create(true).append(true).open(path));
        file.flush();
        file.error().map_or(Ok(Self { file, clock }), Err)
    }

    /// A message that says why the journal is incomplete so far, if it is.
    pub(crate) fn gap(&self) -> Option<String> {
        let lines = self.file.unwritten_lines();
        let unread = (lines > 0).then(|| format!("nobody has read {}", counted(lines, "line")));
        let cause = self.file.error().or(unread)?;
        Some(format!("cannot write to the --events file, so the journal is incomplete: {cause}"))
    }

    /// Appends the event. It returns when the entry is written, unless the file's reader has
    /// stopped.
    pub(crate) fn record(&self, event: &Event) {
        let Some(entry) = Self::entry(event, self.clock.now().aws) else { return };
        // The line is written in one call, so that two runs that share the file do not mix their
        // lines.
        self.file.put(&escape::json(&format!("{entry}\n")));
        self.file.flush();
    }

    /// The journal's entry for an event, or `None` for an event that is only progress.
    pub fn entry(event: &Event, time: Timestamp) -> Option<Value> {
        let mut entry = match event {
            Event::Started { step, .. } => json!({"event": "step_started", "step": step}),
            Event::Writing { step, call } => {
                json!({"event": "write_started", "step": step, "call": call})
            }
            Event::Wrote { step, call, fault } => {
                let error =
                    fault.as_ref().filter(|it| it.class != Class::Gone).map(ToString::to_string);
                json!({"event": "write_ended", "step": step, "call": call, "ok": error.is_none(), "error": error})
            }
            Event::Warning { step, text } => {
                json!({"event": "warning", "step": step, "text": text})
            }
            Event::Ended(report) => {
                json!({"event": "step_ended", "step": report.step, "ok": report.outcome == Outcome::Done})
            }
            Event::Observed { .. }
            | Event::Acting { .. }
            | Event::Retrying { .. }
            | Event::Output { .. } => return None,
        };
        let fields = entry.as_object_mut()?;
        fields.extend([("version".to_owned(), json!(VERSION)), ("time".to_owned(), json!(time))]);
        Some(entry)
    }
}
