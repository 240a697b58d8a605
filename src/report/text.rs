//! A report for a terminal or a log. What went wrong comes last, where a cut log still shows it.

use std::collections::BTreeMap;

use console::Style as Ink;
use jiff::Timestamp;

use super::diagnosis::Diagnosis;
use super::document::{
    Advice, Cluster, Command, Fate, Holder, Item, Outcome, Outside, Reaped, Report, Scanned, Step,
    Target, Vpc,
};
use super::escape::line;
use super::fold::{HOW_TO_UNFOLD, Row, Sheet};
use super::style::Style;
use super::summary::{by_kind, framed, joined};
use super::wrap::wrap;
use super::{ledger, stages};
use crate::cluster::ClusterAccess;
use crate::cost::Cost;
use crate::item::RESOURCE;
use crate::k8s::Event;
use crate::words::{age, command_line, some_of};

/// How many things in the VPC are listed for each maker. A shared VPC can hold thousands.
const MOST_HOLDERS: usize = 20;

/// With more lines than this, the start of a preview may have scrolled away by the time of the prompt.
const SCREEN: usize = 16;
const MOST_REMINDERS: usize = 3;

pub(super) const DATA: &str = "Data that will be destroyed";

/// The text so far. Each line is escaped as it is added.
struct Page {
    text: String,
    style: Style,
}

pub fn render(report: &Report, style: Style) -> String {
    let mut page = Page { text: String::new(), style };
    // The error itself goes to standard error.
    if report.error.is_some()
        && !report.has_run()
        && (report.was_shown || report.items().next().is_none())
    {
        return page.text;
    }
    if let Some(heading) = heading(report) {
        page.headline(&heading);
        report.terraform.iter().for_each(|it| page.plain(&it.line()));
        page.gap();
    }
    match report.command {
        Command::Reap => report.reaped.iter().for_each(|it| page.reaped(it, report)),
        Command::Validate => page.plan(report),
        Command::Scan => page.ledger(report),
        Command::Verify => report.clusters.iter().for_each(|it| page.survey(it, report)),
        _ if report.has_run() => page.results(report),
        _ => page.preview(report),
    }
    for diagnosis in report.diagnoses() {
        page.diagnosis(diagnosis, report.now.kubernetes);
    }
    report.vpc.iter().for_each(|vpc| page.holders(vpc));
    report.warnings.iter().for_each(|warning| page.warning(warning));
    if report.error.is_none() || report.has_run() {
        page.gap();
        if !report.has_run() && page.text.lines().count() > SCREEN {
            page.reminders(report);
        }
        report.cost_in_words().iter().for_each(|it| page.plain(it));
        let style =
            if report.exit_code == 0 || !report.has_run() { Ink::new() } else { Ink::new().red() };
        page.add(style.bold(), &report.summary);
    } else if report.command == Command::Scan {
        report.cost_in_words().iter().for_each(|it| page.plain(it));
    }
    page.text + &advice(report, style)
}

pub(super) fn advice(report: &Report, style: Style) -> String {
    let mut page = Page { text: String::new(), style };
    for (label, text) in report.advice.iter().flat_map(Advice::lines) {
        // A command is left whole, whatever its program is called.
        let is_prose = ["Cause", "State"].contains(&label);
        page.style.width = style.width.filter(|_| is_prose);
        page.plain(&format!("{label}: {text}"));
    }
    page.text
}

pub(super) fn heading(report: &Report) -> Option<String> {
    let plan = report.plan.as_ref().map(|it| format!("Plan {} ({})", it.name, it.kind.name()));
    if let Some(Scanned { accounts, regions, live, .. }) = &report.scanned {
        let clusters = if *live { "Deleted and running clusters" } else { "Deleted clusters" };
        let what = plan.map_or(clusters.to_owned(), |plan| plan + " for clusters");
        let noun = if accounts.len() > 1 { "accounts" } else { "account" };
        return Some(format!("{what} of {noun} {} in {}", accounts.join(", "), regions.join(", ")));
    }
    let Target { cluster, region, account, state, .. } = report.target.as_ref()?;
    let state = match state {
        ClusterAccess::Bypassed if report.command == Command::Verify => "it still exists",
        ClusterAccess::Bypassed => "active, but with --aws-only nothing is drained",
        ClusterAccess::Gone => "not found in EKS",
        other => other.name(),
    };
    let what = match plan {
        _ if report.command == Command::Destroy => "Destroy of cluster".to_owned(),
        Some(plan) if !matches!(report.command, Command::Thaw | Command::Wake) => {
            plan + " for cluster"
        }
        _ => "Cluster".to_owned(),
    };
    Some(format!("{what} {cluster} in {region}, account {account}: {state}"))
}

