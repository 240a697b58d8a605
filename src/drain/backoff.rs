//! Gives each replacement longer to initialise, in a pool where retiring has not helped. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::machine::Machine;
use super::symptoms::JOINING_TAKES;
use crate::clock::has_lasted;
use crate::words::span;

const MOST_DOUBLINGS: u32 = 5;

/// The pools whose machines keep failing to initialise. For each, it holds how many generations in
/// a row were retired for that, and when the last was.
#[derive(Default)]
pub struct Backoff(BTreeMap<String, (u32, Timestamp)>);

impl Backoff {
    /// Counts a machine that was retired for not initialising.
    pub fn note_retired(&mut self, machine: &Machine, now: Timestamp) {
        let Some(pool) = machine.pool() else { return };
        let (count, last) = self.0.entry(pool.to_owned()).or_insert((1, now));
        // Its siblings fail with it. Only a replacement shows that retiring has not helped.
        if has_started_since(machine, *last) {
            (*count, *last) = (*count + 1, now);
        }
    }

    /// Forgives each pool that has since got a machine that initialised, or that has none left.
    pub fn review(&mut self, machines: &[Machine], now: Timestamp) {
        self.0.retain(|pool, (_, last)| {
            let mut members = machines.iter().filter(|it| it.pool() == Some(pool)).peekable();
            let is_abandoned = members.peek().is_none() && has_lasted(*last, JOINING_TAKES, now);
            !is_abandoned && !members.any(|it| it.is_initialized() && has_started_since(it, *last))
        });
    }

    /// The reason to spare a replacement that has stalled like the machines before it, if its
    /// longer wait has not run out. `wait` doubles with each failed generation.
    pub fn reprieve(&self, machine: &Machine, wait: Duration, now: Timestamp) -> Option<String> {
        let (pool, started) = (machine.pool()?, machine.started_at()?);
        let (count, _) = self.0.get(pool).filter(|(_, last)| has_started_since(machine, *last))?;
        let longer = wait * 2_u32.pow((*count).min(MOST_DOUBLINGS));
        let stall = machine.stall().filter(|_| !has_lasted(started, longer, now))?;
        Some(format!(
            "backing off: the replacements in pool {pool} fail too ({stall}), so this one gets {}",
            span(longer)
        ))
    }
}

/// Compares whole seconds, since the API server records no more.
fn has_started_since(machine: &Machine, moment: Timestamp) -> bool {
    machine.started_at().is_some_and(|started| started.as_second() >= moment.as_second())
}
