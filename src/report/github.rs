//! The report under GitHub Actions: the step's outputs, annotations for blockers, and the job's
//! summary.

use std::env;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;

use super::document::{Fate, Item, Outcome, Report, Totals};
use super::escape::workflow;
use super::format::Format;
use super::style::Style;

/// GitHub drops a step's whole summary above 1 MiB.
const LARGEST_SUMMARY: usize = (1 << 20) - 1024;
/// GitHub shows ten annotations of a kind for each step, each of at most 4,096 characters.
const MOST_ANNOTATIONS: usize = 10;
const LONGEST_ANNOTATION: usize = 2000;
const CUT: &str = "\n\n*Cut short for GitHub's size limit. The JSON report has the rest.*\n";

/// Whether this process runs under GitHub Actions.
pub fn is_running() -> bool {
    env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// The workflow commands that annotate the run with what went wrong, one to a line.
pub fn annotations(report: &Report) -> String {
    let level = if report.exit_code == 0 { "warning" } else { "error" };
    let summary = (report.exit_code != 0).then(|| report.summary.clone());
    let problems = report.error.iter().flat_map(|it| &it.related).map(|it| it.message.clone());
    let runs = report.reaped.iter().filter_map(|reaped| {
        let run = reaped.report.as_ref().filter(|run| !run.clean)?;
        Some(format!("{}: {}", reaped.cluster, run.summary))
    });
    let with_reason = |item: &Item| format!("{}: {}", item.id, item.reason);
    let blocked = report.items().filter(|item| item.status == Fate::Blocked).map(with_reason);
    let failed = report.all_steps().filter(|step| step.outcome == Outcome::Failed);
    let failed = failed.flat_map(|step| {
        let cause = step.cause.iter().map(|cause| format!("step {}: {cause}", step.name));
        cause.chain(step.items_with(Fate::Remaining).map(with_reason))
    });
    let messages = summary.into_iter().chain(problems).chain(runs).chain(blocked).chain(failed);
    let command = |message: String| {
        let message: String = message.chars().take(LONGEST_ANNOTATION).collect();
        format!("::{level} title=lastout::{}\n", workflow(&message))
    };
    messages.take(MOST_ANNOTATIONS).map(command).collect()
}

/// Writes the JSON report, the step's outputs and the job's summary. It writes every file that it
/// can, and returns the first failure.
pub fn publish(report: &Report, style: Style) -> io::Result<()> {
    let folder = env::var_os("RUNNER_TEMP").map_or_else(env::temp_dir, PathBuf::from);
    let path = folder.join(format!("lastout-{:016x}.json", fastrand::u64(..)));
    let saved = fs::write(&path, report.render(Format::Json, style));
    let path = path.to_str().filter(|path| saved.is_ok() && !path.contains(['\n', '\r']));
    let path = path.unwrap_or_default();
    let Report { clean, totals: Totals { terminated, remaining, .. }, .. } = report;
    let outputs = append("GITHUB_OUTPUT", |_| {
        format!("clean={clean}\nterminated={terminated}\nremaining={remaining}\nreport={path}\n")
    });
    let summary = append("GITHUB_STEP_SUMMARY", |used| {
        cut(report.render(Format::Markdown, style), LARGEST_SUMMARY.saturating_sub(used))
    });
    saved.and(outputs).and(summary)
}

/// Appends to the file that `variable` names, if any. `text` is given the size that the file has.
fn append(variable: &str, text: impl FnOnce(usize) -> String) -> io::Result<()> {
    let Some(path) = env::var_os(variable).filter(|path| !path.is_empty()) else { return Ok(()) };
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    let used = file.metadata()?.len().try_into().unwrap_or(usize::MAX);
    file.write_all(text(used).as_bytes())
}

fn cut(mut text: String, room: usize) -> String {
    if text.len() <= room {
        return text;
    }
    let Some(room) = room.checked_sub(CUT.len()) else { return String::new() };
    text.truncate(text.floor_char_boundary(room));
    text.truncate(text.rfind('\n').unwrap_or(0));
    text + CUT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_is_cut_at_a_line_and_within_its_room() {
        let text = "| é |\n".repeat(100);
        assert_eq!(cut(text.clone(), text.len()), text);
        for room in 0..text.len() {
            let short = cut(text.clone(), room);
            assert!(short.len() <= room);
            assert!(
                short.is_empty()
                    || short.strip_suffix(CUT).unwrap().lines().all(|line| line == "| é |")
            );
        }
    }
}
