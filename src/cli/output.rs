//! Standard output and standard error. A closed pipe or a full disk must not cause a panic.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use miette::{GraphicalReportHandler, GraphicalTheme};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use super::failure::Error;
use crate::cluster::TargetError;
use crate::report::{Command, Format, Problem, Report, escape, github};
use crate::sink::STDERR;

pub fn start_logging(verbose: u8) {
    let level = ["warn", "info"].get(usize::from(verbose)).unwrap_or(&"debug");
    let selector = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level));
    // The libraries' own logs can hold tokens, and the bodies of Secrets.
    let only_ours = filter_fn(|event| event.target().starts_with("lastout"));
    let lines = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_target(false)
        .with_writer(|| LogLine);
    let _ = tracing_subscriber::registry().with(selector).with(only_ours).with(lines).try_init();
}

struct LogLine;

impl Write for LogLine {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        note(&(escape::line(String::from_utf8_lossy(event).trim_end()) + "\n"));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// To standard error. It never waits for the reader.
pub fn note(text: &str) {
    STDERR.put(text);
}

/// Prints a result, however long its reader takes, and makes a failure show in the exit code.
pub fn print(text: &str, exit_code: u8) -> ExitCode {
    STDERR.flush();
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        // A reader that has left, such as `head`, has what it wanted.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            note(&format!("lastout: cannot write the result to standard output: {error}\n"));
            exit_code.max(1).into()
        }
        _ => exit_code.into(),
    }
}

/// Ends a command whose result is plain text.
pub fn print_or_explain(result: Result<String, Error>) -> ExitCode {
    result.map_or_else(
        |failure| {
            explain(&failure);
            failure.exit_code().into()
        },
        |text| print(&text, 0),
    )
}

/// Ends a run whose command line could not be read, or asked only for help.
pub fn usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        let text = error.render();
        return print(
            &if console::colors_enabled() { text.ansi().to_string() } else { text.to_string() },
            0,
        );
    }
    let text = error.to_string();
    note(&escape::lines(&text));
    let failure = Error::from(TargetError::usage(
        text.lines().next().unwrap_or_default(),
        "see `lastout --help`",
    ));
    conclude(&mut Report::new(Command::Unknown), Some(&failure));
    failure.exit_code().into()
}

/// Ends a command with its report, in whatever way it has ended.
pub fn finish(mut report: Report, ended: Result<(), Error>, format: Format) -> ExitCode {
    let failure = ended.err();
    conclude(&mut report, failure.as_ref());
    // The advice says more, and must come last.
    failure.iter().filter(|_| report.advice.is_some()).for_each(explain);
    let exit_code = print(&report.render(format, console::colors_enabled()), report.exit_code);
    failure.iter().filter(|_| report.advice.is_none()).for_each(explain);
    if format != Format::Text {
        note(&report.advice_as_text());
    }
    exit_code
}

fn conclude(report: &mut Report, failure: Option<&Error>) {
    report.conclude(failure.map(|failure| (Problem::new(failure), failure.exit_code())));
    if github::is_running() {
        if let Err(error) = github::publish(report) {
            tracing::warn!("cannot write the step's outputs or summary: {error}");
        }
        note(&github::annotations(report));
    }
}

pub fn explain(failure: &Error) {
    let is_terminal = io::stderr().is_terminal();
    let theme =
        if is_terminal { GraphicalTheme::unicode_nocolor() } else { GraphicalTheme::none() };
    let width = console::Term::stderr().size_checked().map_or(100, |(_, columns)| columns.into());
    let handler =
        GraphicalReportHandler::new_themed(theme).with_width(width).with_wrap_lines(is_terminal);
    let mut text = String::new();
    if handler.with_links(false).render_report(&mut text, failure).is_err() {
        text = failure.to_string();
    }
    note(&escape::lines(&text));
}
