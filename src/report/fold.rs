//! Arranges the items of a report so that a person can take them in: lost data, blockers, and then
//! the rest, folded no further than it takes to fit a page.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::document::{Fate, Item, Report, Step};
use super::summary::by_kind;
use crate::item::RESOURCE;
use crate::words::some_of;

/// How many lines the items and notes that may be folded should fit in.
const PAGE: usize = 30;
/// No group of this size or less is folded.
const SMALL: usize = 3;

pub const HOW_TO_UNFOLD: &str = "Large groups are folded. `--all` lists everything.";

/// The items and notes of a report's steps, sorted into sections and folded.
pub struct Sheet<'a> {
    /// The items whose removal destroys data. They are never folded, nor are the blocked ones.
    pub data: Vec<Row<'a>>,
    pub blocked: Vec<Row<'a>>,
    pub rest: Vec<Row<'a>>,
    /// Each warning, after the name of its step.
    pub notes: Vec<(&'a str, String)>,
    pub is_folded: bool,
}

/// One item, or several that fare alike.
pub struct Row<'a> {
    pub step: &'a str,
    pub first: &'a Item,
    others: Vec<&'a Item>,
}

/// One round of folding. It gives what rows must share, beside step and fate, to become one, or
/// `None` to leave a row out of this round.
type Round = for<'a> fn(&Row<'a>) -> Option<(&'a str, Option<&'a str>)>;

/// The rounds of folding. Each gives up more detail than the one before.
const ROUNDS: [Round; 4] = [
    |row| Some((&row.first.kind, row.first.group.as_deref())),
    |row| row.is_folded().then_some((&row.first.kind, None)),
    |row| Some((&row.first.kind, None)),
    |row| (!row.is_folded()).then_some(("", None)),
];

impl<'a> Sheet<'a> {
    /// Arranges the items for which `is_shown` is true. With `lists_all`, nothing is folded.
    pub fn new(report: &'a Report, lists_all: bool, is_shown: impl Fn(&Item) -> bool) -> Self {
        let rows = report.steps.iter().flat_map(|step| {
            step.items.iter().map(|first| Row { step: &step.name, first, others: Vec::new() })
        });
        let mut rest: Vec<_> = rows.filter(|row| is_shown(row.first)).collect();
        let blocked = rest.extract_if(.., |row| row.first.status == Fate::Blocked).collect();
        let is_lost =
            |item: &Item| item.data && matches!(item.status, Fate::Remaining | Fate::Done);
        let data = rest.extract_if(.., |row| is_lost(row.first)).collect();

        // A reviewer approves Terraform's resources by their addresses.
        let is_to_approve = |row: &mut Row<'_>| row.first.kind == RESOURCE && !report.has_run();
        let mut approved: Vec<_> = rest.extract_if(.., is_to_approve).collect();

        let all_notes = report.steps.iter().map(|step| step.warnings.len()).sum::<usize>();
        let unfolded = rest.len() + all_notes;
        let is_long = !lists_all && unfolded > PAGE;
        let notes: Vec<_> = report.steps.iter().flat_map(|step| notes(step, is_long)).collect();
        if is_long {
            for (at, round) in ROUNDS.into_iter().enumerate() {
                // The first round is made in full, so that like groups look alike.
                let room = if at == 0 { 0 } else { PAGE.saturating_sub(notes.len()) };
                rest = fold(rest, round, room);
            }
            rank(&mut rest);
        }
        let is_folded = rest.len() + notes.len() < unfolded;
        rest.append(&mut approved);
        Self { data, blocked, rest, notes, is_folded }
    }
}

/// A step's warnings. Folded, one stands for all that differ from it only in the things they name, so
/// that no warning is lost among many of another sort.
fn notes(step: &Step, folds: bool) -> impl Iterator<Item = (&str, String)> {
    let is_prose = |word: &&str| !word.contains(|c: char| c.is_ascii_digit() || "/-".contains(c));
    let mut sorts: Vec<(Vec<&str>, &String, usize)> = Vec::new();
    for text in &step.warnings {
        let wording: Vec<_> = text.split(' ').filter(is_prose).collect();
        match sorts.iter_mut().find(|(other, ..)| folds && *other == wording) {
            Some((.., more)) => *more += 1,
            None => sorts.push((wording, text, 0)),
        }
    }
    sorts.into_iter().map(|(_, text, more)| {
        let more = if more > 0 { format!(" (and {more} more like this)") } else { String::new() };
        (step.name.as_str(), format!("{text}{more}"))
    })
}

