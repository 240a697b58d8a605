//! The steps as a graph.

use std::collections::BTreeMap;

use super::document::{Fate, Outcome, Report, Step};
use super::escape;
use super::summary::by_kind;

pub fn dot(report: &Report) -> String {
    let nodes = report.steps.iter().enumerate().map(|(at, step)| {
        let label: Vec<_> = label(step).map(|line| escape::dot(&line)).collect();
        format!(
            "s{at} [label=\"{}\"{}]",
            label.join("\\n"),
            if step.added { ", style=dashed" } else { "" }
        )
    });
    let edges = edges(report).map(|(from, to)| format!("s{from} -> s{to}"));
    format!("digraph plan {{\n    node [shape=box]\n{}}}\n", indented(nodes.chain(edges)))
}

pub fn mermaid(report: &Report) -> String {
    let nodes = report.steps.iter().enumerate().map(|(at, step)| {
        let label: Vec<_> = label(step).map(|line| escape::mermaid(&line)).collect();
        format!("s{at}[\"{}\"]", label.join("<br>"))
    });
    let edges = edges(report).map(|(from, to)| format!("s{from} --> s{to}"));
    let styles = report.steps.iter().enumerate().filter_map(|(at, step)| match step.outcome {
        Outcome::Failed => Some(format!("style s{at} stroke:red,stroke-width:3px")),
        _ => step.added.then(|| format!("style s{at} stroke-dasharray:4")),
    });
    format!("flowchart TD\n{}", indented(nodes.chain(edges).chain(styles)))
}

fn label(step: &Step) -> impl Iterator<Item = String> {
    let action = Some(step.action).filter(|action| *action != step.name);
    let items = by_kind(step.items.iter().filter(|item| item.status != Fate::Kept));
    let outcome = (step.outcome != Outcome::Planned).then(|| step.outcome_in_words());
    let lines = [
        Some(step.name.clone()),
        action.map(str::to_owned),
        Some(items),
        outcome.map(str::to_owned),
    ];
    lines.into_iter().flatten().filter(|line| !line.is_empty())
}

fn edges(report: &Report) -> impl Iterator<Item = (usize, usize)> {
    let index: BTreeMap<_, _> =
        report.steps.iter().enumerate().map(|(at, step)| (&step.name, at)).collect();
    let pairs = report
        .steps
        .iter()
        .enumerate()
        .flat_map(|(to, step)| step.after.iter().map(move |from| (from, to)));
    pairs.filter_map(move |(from, to)| Some((*index.get(from)?, to)))
}

fn indented(lines: impl Iterator<Item = String>) -> String {
    lines.flat_map(|line| ["    ".to_owned(), line, "\n".to_owned()]).collect()
}
