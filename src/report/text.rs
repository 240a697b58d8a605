//! A report for a terminal or a log. What went wrong comes last, where a cut log still shows it.

use console::Style;
use jiff::Timestamp;

use super::diagnosis::Diagnosis;
use super::document::{Cluster, Command, Fate, Holder, Item, Outcome, Report, Step, Vpc};
use super::escape::line;
use super::summary::by_kind;
use crate::cluster::Standing;
use crate::k8s::Event;
use crate::words::age;

/// Of one maker. A shared VPC can hold thousands.
const MOST_HOLDERS: usize = 20;

struct Page {
    text: String,
    has_colour: bool,
}

pub fn render(report: &Report, has_colour: bool) -> String {
    let mut page = Page { text: String::new(), has_colour };
    // The error itself goes to standard error.
    if report.error.is_some()
        && !report.has_run()
        && (report.was_shown || report.items().next().is_none())
    {
        return page.text;
    }
    if let Some(heading) = heading(report) {
        page.add(Style::new().bold(), &heading);
        page.gap();
    }
    if report.has_run() {
        page.results(report);
    } else if report.command == Command::Validate {
        report.steps.iter().enumerate().for_each(|(at, step)| page.plain(&title(at, step)));
    } else {
        report.steps.iter().enumerate().for_each(|(at, step)| page.preview(at, step));
    }
    report.clusters.iter().for_each(|cluster| page.survey(cluster, report));
    for machine in &report.machines {
        page.diagnosis(machine, report.now.kubernetes);
    }
    report.vpc.iter().for_each(|vpc| page.holders(vpc));
    report.warnings.iter().for_each(|warning| page.warning(warning));
    if report.error.is_none() || report.has_run() {
        page.gap();
        let style = if report.exit_code == 0 || !report.has_run() {
            Style::new()
        } else {
            Style::new().red()
        };
        page.add(style.bold(), &report.summary);
    }
    page.text
}

pub(super) fn heading(report: &Report) -> Option<String> {
    if let Some(scanned) = &report.scanned {
        return Some(format!(
            "Deleted clusters of account {} in {}",
            scanned.account,
            scanned.regions.join(", ")
        ));
    }
    let target = report.target.as_ref()?;
    let state = match target.state {
        Standing::Bypassed if report.command == Command::Verify => "it still exists",
        Standing::Bypassed => "active, but with --aws-only nothing is drained",
        Standing::Gone => "not found in EKS",
        other => other.name(),
    };
    let plan = report
        .plan
        .as_ref()
        .map(|plan| format!("Plan {} ({}) for cluster", plan.name, plan.kind.name()));
    let what =
        plan.filter(|_| report.command != Command::Thaw).unwrap_or_else(|| "Cluster".to_owned());
    Some(format!(
        "{what} {} in {}, account {}: {state}",
        target.cluster, target.region, target.account
    ))
}

fn title(at: usize, step: &Step) -> String {
    let action = Some(step.action).filter(|action| *action != step.name).map(str::to_owned);
    let after = (!step.after.is_empty()).then(|| format!("after {}", step.after.join(", ")));
    let notes: Vec<_> = [action, after, step.added.then(|| "added by lastout".to_owned())]
        .into_iter()
        .flatten()
        .collect();
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) };
    format!("{}. {}{notes}", at + 1, step.name)
}

/// What became of a step, in a few words.
pub(super) fn result(step: &Step) -> String {
    let done = Some(by_kind(step.items.iter().filter(|item| item.status == Fate::Done)))
        .filter(|it| !it.is_empty());
    let cause = step.cause.as_ref().map(|it| {
        if step.outcome == Outcome::Blocked { format!("by step {it}") } else { it.clone() }
    });
    [cause, done].into_iter().flatten().collect::<Vec<_>>().join("; ")
}

pub(super) fn since(time: Option<Timestamp>, now: Timestamp) -> String {
    time.map(|time| format!(" (for {})", age(time, now))).unwrap_or_default()
}

pub(super) fn happening(event: &Event, now: Timestamp) -> String {
    let when = event.time.map(|time| format!("{} ago, ", age(time, now))).unwrap_or_default();
    format!("{when}{}: {}: {}", event.object, event.reason, event.message)
}

