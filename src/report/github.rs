//! Under GitHub Actions: the step's outputs, annotations for blockers, and the job's summary.

use std::env;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::document::{Fate, Outcome, Report};
use super::escape::workflow;
use super::format::Format;
use super::style::Style;

/// GitHub drops a step's whole summary above 1 MiB.
const LARGEST_SUMMARY: usize = (1 << 20) - 1024;
/// It shows ten annotations of a kind for each step, each of at most 4,096 characters.
const MOST_ANNOTATIONS: usize = 10;
const LONGEST_ANNOTATION: usize = 2000;
const CUT: &str = "\n\n*Cut short for GitHub's size limit. The JSON report has the rest.*\n";

pub fn is_running() -> bool {
    env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// Workflow commands, one to a line.
pub fn annotations(report: &Report) -> String {
    let level = if report.exit_code == 0 { "warning" } else { "error" };
    let problems =
        report.error.iter().flat_map(|error| &error.related).map(|problem| problem.message.clone());
    let runs = report.reaped.iter().filter_map(|it| {
        Some(format!("{}: {}", it.cluster, it.report.as_ref().filter(|run| !run.clean)?.summary))
    });
    let blocked = report
        .items()
        .filter(|item| item.status == Fate::Blocked)
        .map(|item| format!("{}: {}", item.id, item.reason));
    let failed =
        report.all_steps().filter(|step| step.outcome == Outcome::Failed).flat_map(|step| {
            let awaited = step
                .items
                .iter()
                .filter(|item| item.status == Fate::Remaining)
                .map(|it| format!("{}: {}", it.id, it.reason));
            step.cause.iter().map(|cause| format!("step {}: {cause}", step.name)).chain(awaited)
        });
    let messages = (report.exit_code != 0)
        .then(|| report.summary.clone())
        .into_iter()
        .chain(problems)
        .chain(runs)
        .chain(blocked)
        .chain(failed);
    let command = |message: String| {
        let message: String = message.chars().take(LONGEST_ANNOTATION).collect();
        format!("::{level} title=lastout::{}\n", workflow(&message))
    };
    messages.take(MOST_ANNOTATIONS).map(command).collect()
}

/// Writes every file that it can, and returns the first failure.
pub fn publish(report: &Report, style: Style) -> io::Result<()> {
    let folder = env::var_os("RUNNER_TEMP").map_or_else(env::temp_dir, PathBuf::from);
    let path = folder.join(format!("lastout-{:016x}.json", fastrand::u64(..)));
    let saved = fs::write(&path, report.render(Format::Json, style));
    let path = saved
        .as_ref()
        .ok()
        .and(path.to_str())
        .filter(|path| !path.contains(['\n', '\r']))
        .unwrap_or_default();
    let (clean, totals) = (report.clean, &report.totals);
    let outputs = append("GITHUB_OUTPUT", |_| {
        format!(
            "clean={clean}\nterminated={}\nremaining={}\nreport={path}\n",
            totals.terminated, totals.remaining
        )
    });
    let summary = append("GITHUB_STEP_SUMMARY", |used| {
        cut(report.render(Format::Markdown, style), LARGEST_SUMMARY.saturating_sub(used))
    });
    saved.and(outputs).and(summary)
}

/// `text` is given the size that the file already has.
fn append(variable: &str, text: impl FnOnce(usize) -> String) -> io::Result<()> {
    let Some(path) = env::var_os(variable).filter(|path| !path.is_empty()) else { return Ok(()) };
    let mut file = OpenOptions::new().create(true).append(true).open(Path::new(&path))?;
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
