//! Gives each replacement longer to initialise, in a pool where retiring has not helped. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::machine::Machine;
use super::symptoms::JOINING_TAKES;
use crate::clock::has_lasted;
use crate::words::span;

const MOST_DOUBLINGS: u32 = 5;

/// By pool, how many generations in a row were retired for not initialising, and when the last was.
#[derive(Default)]
pub struct Backoff(BTreeMap<String, (u32, Timestamp)>);

impl Backoff {
    pub fn note_retired(&mut self, machine: &Machine, now: Timestamp) {
        let Some(pool) = machine.pool() else { return };
        let (count, last) = self.0.entry(pool.to_owned()).or_insert((1, now));
        // Its siblings fail with it. Only a replacement shows that retiring has not helped.
        if machine.started_at().is_some_and(|started| is_after(started, *last)) {
            (*count, *last) = (*count + 1, now);
        }
    }

    /// Forgives each pool that has since got a machine that initialised, or that has none left.
    pub fn review(&mut self, machines: &[Machine], now: Timestamp) {
        self.0.retain(|pool, (_, last)| {
            let mut members =
                machines.iter().filter(|machine| machine.pool() == Some(pool)).peekable();
            let is_abandoned = members.peek().is_none() && has_lasted(*last, JOINING_TAKES, now);
            !is_abandoned
                && !members.any(|it| {
                    it.is_initialized() && it.started_at().is_some_and(|at| is_after(at, *last))
                })
        });
    }

    /// Why a replacement that has failed like the machines before it is given longer.
    pub fn reprieve(&self, machine: &Machine, wait: Duration, now: Timestamp) -> Option<String> {
        let (pool, started) = (machine.pool()?, machine.started_at()?);
        let (count, _) = self.0.get(pool).filter(|(_, last)| is_after(started, *last))?;
        let longer = wait * 2_u32.pow((*count).min(MOST_DOUBLINGS));
        let stall = machine.stall().filter(|_| !has_lasted(started, longer, now))?;
        Some(format!(
            "backing off: the replacements in pool {pool} fail too ({stall}), so this one gets {}",
            span(longer)
        ))
    }
}

/// The API server counts whole seconds.
fn is_after(created: Timestamp, moment: Timestamp) -> bool {
    created.as_second() >= moment.as_second()
}