impl Page {
    fn preview(&mut self, at: usize, step: &Step) {
        self.add(Style::new().bold(), &title(at, step));
        step.items.iter().for_each(|item| self.item(item));
        step.warnings.iter().for_each(|warning| self.warning(warning));
        if step.items.is_empty() && step.warnings.is_empty() {
            self.add(Style::new().dim(), "   nothing at present");
        }
    }

    fn results(&mut self, report: &Report) {
        let width =
            report.steps.iter().map(|step| step.name.chars().count()).max().unwrap_or(0).min(40);
        for step in &report.steps {
            let style =
                if step.outcome == Outcome::Done { Style::new() } else { Style::new().red() };
            let (outcome, seconds) = (step.outcome.name(), step.seconds.unwrap_or_default());
            self.add(
                style,
                format!("   {:width$}  {outcome:7} {seconds:6.1}s  {}", step.name, result(step))
                    .trim_end(),
            );
        }
        for (title, status) in
            [("Kept", Fate::Kept), ("Left", Fate::Remaining), ("Blocked", Fate::Blocked)]
        {
            let mut items = report.items().filter(|item| item.status == status).peekable();
            if items.peek().is_some() {
                self.gap();
                self.add(Style::new().bold(), title);
                items.for_each(|item| self.item(item));
            }
        }
    }

    fn survey(&mut self, cluster: &Cluster, report: &Report) {
        if report.command == Command::Scan {
            self.gap();
            self.add(Style::new().bold(), &format!("{} in {}", cluster.name, cluster.region));
        }
        for item in &cluster.items {
            let age = item.created.map(|at| format!("{} old", age(at, report.now.aws)));
            let about: Vec<_> = [
                Some(item.kind.clone()),
                Some(item.about.clone()).filter(|it| !it.is_empty()),
                age,
            ]
            .into_iter()
            .flatten()
            .collect();
            self.item(&Item { about: about.join(", "), ..item.clone() });
        }
        if let Some(command) = &cluster.command {
            self.plain(&format!("   To clean up: {command}"));
        }
    }

    fn holders(&mut self, Vpc { id, holders }: &Vpc) {
        if !holders.is_empty() {
            self.gap();
            self.add(
                Style::new().bold(),
                &format!("Kept in {id}, which cannot be deleted while they last"),
            );
        }
        for Holder { maker, items } in holders {
            self.plain(&format!("   by {maker}:"));
            for Item { id, kind, about, .. } in items.iter().take(MOST_HOLDERS) {
                let about = if about.is_empty() { String::new() } else { format!(", {about}") };
                self.add(Style::new().dim(), &format!("     {id} ({kind}{about})"));
            }
            if items.len() > MOST_HOLDERS {
                self.plain(&format!(
                    "     and {} more, which `--format json` lists",
                    items.len() - MOST_HOLDERS
                ));
            }
        }
    }

    fn diagnosis(&mut self, machine: &Diagnosis, now: Timestamp) {
        self.gap();
        self.add(Style::new().bold(), &format!("{} ({})", machine.id, machine.about));
        for it in &machine.obstacles {
            self.add(Style::new().red(), &format!("   ! {}{}", it.what, since(it.since, now)));
            self.plain(&format!("     next: {}", it.advice));
        }
        for event in &machine.events {
            self.add(Style::new().dim(), &format!("   event: {}", happening(event, now)));
        }
    }

    fn item(&mut self, item: &Item) {
        let (style, sign, status) = match item.status {
            Fate::Blocked => (Style::new().red().bold(), '!', "blocked: "),
            Fate::Kept => (Style::new().dim(), '=', "kept: "),
            _ if item.change => (Style::new().yellow(), '~', ""),
            _ => (Style::new(), '-', ""),
        };
        let about =
            if item.about.is_empty() { String::new() } else { format!(" ({})", item.about) };
        let reason = if item.reason.is_empty() {
            String::new()
        } else {
            format!(": {status}{}", item.reason)
        };
        self.add(style, &format!("   {sign} {}{about}{reason}", item.id));
    }

    fn warning(&mut self, warning: &str) {
        self.add(Style::new().yellow(), &format!("   note: {warning}"));
    }

    fn plain(&mut self, text: &str) {
        self.add(Style::new(), text);
    }

    fn add(&mut self, style: Style, text: &str) {
        self.text += &style.force_styling(self.has_colour).apply_to(line(text)).to_string();
        self.text.push('\n');
    }

    fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }
}
