//! Draws a plan's steps as a graph, for Graphviz or Mermaid.

use std::collections::BTreeMap;

use super::document::{Fate, Outcome, Report, Step};
use super::escape;
use super::summary::by_kind;

pub fn dot(report: &Report) -> String {
    let nodes = report.steps.iter().enumerate().map(|(at, step)| {
        let style = if step.added { ", style=dashed" } else { "" };
        format!("s{at} [label=\"{}\"{style}]", label(step, escape::dot).join("\\n"))
    });
    let edges = edges(report).map(|(from, to)| format!("s{from} -> s{to}"));
    format!("digraph plan {{\n    node [shape=box]\n{}}}\n", indented(nodes.chain(edges)))
}

pub fn mermaid(report: &Report) -> String {
    let labels = report.steps.iter().map(|step| label(step, escape::mermaid).join("<br>"));
    let nodes = labels.enumerate().map(|(at, label)| format!("s{at}[\"{label}\"]"));
    let edges = edges(report).map(|(from, to)| format!("s{from} --> s{to}"));
    let styles = report.steps.iter().enumerate().filter_map(|(at, step)| match step.outcome {
        Outcome::Failed => Some(format!("style s{at} stroke:red,stroke-width:3px")),
        _ => step.added.then(|| format!("style s{at} stroke-dasharray:4")),
    });
    format!("flowchart TD\n{}", indented(nodes.chain(edges).chain(styles)))
}

/// The lines of a step's box, each passed through `escape`.
fn label(step: &Step, escape: fn(&str) -> String) -> Vec<String> {
    let action = (step.action != step.name).then_some(step.action);
    let items = by_kind(step.items.iter().filter(|item| item.status != Fate::Kept));
    let outcome = (step.outcome != Outcome::Planned).then(|| step.outcome_in_words());
    let lines = [Some(&*step.name), action, Some(&items), outcome];
    lines.into_iter().flatten().filter(|line| !line.is_empty()).map(escape).collect()
}

/// Each dependency, as the places of the earlier and the later step.
fn edges(report: &Report) -> impl Iterator<Item = (usize, usize)> {
    let steps = || report.steps.iter().enumerate();
    let places: BTreeMap<_, _> = steps().map(|(at, step)| (&step.name, at)).collect();
    let pairs = steps().flat_map(|(to, step)| step.after.iter().map(move |from| (from, to)));
    pairs.filter_map(move |(from, to)| Some((*places.get(from)?, to)))
}

fn indented(lines: impl Iterator<Item = String>) -> String {
    lines.flat_map(|line| ["    ".to_owned(), line, "\n".to_owned()]).collect()
}
