//! A plan is up to three layers: the shipped plan that it extends, its own text, and each `--set`.
//!
//! Tables are merged key by key, at any depth. Any other value, a list too, replaces the one below.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problem::{Code, Problem, Problems, Span};
use super::source::{SHIPPED, Source};
use super::syntax::parse;
use super::value::{Raw, Value, choice};

/// Merges the layers into one table. `None` if a layer cannot be used, which is then among the
/// problems.
pub fn merge<'a>(
    source: &'a Source,
    sets: &'a [String],
    problems: &Problems,
) -> Option<DeTable<'a>> {
    let is_shipped = SHIPPED.contains(&(&source.name, &source.text));
    let own = read(&source.name, &source.text, !is_shipped, problems);
    let sets: Vec<_> = sets.iter().map(|line| read_set(line, problems)).collect();
    let mut plan = own?;
    if let Some(name) = plan.remove("extends") {
        let rows: Vec<_> = SHIPPED.iter().map(|row| (row.0, *row)).collect();
        let (name, text) =
            choice(&name, "shipped plan", &rows).map_err(|it| problems.add(it)).ok()?;
        let mut base = read(name, text, false, problems)?;
        // The version is not inherited: each file must state its own.
        base.remove("version");
        plan = lay_over(base, plan);
    }
    for set in sets {
        let set = set?;
        check_guards(&plan, &set, problems);
        plan = lay_over(plan, set);
    }
    Some(plan)
}

fn read<'a>(name: &str, text: &'a str, is_users: bool, problems: &Problems) -> Option<DeTable<'a>> {
    let start = problems.begin_text(name, text, is_users);
    let table = parse(text).map_err(|problem| problems.add(problem.shifted(start))).ok()?;
    Some(shifted_table(table.into_inner(), start))
}

fn read_set<'a>(line: &'a str, problems: &Problems) -> Option<DeTable<'a>> {
    let start = problems.begin_text("--set", line, true);
    let (message, span) = match parse(line) {
        Err(Problem { message, labels, .. }) => {
            (message, labels.first().map_or(0..0, |it| it.offset()..it.offset() + it.len()))
        }
        Ok(table) if table.get_ref().is_empty() || line.trim().contains('\n') => {
            ("`--set` takes one line, which sets a key".to_owned(), 0..line.len())
        }
        Ok(table) => return Some(shifted_table(table.into_inner(), start)),
    };
    let help = r#"put the line in single quotes, and strings in double ones: --set 'step.drain.max_grace="5m"'"#;
    problems.add(Code::Syntax.at(span, message, help).shifted(start));
    None
}

/// Merges two tables. A key that both have keeps its place, and takes its span from `over`.
fn lay_over<'a>(under: DeTable<'a>, mut over: DeTable<'a>) -> DeTable<'a> {
    let mut merged = DeTable::new();
    for (key, old) in under {
        let Some((key, new)) = over.remove_entry(&key) else {
            merged.insert(key, old);
            continue;
        };
        let span = new.span();
        let value = match (old.into_inner(), new.into_inner()) {
            (DeValue::Table(old), DeValue::Table(new)) => DeValue::Table(lay_over(old, new)),
            (_, new) => new,
        };
        merged.insert(key, Spanned::new(span, value));
    }
    merged.extend(over);
    merged
}

/// Refuses a `--set` that loosens a guard. A command line may add guards to a plan, and tighten
/// them. The plan's author decides the rest.
fn check_guards(plan: &DeTable<'_>, set: &DeTable<'_>, problems: &Problems) {
    for (key, new) in set {
        match (key.get_ref().as_ref(), plan.get(key)) {
            (name @ ("version" | "extends"), _) => problems.add(loosened(name, key.span())),
            (name @ ("kind" | "cluster"), Some(old)) => check_guard(name, old, new, problems),
            _ => {}
        }
    }
}

fn check_guard(path: &str, old: &Raw<'_>, new: &Raw<'_>, problems: &Problems) {
    match (old.get_ref(), new.get_ref()) {
        (DeValue::Table(old), DeValue::Table(new)) => {
            for (key, new) in new {
                if let Some(old) = old.get(key) {
                    check_guard(&format!("{path}.{}", key.get_ref()), old, new, problems);
                }
            }
        }
        (DeValue::String(old), DeValue::String(new)) if old == new => {}
        // `max_instances` is the only number.
        _ if u32::read(old).is_ok_and(|old| u32::read(new).is_ok_and(|new| new <= old)) => {}
        _ => problems.add(loosened(path, new.span())),
    }
}

fn loosened(path: &str, span: Span) -> Problem {
    let help = "`--set` can only add a guard, or tighten one; change this in the plan's file";
    Code::LoosenedGuard.at(span, format!("`--set` cannot change `{path}`"), help)
}

/// Adds a layer's offset to every span in it, so that a span says which layer it lies in.
fn shifted_table(table: DeTable<'_>, by: usize) -> DeTable<'_> {
    let entry = |(key, value)| (shifted(key, by, |key| key), shifted_value(value, by));
    table.into_iter().map(entry).collect()
}

fn shifted_value(raw: Raw<'_>, by: usize) -> Raw<'_> {
    shifted(raw, by, |value| match value {
        DeValue::Table(table) => DeValue::Table(shifted_table(table, by)),
        DeValue::Array(list) => {
            DeValue::Array(list.into_iter().map(|it| shifted_value(it, by)).collect())
        }
        plain => plain,
    })
}

fn shifted<T>(it: Spanned<T>, by: usize, inner: impl FnOnce(T) -> T) -> Spanned<T> {
    let Span { start, end } = it.span();
    Spanned::new(start + by..end + by, inner(it.into_inner()))
}