fn title(at: usize, step: &Step) -> String {
    let action = (step.action != step.name).then(|| step.action.to_owned());
    let after = (!step.after.is_empty()).then(|| format!("after {}", step.after.join(", ")));
    let notes = joined([action, after, step.added.then(|| "added by lastout".to_owned())], ", ");
    format!("{}. {}{}", at + 1, step.name, framed(" (", &notes, ")"))
}

/// What became of a step, in a few words.
pub(super) fn result(step: &Step) -> String {
    let saved: Cost = step.items_with(Fate::Done).map(|it| it.cost).sum();
    let saved = saved.usd().and(saved.in_words()).unwrap_or_default();
    let done = by_kind(step.items_with(Fate::Done)) + &framed(" (", &saved, ")");
    let done = Some(done).filter(|it| !it.is_empty());
    let cause = step.cause.as_ref().map(|it| {
        if step.outcome == Outcome::Blocked { format!("step {it} has failed") } else { it.clone() }
    });
    let moot = step.is_moot.then(|| "nothing of its work is left".to_owned());
    joined([cause, moot, done], "; ")
}

/// The lines that show a `run` step's programs.
pub(super) fn programs(step: &Step) -> impl Iterator<Item = String> {
    let keys = [("command", &step.command), ("check", &step.check)].into_iter();
    keys.filter_map(|(key, words)| Some(format!("{key}: {}", command_line(words.as_ref()?))))
}

/// The line for a cluster that `reap` has found: its name, its age, and why it is skipped, if it
/// is.
pub(super) fn listed(it: &Reaped, now: Timestamp) -> String {
    let age = it.created.map_or("deleted".to_owned(), |at| format!("{} old", age(at, now)));
    let skipped = it.skipped.as_ref().map(|why| format!(": skipped: {why}")).unwrap_or_default();
    let facts = joined([Some(age), it.cost.in_words()], ", ");
    format!("{} in {} ({facts}){skipped}", it.cluster, it.region)
}

pub(super) fn since(time: Option<Timestamp>, now: Timestamp) -> String {
    time.map(|time| format!(" (for {})", age(time, now))).unwrap_or_default()
}

pub(super) fn happening(event: &Event, now: Timestamp) -> String {
    let when = event.time.map(|time| format!("{} ago, ", age(time, now))).unwrap_or_default();
    format!("{when}{}: {}: {}", event.object, event.reason, event.message)
}

/// The style and the sign of an item's line.
fn look(status: Fate, is_change: bool) -> (Ink, char) {
    match status {
        Fate::Blocked => (Ink::new().red().bold(), '!'),
        Fate::Kept => (Ink::new().dim(), '='),
        _ if is_change => (Ink::new().yellow(), '~'),
        _ => (Ink::new(), '-'),
    }
}

impl Page {
    fn plan(&mut self, report: &Report) {
        for (at, step) in report.steps.iter().enumerate() {
            self.plain(&title(at, step));
            programs(step).for_each(|program| self.plain(&format!("   {program}")));
        }
    }

    fn preview(&mut self, report: &Report) {
        let sheet = Sheet::new(report, self.style.lists_all, |_| true);
        self.section(DATA, sheet.data.iter());
        self.section("Blocked", sheet.blocked.iter());
        self.gap();
        let mut stage = None;
        for (at, step) in report.steps.iter().enumerate() {
            if let Some(next) = step.stage.filter(|it| stage.replace(*it) != Some(*it)) {
                self.headline(&stages::title(next));
            }
            let mut rows = sheet.rest.iter().filter(|row| row.step == step.name).peekable();
            let brief = match rows.peek() {
                None if !step.items.is_empty() => ": see above",
                None if step.warnings.is_empty() => ": nothing at present",
                _ => "",
            };
            self.add(Ink::new().bold(), &(title(at, step) + brief));
            rows.for_each(|row| self.item(&row.as_item()));
            if let Some(check) = &step.check {
                self.plain(&format!("     unless this exits 0: {}", command_line(check)));
            }
            let notes = sheet.notes.iter().filter(|(of, _)| *of == step.name);
            notes.for_each(|(_, note)| self.warning(note));
        }
        if stage.is_some() {
            self.headline(&stages::title(stages::LAST));
        }
        if sheet.is_folded {
            self.dim(HOW_TO_UNFOLD);
        }
    }