/// Folds the longest runs first, until no more than `room` rows are left.
fn fold(rows: Vec<Row<'_>>, round: Round, room: usize) -> Vec<Row<'_>> {
    let mut left = rows.len();
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    let mut placed = BTreeMap::new();
    for (at, row) in rows.into_iter().enumerate() {
        match round(&row).map(|shared| (row.step, row.first.status, row.first.change, shared)) {
            Some(key) => alike.entry(key).or_default().push((at, row)),
            None => drop(placed.insert(at, row)),
        }
    }
    let mut alike: Vec<_> = alike.into_values().collect();
    alike.sort_by_key(|rows| Reverse(rows.len()));
    for rows in alike {
        if left <= room || rows.iter().map(|(_, row)| row.items().count()).sum::<usize>() <= SMALL {
            placed.extend(rows);
            continue;
        }
        left -= rows.len() - 1;
        placed.extend(rows.into_iter().reduce(|(at, mut all), (_, row)| {
            all.others.extend(row.items());
            (at, all)
        }));
    }
    placed.into_values().collect()
}

/// Puts the largest group first, among the rows of one kind in one step. If their first members
/// decided, the order would follow random ids.
fn rank(rows: &mut [Row<'_>]) {
    let mut places = BTreeMap::new();
    for (at, &Row { step, first, .. }) in rows.iter().enumerate() {
        places.entry((step, &first.kind)).or_insert(at);
    }
    rows.sort_by_key(|&Row { step, first, ref others }| {
        (places.get(&(step, &first.kind)).copied(), Reverse(others.len()), &first.group)
    });
}

impl<'a> Row<'a> {
    fn items(&self) -> impl Iterator<Item = &'a Item> {
        std::iter::once(self.first).chain(self.others.iter().copied())
    }

    pub fn is_folded(&self) -> bool {
        !self.others.is_empty()
    }

    /// The item, or one that stands for them all.
    pub fn as_item(&self) -> Item {
        let first = self.first.clone();
        if !self.is_folded() {
            return first;
        }
        let mut groups = BTreeMap::<_, usize>::new();
        for group in self.items().filter_map(|item| item.group.as_ref()) {
            *groups.entry(group).or_default() += 1;
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, count)| Reverse(*count));
        let all = self.items().count();
        let place = |(group, count): &(&String, usize)| {
            if *count == all { (*group).clone() } else { format!("{count} in {group}") }
        };
        let is_mixed =
            |part: fn(&Item) -> &String| self.others.iter().any(|it| part(it) != part(&first));
        Item {
            id: by_kind(self.items()),
            cost: self.items().map(|it| it.cost).sum(),
            about: some_of(&groups.iter().map(place).collect::<Vec<_>>()),
            kind: if is_mixed(|it| &it.kind) { String::new() } else { first.kind.clone() },
            reason: if is_mixed(|it| &it.reason) {
                format!("for example {}: {}", first.id, first.reason)
            } else {
                first.reason.clone()
            },
            ..first
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::cost::Cost;
    use crate::labels::Labels;
    use crate::plan::{Source, compile};
    use crate::report::Command;
    use crate::testing::seeded;

    fn items() -> impl Strategy<Value = Vec<(usize, Item)>> {
        let fates = select(&[Fate::Remaining, Fate::Remaining, Fate::Kept, Fate::Blocked][..]);
        let item = (0..3_usize, 0..3_u8, 0..30_u8, fates, prop::bool::weighted(0.05));
        vec(item, 0..400).prop_map(|all| {
            let item = |(at, (step, kind, group, status, data))| {
                let (id, kind, group) =
                    (format!("{at}"), format!("kind{kind}"), Some(format!("pool {group}")));
                let (about, reason) = Default::default();
                (
                    step,
                    Item {
                        id,
                        kind,
                        about,
                        created: None,
                        group,
                        data,
                        change: false,
                        cost: Cost::FREE,
                        tags: Labels::default(),
                        brief: None,
                        last_chance: None,
                        is_in_other_vpc: false,
                        is_left_on_purpose: false,
                        status,
                        reason,
                    },
                )
            };
            all.into_iter().enumerate().map(item).collect()
        })
    }

    #[test]
    fn a_warning_of_its_own_sort_is_never_folded_away() {
        let mut report = Report::of_plan(
            Command::Plan,
            &compile(&Source::shipped("full").unwrap(), &[]).unwrap(),
        );
        let many = (0..40).map(|at| format!("budget app/web-{at} allows no disruption"));
        report.steps[0].warnings =
            many.chain(["its operator will lose its node".to_owned()]).collect();
        let notes = Sheet::new(&report, false, |_| true).notes.into_iter().map(|(_, text)| text);
        let folded = "budget app/web-0 allows no disruption (and 39 more like this)";
        assert_eq!(notes.collect::<Vec<_>>(), [folded, "its operator will lose its node"]);
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn each_item_stands_once_and_neither_lost_data_nor_a_blocker_is_folded(items in items()) {
            let mut report = Report::new(Command::Plan);
            report.set_plan(&compile(&Source::shipped("full").unwrap(), &[]).unwrap());
            for (step, item) in &items {
                report.steps[*step].items.push(item.clone());
            }
            let Sheet { data, blocked, rest, .. } = Sheet::new(&report, false, |_| true);
            let mut ids: Vec<usize> = [&data, &blocked, &rest].into_iter().flatten().flat_map(Row::items).map(|it| it.id.parse().unwrap()).collect();
            ids.sort_unstable();
            prop_assert_eq!(ids, (0..items.len()).collect::<Vec<_>>());
            prop_assert!(rest.len() <= PAGE && data.iter().chain(&blocked).all(|row| row.others.is_empty()));
            for row in &rest {
                prop_assert!(row.others.is_empty() || row.items().count() > SMALL);
                prop_assert!(row.items().all(|it| it.status == row.first.status && it.status != Fate::Blocked));
                prop_assert!(row.items().all(|it| !it.data || it.status == Fate::Kept));
            }
        }
    }
}
