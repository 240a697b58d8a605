//! A report for a pull request or a job's summary. What matters most comes first, since a long one
//! is cut from the end.

use super::document::{Fate, Item, Problem, Report};
use super::escape::markdown;
use super::{graph, text};

pub fn render(report: &Report) -> String {
    let heading = text::heading(report).unwrap_or_else(|| "lastout".to_owned());
    let mut blocks =
        vec![format!("### {}", markdown(&heading)), format!("**{}**", markdown(&report.summary))];
    if let Some(error) = &report.error {
        let help = |problem: &Problem| {
            problem
                .help
                .as_ref()
                .map(|help| format!(" Next: {}", markdown(help)))
                .unwrap_or_default()
        };
        blocks.extend(error.help.is_some().then(|| help(error).trim().to_owned()));
        blocks.extend(list(
            error.related.iter().map(|it| format!("{}.{}", markdown(&it.message), help(it))),
        ));
    }
    if !report.steps.is_empty() {
        blocks.push(format!("```mermaid\n{}```", graph::mermaid(report)));
    }
    if report.has_run() {
        let rows = report.steps.iter().map(|step| {
            let seconds = format!("{:.1}", step.seconds.unwrap_or_default());
            [step.name.clone(), step.outcome.name().to_owned(), seconds, text::result(step)]
        });
        blocks.extend(table(["Step", "Outcome", "Seconds", "Detail"], rows));
    }

    for machine in &report.machines {
        let obstacles = machine.obstacles.iter().map(|it| {
            format!(
                "{}{}. Next: {}",
                it.what,
                text::since(it.since, report.now.kubernetes),
                it.advice
            )
        });
        let events = machine
            .events
            .iter()
            .map(|event| format!("Event: {}", text::happening(event, report.now.kubernetes)));
        blocks.push(format!("#### {}", markdown(&format!("{} ({})", machine.id, machine.about))));
        blocks.extend(list(obstacles.chain(events).map(|line| markdown(&line))));
    }

    let of_steps = report
        .steps
        .iter()
        .flat_map(|step| step.items.iter().map(|item| (step.name.clone(), item)));
    let of_clusters = report
        .clusters
        .iter()
        .flat_map(|it| it.items.iter().map(|item| (format!("{} in {}", it.name, it.region), item)));
    let items: Vec<(String, &Item)> = of_steps.chain(of_clusters).collect();
    let place = if report.clusters.is_empty() { "Step" } else { "Cluster" };
    let remaining =
        if report.has_run() || !report.clusters.is_empty() { "Left" } else { "Would go or change" };
    let section =
        |title: &str, body: Option<String>| body.map(|body| format!("#### {title}\n\n{body}"));
    let items_that = |status: Fate| {
        let rows = items.iter().filter(|(_, item)| item.status == status);
        let rows = rows.map(|(place, it)| {
            [place.clone(), it.kind.clone(), it.id.clone(), it.about.clone(), it.reason.clone()]
        });
        table([place, "Kind", "Id", "About", "Reason"], rows)
    };
    let commands = report
        .clusters
        .iter()
        .filter_map(|cluster| Some(format!("`{}`", cluster.command.as_ref()?)));
    let warnings = report
        .steps
        .iter()
        .flat_map(|step| &step.warnings)
        .chain(&report.warnings)
        .map(|warning| markdown(warning));
    blocks.extend(section("Blocked", items_that(Fate::Blocked)));
    blocks.extend(section("To clean up", list(commands)));
    blocks.extend(section(remaining, items_that(Fate::Remaining)));
    blocks.extend(section("Notes", list(warnings)));
    blocks.extend(section("Kept", items_that(Fate::Kept)));
    if let Some(vpc) = &report.vpc {
        let rows = vpc.holders.iter().flat_map(|holder| {
            holder
                .items
                .iter()
                .map(|it| [&holder.maker, &it.kind, &it.id, &it.about].map(String::clone))
        });
        blocks.extend(section(
            &format!("Kept in {}", markdown(&vpc.id)),
            table(["By", "Kind", "Id", "About"], rows),
        ));
    }
    blocks.extend(section("Done", items_that(Fate::Done)));
    blocks.join("\n\n") + "\n"
}

fn list(entries: impl Iterator<Item = String>) -> Option<String> {
    Some(entries.map(|entry| format!("- {entry}")).collect::<Vec<_>>().join("\n"))
        .filter(|list| !list.is_empty())
}

fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Option<String> {
    let rows: Vec<_> = rows
        .map(|cells| format!("| {} |", cells.map(|cell| markdown(&cell)).join(" | ")))
        .collect();
    (!rows.is_empty())
        .then(|| format!("| {} |\n|{}\n{}", header.join(" | "), "---|".repeat(N), rows.join("\n")))
}