    /// Repeats what a reviewer must not miss, and may have scrolled away.
    fn reminders(&mut self, report: &Report) {
        let Sheet { data, blocked, .. } = Sheet::new(report, true, |_| true);
        let ink = || Ink::new().red().bold();
        let mut last_chances = BTreeMap::<_, Vec<_>>::new();
        for (set, item) in report.items().filter_map(|it| Some((it.last_chance.as_ref()?, it))) {
            last_chances.entry(set).or_default().push(item);
        }
        for (set, items) in last_chances {
            let kinds = by_kind(items.into_iter());
            self.add(
                Ink::new().yellow(),
                &format!("This keeps {kinds}, which only this run could remove ({set})."),
            );
        }
        if !data.is_empty() {
            let ids: Vec<_> = data.iter().map(|row| row.first.id.as_str()).collect();
            let kinds = by_kind(data.iter().map(|row| row.first));
            self.add(ink(), &format!("This destroys the data of {kinds}: {}.", some_of(&ids)));
        }
        for Row { first, .. } in blocked.iter().take(MOST_REMINDERS) {
            self.add(ink(), &format!("{} is blocked: {}", first.id, first.reason));
        }
    }

    fn results(&mut self, report: &Report) {
        let widest = |part: fn(&Step) -> &str| {
            report.steps.iter().map(|it| part(it).chars().count()).max().unwrap_or(0)
        };
        let (names, outcomes) = (widest(|it| &it.name).min(40), widest(|it| it.outcome_in_words()));
        for step in &report.steps {
            let seconds = format!("{:6.1}s", step.seconds.unwrap_or_default());
            let (ink, seconds) = if step.started {
                (if step.fails_the_run() { Ink::new().red() } else { Ink::new() }, seconds)
            } else {
                (Ink::new().dim(), String::new())
            };
            let (name, outcome, result) = (&step.name, step.outcome_in_words(), result(step));
            let row = format!("   {name:names$}  {outcome:outcomes$} {seconds:7}  {result}");
            self.add(ink, row.trim_end());
        }
        let sheet = Sheet::new(report, self.style.lists_all, |item| item.status != Fate::Done);
        let that = |status| {
            sheet.data.iter().chain(&sheet.rest).filter(move |row| row.first.status == status)
        };
        self.section("Kept", that(Fate::Kept));
        self.section("Left", that(Fate::Remaining));
        if sheet.rest.iter().any(Row::is_folded) {
            self.dim(HOW_TO_UNFOLD);
        }
        self.outside(report);
        self.section("Blocked", sheet.blocked.iter());
    }

    /// Lists what the last line has no room for.
    fn outside(&mut self, report: &Report) {
        if !report.outside.is_empty() {
            self.headline("May remain outside the cluster");
        }
        for Outside { id, name } in &report.outside {
            self.plain(&format!(
                "     {id}{}",
                framed(": ", name.as_deref().unwrap_or_default(), "")
            ));
        }
    }

