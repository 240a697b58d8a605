//! What the engine remembers about one step's items from pass to pass.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::Duration;

use tokio::time::Instant;

use super::call::Policy;
use super::event::{Event, Events, Outcome, StepReport};
use super::fault::{Class, Fault};
use super::findings::Findings;
use super::pass::{Failures, Pass, Task};
use crate::item::{Item, LISTING, Reason, Status};
use crate::words::counted;

/// Reads lag writes, so an accepted write is not repeated sooner than this, doubling each time.
const FIRST_RESEND: Duration = Duration::from_secs(1);
const LATEST_RESEND: Duration = Duration::from_secs(30);
/// A write accepted this often to no effect never will have one.
const MOST_SENDS: u32 = 8;
/// After this many final refusals in a row, a changed write no longer counts as progress.
const MOST_REFUSALS: u32 = 3;

/// What a step is to do after a pass.
pub enum Directive<W> {
    /// The step has ended without a failure.
    End(Outcome),
    /// Nothing can be written now, so the step is to rest and observe again.
    Rest,
    /// These writes are due.
    Send(Vec<Task<W>>),
}

/// How one write for one item has fared.
struct Attempts {
    /// The write's hash. A different write for the item counts as progress, and starts anew.
    intent: u64,
    accepted: u32,
    failures: u32,
    /// Transient failures in a row.
    transient: u32,
    last_fault: Option<Fault>,
    not_before: Instant,
    /// Final refusals in a row, whichever write they were of.
    refusals: u32,
}

impl Attempts {
    fn new(intent: u64, now: Instant) -> Self {
        Self {
            intent,
            accepted: 0,
            failures: 0,
            transient: 0,
            last_fault: None,
            not_before: now,
            refusals: 0,
        }
    }

    /// Takes up a changed write. Its failures so far still count, or one that changes at each pass
    /// would be sent for ever.
    fn change_to(&mut self, intent: u64, retries: u32, now: Instant) {
        let Self { transient, refusals, .. } = *self;
        let is_hopeless = refusals >= MOST_REFUSALS || transient > retries;
        if !is_hopeless || now >= self.not_before + LATEST_RESEND {
            *self = Self { transient, refusals, ..Self::new(intent, now) };
        }
    }
}

/// One step's items and the attempts at their writes, from which it decides what is due.
pub(super) struct Tracker {
    step: String,
    policy: Policy,
    events: Events,
    started: Instant,
    has_started: bool,
    attempts: BTreeMap<String, Attempts>,
    /// The items of the last pass.
    pub items: Vec<Item>,
    awaited: Option<String>,
    /// Every item that was ever outstanding, as first seen.
    seen: BTreeMap<String, Item>,
    warnings: BTreeSet<String>,
}

impl Tracker {
    pub fn new(step: &str, policy: Policy, events: &Events) -> Self {
        Self {
            step: step.to_owned(),
            policy,
            events: events.clone(),
            started: Instant::now(),
            has_started: false,
            attempts: BTreeMap::new(),
            items: Vec::new(),
            awaited: None,
            seen: BTreeMap::new(),
            warnings: BTreeSet::new(),
        }
    }

    pub fn start(&mut self, place: Option<(usize, usize)>) {
        self.has_started = true;
        self.events.emit(Event::Started { step: self.step.clone(), place });
    }

    /// What the step is told before its next pass.
    pub fn pass(&self) -> Pass {
        // A refused write counts before a pass has shown its item as blocked. The step would end on
        // that pass, and never get to act on the refusal.
        let refused = self.attempts.iter().filter(|(_, attempts)| {
            attempts.last_fault.as_ref().is_some_and(|fault| fault.class == Class::Permanent)
                || attempts.transient > self.policy.retries
                || attempts.accepted >= MOST_SENDS
        });
        let refused: BTreeSet<_> = refused.map(|(id, _)| id.clone()).collect();
        let blocked = self.items.iter().filter(|item| item.status == Status::Blocked);
        let blocked = blocked.map(|item| item.subject.id.clone()).chain(refused.clone()).collect();
        Pass { preview: false, blocked, refused }
    }

