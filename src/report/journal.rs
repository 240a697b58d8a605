//! `--events`: JSON Lines, with each write on file before it is sent.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use jiff::Timestamp;
use serde_json::json;

use super::document::VERSION;
use super::escape;
use crate::engine::{Class, Event, Outcome};

pub struct Journal(File);

impl Journal {
    pub fn open(path: &Path) -> io::Result<Self> {
        OpenOptions::new().create(true).append(true).open(path).map(Self)
    }

    pub fn record(&self, event: &Event) -> io::Result<()> {
        let mut entry = match event {
            Event::Started { step } => json!({"event": "step_started", "step": step}),
            Event::Writing { step, call } => {
                json!({"event": "write_started", "step": step, "call": call})
            }
            Event::Wrote { step, call, fault } => {
                let error = fault
                    .as_ref()
                    .filter(|fault| fault.class != Class::Gone)
                    .map(|fault| &fault.message);
                json!({"event": "write_ended", "step": step, "call": call, "ok": error.is_none(), "error": error})
            }
            Event::Warning { step, text } => {
                json!({"event": "warning", "step": step, "text": text})
            }
            Event::Ended(report) => {
                json!({"event": "step_ended", "step": report.step, "ok": report.outcome == Outcome::Done})
            }
            Event::Observed { .. } | Event::Acting { .. } | Event::Retrying { .. } => return Ok(()),
        };
        if let Some(fields) = entry.as_object_mut() {
            fields.extend([
                ("version".to_owned(), json!(VERSION)),
                ("time".to_owned(), json!(Timestamp::now())),
            ]);
        }
        // In one call, so that two runs that share the file do not mix their lines.
        (&self.0).write_all(escape::json(&format!("{entry}\n")).as_bytes())
    }
}