    fn section<'a>(&mut self, title: &str, rows: impl Iterator<Item = &'a Row<'a>>) {
        for (at, row) in rows.enumerate() {
            if at == 0 {
                self.headline(title);
            }
            self.item(&row.as_item());
        }
    }

    fn reaped(&mut self, it: &Reaped, report: &Report) {
        let listed = listed(it, report.now.aws);
        match &it.report {
            None if it.skipped.is_some() => self.dim(&format!("   = {listed}")),
            None => self.plain(&format!("   - {listed}")),
            Some(run) if run.has_run() => {
                self.gap();
                self.text += &render(run, self.style);
                self.gap();
            }
            Some(run) => {
                self.add(Ink::new().red().bold(), &format!("   ! {listed}: {}", run.summary));
                for help in run.error.iter().filter_map(|error| error.help.as_ref()) {
                    self.plain(&format!("     next: {help}"));
                }
            }
        }
    }

    fn ledger(&mut self, report: &Report) {
        let entries: Vec<_> = ledger::entries(report, self.style.lists_all).collect();
        let costs = entries.iter().flat_map(|it| &it.lines).map(|it| it.cost.to_string().len());
        let width = costs.max().unwrap_or_default();
        for entry in &entries {
            self.headline(&entry.title);
            for ledger::Line { cost, status, text } in &entry.lines {
                let (style, sign) = look(*status, false);
                self.add(style, &format!(" {sign} {cost:>width$}  {text}"));
            }
            entry.advice.iter().for_each(|it| self.plain(&format!("   {it}")));
        }
        if let Some(legend) = ledger::legend(report) {
            self.dim(&legend);
        }
        if entries.iter().any(|it| it.is_folded) {
            self.dim(HOW_TO_UNFOLD);
        }
    }

    fn survey(&mut self, cluster: &Cluster, report: &Report) {
        for item in &cluster.items {
            let age = item.created.map(|at| format!("{} old", age(at, report.now.aws)));
            let about = Some(item.about.clone()).filter(|it| !it.is_empty());
            let about = joined([Some(item.kind.clone()), about, age], ", ");
            self.item(&Item { about, ..item.clone() });
        }
        if let Some(command) = &cluster.command {
            self.plain(&format!("   To clean up: {command}"));
        }
    }

    fn holders(&mut self, Vpc { id, holders }: &Vpc) {
        if !holders.is_empty() {
            self.headline(&format!("Kept in {id}, which cannot be deleted while they last"));
        }
        for Holder { maker, items } in holders {
            self.plain(&format!("   by {maker}:"));
            for Item { id, kind, about, .. } in items.iter().take(MOST_HOLDERS) {
                self.dim(&format!("     {id} ({kind}{})", framed(", ", about, "")));
            }
            if items.len() > MOST_HOLDERS {
                let more = items.len() - MOST_HOLDERS;
                self.plain(&format!("     and {more} more, which `--format json` lists"));
            }
        }
    }

    fn diagnosis(&mut self, diagnosis: &Diagnosis, now: Timestamp) {
        self.headline(&format!("{} ({})", diagnosis.id, diagnosis.about));
        for it in &diagnosis.obstacles {
            if it.advice.is_empty() {
                self.dim(&format!("   was held: {}", it.what));
                continue;
            }
            self.add(Ink::new().red(), &format!("   ! {}{}", it.what, since(it.since, now)));
            self.plain(&format!("     next: {}", it.advice));
        }
        for event in &diagnosis.events {
            self.dim(&format!("   event: {}", happening(event, now)));
        }
    }

    fn item(&mut self, item: &Item) {
        let (style, sign) = look(item.status, item.change);
        let separator = match item.status {
            Fate::Blocked => ": blocked: ",
            Fate::Kept => ": kept: ",
            Fate::Done | Fate::Remaining => ": ",
        };
        // Most of Terraform's resources have no price, and the line about cost counts them.
        let cost =
            item.cost.in_words().filter(|_| item.kind != RESOURCE || item.cost.usd().is_some());
        let about = joined([Some(item.about.clone()).filter(|it| !it.is_empty()), cost], ", ");
        let about = framed(" (", &about, ")");
        let reason = framed(separator, &item.reason, "");
        self.add(style, &format!("   {sign} {}{about}{reason}", item.id));
    }

    fn warning(&mut self, warning: &str) {
        self.add(Ink::new().yellow(), &format!("   note: {warning}"));
    }

    fn headline(&mut self, text: &str) {
        self.gap();
        self.add(Ink::new().bold(), text);
    }

    fn dim(&mut self, text: &str) {
        self.add(Ink::new().dim(), text);
    }

    fn plain(&mut self, text: &str) {
        self.add(Ink::new(), text);
    }

    fn add(&mut self, style: Ink, text: &str) {
        let style = style.force_styling(self.style.has_colour);
        for part in wrap(&line(text), self.style.width) {
            self.text += &style.apply_to(part).to_string();
            self.text.push('\n');
        }
    }

    fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }
}