    pub fn is_time_to_yield(&self) -> bool {
        self.policy.yields_after.is_some_and(|turn| self.started.elapsed() >= turn)
    }

    /// Sets an observation against earlier attempts, and says what follows from it.
    pub fn weigh<W: Hash>(&mut self, findings: Findings<W>) -> Result<Directive<W>, Fault> {
        for text in findings.warnings {
            if self.warnings.insert(text.clone()) {
                self.events.emit(Event::Warning { step: self.step.clone(), text });
            }
        }
        let (mut items, mut tasks) = (Vec::new(), Vec::new());
        let mut room = findings.most_first_tries.unwrap_or(usize::MAX);
        let now = Instant::now();
        for (mut item, work) in findings.entries {
            let is_tracked = item.status != Status::Kept && item.subject.kind != LISTING;
            if is_tracked && !self.seen.contains_key(&item.subject.id) {
                self.seen.insert(item.subject.id.clone(), item.clone());
            }
            if let Some(work) = work.filter(|work| self.check(&mut item, work, &mut room, now)) {
                tasks.push(Task { id: item.subject.id.clone(), work });
            }
            items.push(item);
        }
        let listed: BTreeSet<_> = items.iter().map(|item| item.subject.id.clone()).collect();
        if findings.is_blind {
            for mut item in self.items.drain(..).filter(|item| !listed.contains(&item.subject.id)) {
                if item.status != Status::Kept {
                    (item.status, item.reason) = (Status::Queued, "it cannot be read".into());
                }
                items.push(item);
            }
        } else {
            // What is done and comes back starts anew.
            self.attempts.retain(|id, _| listed.contains(id));
        }
        self.publish(items, findings.awaited);

        let count = |status| self.items.iter().filter(|item| item.status == status).count();
        let stuck = |status, word| Err(Fault::permanent(format!("{} {word}", count(status))));
        let unread = self.items.iter().find(|item| item.status == Status::Unread);
        if !tasks.is_empty() {
            Ok(Directive::Send(tasks))
        } else if count(Status::Waiting) > 0 {
            Ok(Directive::Rest)
        } else if count(Status::Blocked) > 0 {
            stuck(Status::Blocked, "blocked")
        } else if count(Status::Overdue) > 0 {
            stuck(Status::Overdue, "overdue")
        } else if self.awaited.is_some() {
            Ok(Directive::Rest)
        } else if let Some(Item { subject, reason, .. }) = unread {
            Ok(Directive::End(Outcome::Incomplete { cause: format!("{}: {reason}", subject.id) }))
        } else if count(Status::Queued) > 0 {
            Ok(Directive::Rest)
        } else {
            Ok(Directive::End(Outcome::Done))
        }
    }

    /// Checks whether a ready item may be written now. If not, its status and reason say why.
    ///
    /// Only first tries take `room`, or items that keep failing would starve the rest.
    fn check(&mut self, item: &mut Item, work: &impl Hash, room: &mut usize, now: Instant) -> bool {
        let intent = BuildHasherDefault::<DefaultHasher>::default().hash_one(work);
        let id = item.subject.id.clone();
        let attempts = self.attempts.entry(id).or_insert(Attempts::new(intent, now));
        if attempts.intent != intent {
            attempts.change_to(intent, self.policy.retries, now);
        }
        let due = now >= attempts.not_before;

        let (status, reason) = match &attempts.last_fault {
            Some(fault) if fault.class == Class::Permanent => (Status::Blocked, fault.to_string()),
            Some(fault) if attempts.transient > self.policy.retries => (
                Status::Blocked,
                format!("{fault} (tried {})", counted(attempts.failures as usize, "time")),
            ),
            // The cause stays on show during the retry too: the deadline may fall at any moment.
            Some(fault) => (Status::Waiting, fault.to_string()),
            None if attempts.accepted == 0 && *room == 0 => return false,
            None if attempts.accepted == 0 => {
                *room -= 1;
                self.events.emit(Event::Acting { step: self.step.clone(), item: item.clone() });
                return true;
            }
            None if due && attempts.accepted >= MOST_SENDS => (
                Status::Blocked,
                format!("{}: accepted {MOST_SENDS} times, to no effect", item.reason),
            ),
            None => {
                (Status::Waiting, format!("{}: accepted, but not seen to take effect", item.reason))
            }
        };
        (item.status, item.reason) = (status, Reason::Setback(reason));
        due && status == Status::Waiting
    }

    /// Notes how the writes for `ids` went. A fatal fault ends the step.
    ///
    /// Items that fail together come due together. With a jitter each, a throttled batch would come
    /// back as many calls.
    pub fn record(&mut self, ids: Vec<String>, failures: Failures) -> Result<(), Fault> {
        let mut failures: BTreeMap<_, _> = failures.into_iter().collect();
        let mut pauses = BTreeMap::new();
        let now = Instant::now();
        for id in ids {
            let Some(attempts) = self.attempts.get_mut(&id) else { continue };
            let fault = failures.remove(&id).filter(|fault| fault.class != Class::Gone);
            let class = fault.as_ref().map(|fault| fault.class);
            let is_transient = class == Some(Class::Transient);
            attempts.transient = if is_transient { attempts.transient + 1 } else { 0 };
            let is_final = class == Some(Class::Permanent);
            attempts.refusals = if is_final { attempts.refusals + 1 } else { 0 };
            let pause = match &fault {
                Some(fault) if fault.class == Class::Fatal => return Err(fault.clone()),
                Some(fault) => {
                    if !is_final && attempts.transient <= self.policy.retries {
                        let (step, cause) = (self.step.clone(), fault.to_string());
                        self.events.emit(Event::Retrying { step, cause });
                    }
                    attempts.failures += 1;
                    let pause = pauses.entry(attempts.failures);
                    *pause.or_insert_with_key(|failures| self.policy.pause_after(*failures))
                }
                None => {
                    attempts.accepted += 1;
                    (FIRST_RESEND * 2_u32.pow(attempts.accepted - 1)).min(LATEST_RESEND)
                }
            };
            attempts.last_fault = fault;
            attempts.not_before = now + pause;
        }
        Ok(())
    }

    fn publish(&mut self, items: Vec<Item>, awaited: Option<String>) {
        (self.items, self.awaited) = (items, awaited);
        let outstanding = self.items.iter().filter(|item| item.status != Status::Kept);
        self.events.emit(Event::Observed {
            step: self.step.clone(),
            outstanding: outstanding.cloned().collect(),
            done: self.done().count(),
            awaited: self.awaited.clone(),
        });
    }

    /// The items that were once outstanding, and that the last pass no longer lists.
    fn done(&self) -> impl Iterator<Item = &Item> {
        let listed: BTreeSet<_> = self.items.iter().map(|item| &item.subject.id).collect();
        self.seen.values().filter(move |item| !listed.contains(&item.subject.id))
    }

    /// Ends the step, and makes its report.
    pub fn close(self, mut outcome: Outcome) -> StepReport {
        if let (Outcome::Failed { cause }, Some(awaited)) = (&mut outcome, &self.awaited)
            && self.items.iter().all(|item| item.status != Status::Blocked)
        {
            *cause = format!("{cause}, while waiting for {awaited}");
        }
        let report = StepReport {
            done: self.done().cloned().collect(),
            step: self.step,
            outcome,
            has_started: self.has_started,
            elapsed: self.started.elapsed(),
            left: self.items,
            warnings: self.warnings.into_iter().collect(),
            is_moot: false,
        };
        self.events.emit(Event::Ended(report.clone()));
        report
    }
}
