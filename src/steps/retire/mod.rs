//! `drain-nodes` and `terminate-orphans`: one state machine, run on a selection of the machines.

mod empty_pools;
mod ledger;
mod memory;
mod pool_opt_in;
mod selection;
mod slots;
mod symptoms;
mod waves;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;
use tokio::time::timeout;

use self::ledger::Ledger;
pub use self::memory::Memory;
pub use self::pool_opt_in::PoolOptIn;
pub use self::selection::Selection;
use self::selection::{Choice, Chooser};
use self::slots::Slots;
use self::waves::Waves;
use super::Context;
use crate::aws::Resource;
use crate::engine::{Class, Failures, Fault, Findings, Pass, Step, Subject, Task};
use crate::k8s::kind;
use crate::machine::{
    self, Act, Decision, Depth, Holds, LATE_BINDINGS, Machine, Next, Presence, Roster,
};
use crate::plan::{DrainPolicy, Owner};
use crate::target::Target;

/// EC2's listings lag, so one empty scan does not show that there is no orphan.
const SCANS_TO_BELIEVE: u64 = 4;
/// How long a fresh list vouches that a machine has no Node.
const LOOK_LASTS: SignedDuration = SignedDuration::from_secs(1);

pub struct Retire {
    context: Rc<Context>,
    chooser: Chooser,
    policy: DrainPolicy,
    roster: Rc<RefCell<Roster>>,
    holds: Holds,
    slots: Slots,
    /// Read when the first group member is taken.
    groups: Option<Vec<Resource>>,
    waves: Waves,
    ledger: Ledger,
    changes: watch::Receiver<()>,
    /// When the watches were last known to be current.
    looked_at: Option<Timestamp>,
    /// A fresh look has found nothing left, and no watch has said otherwise since.
    is_confirmed: bool,
}

/// The machines to retire, and what there is to say of the others.
struct Chosen {
    machines: Vec<Machine>,
    findings: Findings<Act>,
    taken_at: Timestamp,
}

/// One pass's findings, and the earliest fresh look that they may rest on.
struct View {
    findings: Findings<Act>,
    needs_look_since: Option<Timestamp>,
}

impl Step for Retire {
    type Work = Act;
    const PACE: Duration = Duration::from_millis(250);

    async fn observe(&mut self, pass: &Pass) -> Result<Findings<Act>, Fault> {
        self.changes.mark_unchanged();
        let View { mut findings, needs_look_since } = self.view(pass).await?;
        if pass.preview {
            self.holds.forget();
            return Ok(findings);
        }
        // A watch can lag without saying so. That must neither cost a pod nor end the step.
        let would_end = !findings.has_outstanding() && !self.is_confirmed;
        if would_end {
            self.context.fleet.doubt_census().await;
        }
        if would_end || needs_look_since > self.looked_at {
            self.looked_at = Some(Timestamp::now());
            self.context.fleet.doubt_watches().await;
            let warnings = findings.into_warnings();
            findings = self.view(pass).await?.findings;
            findings.warn_all(warnings);
            // What this look has found gone, it may not have asked EC2 about.
            self.is_confirmed = would_end;
        }
        if findings.has_outstanding() {
            self.is_confirmed = false;
        } else if !self.is_confirmed {
            findings.hold("a fresh look");
        }
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Act>>) -> Failures {
        let Context { target, fleet, .. } = &*self.context;
        let ids = |test: fn(&Act) -> bool| {
            tasks.iter().filter(|it| test(&it.work)).map(|it| it.id.clone()).collect::<Vec<_>>()
        };
        let (terminating, releasing) =
            (ids(|it| matches!(it, Act::Terminate(_))), ids(|it| matches!(it, Act::Release(_))));
        // A mark may land long after the time on it, and pods can be bound until it does.
        if tasks.iter().any(|task| matches!(task.work, Act::Mark(..))) {
            self.looked_at = None;
        }
        let failures = machine::carry_out(tasks, target, &self.policy, &self.roster).await;
        let failed: HashMap<_, _> = failures.iter().map(|(id, fault)| (id, fault.class)).collect();
        // A conflict may mean that the watch has fallen behind.
        if failed.values().any(|class| *class == Class::Transient) {
            fleet.doubt_watches().await;
        }
        let (refused, terminated): (Vec<_>, Vec<_>) =
            terminating.iter().partition(|id| failed.contains_key(id));
        let put_off = refused.iter().filter(|id| failed.get(*id) == Some(&Class::Waiting)).count();
        if !terminating.is_empty() {
            // A throttled call takes nothing from EC2's bucket, so its retry can go whole.
            self.waves.note_sent(terminating.len() - put_off);
            fleet.note_shutdowns(target, &terminated).await;
        }
        if put_off < refused.len() {
            fleet.doubt_census().await;
        }
        let released = releasing.iter().filter(|id| !failed.contains_key(id));
        for id in terminated.into_iter().chain(released) {
            self.ledger.record_end(id, &self.context, self.chooser.selection.select()).await;
        }
        failures
    }

    async fn rest(&mut self, longest: Duration) {
        let _ = timeout(longest, self.changes.changed()).await;
    }
}

impl Retire {
    pub fn new(context: Rc<Context>, selection: Selection, policy: DrainPolicy) -> Self {
        Self {
            roster: context.memory.roster(&selection),
            chooser: Chooser::new(selection),
            policy,
            holds: Holds::default(),
            slots: Slots::default(),
            groups: None,
            waves: Waves::default(),
            ledger: Ledger::default(),
            changes: context.fleet.changes(),
            looked_at: None,
            // `watch` claims nothing by finding nothing: it looks again at its next pass.
            is_confirmed: context.is_watching(),
            context,
        }
    }

    /// For the steps that retire whatever has turned up since the drain.
    pub fn latecomers(context: &Rc<Context>) -> Self {
        Self::new(Rc::clone(context), Selection::Latecomers, context.drain_policy)
    }

    /// Makes the next "nothing is left" rest on a fresh look.
    pub fn doubt(&mut self) {
        self.is_confirmed = false;
    }

    async fn view(&mut self, pass: &Pass) -> Result<View, Fault> {
        let had_contents = self.chooser.needs_contents();
        let mut chosen = self.choose(pass).await?;
        if self.chooser.needs_contents() && !had_contents {
            chosen = self.choose(pass).await?;
        }
        let Chosen { machines, mut findings, taken_at } = chosen;
        if let Some(api) = self.context.target.api() {
            findings.warn_all(self.holds.name(&api.kube, &machines, &self.policy).await?);
        }
        let (machines, queued) = self.slots.admit(machines, self.policy.max_parallel);
        for machine in queued {
            findings.waiting(machine.subject(), "drain and terminate, when `max_parallel` allows");
        }

        let (mut needs_look_since, now) = (None, Timestamp::now());
        let decisions = machine::decide(&machines, &self.policy, &pass.blocked, taken_at);
        let mut moves = Vec::new();
        for (machine, Decision { next, warnings }) in machines.into_iter().zip(decisions) {
            findings.warn_all(warnings);
            moves.push((machine, next));
        }
        if !pass.preview {
            let aws = &self.context.target.aws;
            self.waves.hold_back(&mut moves, &pass.blocked, |more| aws.reserve_terminations(more));
            if let Some(most) = waves::prioritise(&mut moves) {
                findings.act_on_at_most(most);
            }
        }
        for (machine, next) in moves {
            if pass.blocked.contains(&machine.id) || !matches!(next, Next::Do(_) | Next::Wait(_)) {
                self.slots.vacate(&machine);
            } else {
                needs_look_since = needs_look_since.max(look_needed(&machine, &next, now));
            }
            if self.context.is_watching() {
                self.ledger.note(&machine, &next);
            }
            list(&mut findings, &machine, next, pass);
        }
        Ok(View { findings, needs_look_since })
    }

    async fn choose(&mut self, pass: &Pass) -> Result<Chosen, Fault> {
        let context = Rc::clone(&self.context);
        let depth = if self.chooser.needs_contents() { Depth::Contents } else { Depth::Machines };
        let mut snapshot =
            context.fleet.snapshot(&context.target, depth, self.chooser.selection.owner()).await?;
        let (mut findings, mut machines, now) =
            (Findings::default(), Vec::new(), snapshot.taken_at);
        for (instance, veto) in &snapshot.bystanders {
            findings.kept(machine::instance_subject(instance), veto.to_string());
        }
        if self.chooser.wants_only_orphans() && snapshot.scans < SCANS_TO_BELIEVE {
            findings.hold("EC2 to be scanned again, since its listings lag");
            if !pass.preview {
                context.fleet.scan_soon().await;
            }
        }
        // The drain comes first, and lists these.
        if pass.preview && matches!(self.chooser.selection, Selection::Latecomers) {
            snapshot.machines.retain(|machine| !machine.has_records());
        }
        for machine in &mut snapshot.machines {
            machine.has_lost_pods = self.roster.borrow().has_stopped_pods_on(machine);
        }
        self.roster.borrow_mut().forget_old_stops(now);
        let choices = self.chooser.choose(&snapshot.machines, &context, now);
        for (mut machine, choice) in snapshot.machines.into_iter().zip(choices) {
            match (choice, machine.node.clone()) {
                (Choice::Take(cause), _) => {
                    machine.cause = cause;
                    self.prove_membership(&mut machine).await?;
                    // Without its pods, it would seem that all of them came after this look.
                    if depth == Depth::Contents {
                        self.roster.borrow_mut().annotate(&mut machine, self.policy.budgets, now);
                    }
                    machines.push(machine);
                }
                (Choice::Unmark, Some(node)) => {
                    let (subject, unmark) =
                        (kind::NODE.of(&node.meta).subject().changing(), Act::Unmark(node));
                    findings.ready(subject, unmark.to_string(), unmark);
                }
                (Choice::Spare(reason), _) => {
                    findings.warn(format!("{}: {reason}", machine.id));
                    findings.kept(machine.subject(), reason);
                }
                (Choice::Keep(reason), _) if machine.instance.seen().is_some() => {
                    findings.kept(machine.subject(), reason);
                }
                (Choice::Refuse(reason), _) => findings.blocked(machine.subject(), reason),
                (Choice::Keep(_) | Choice::Pass | Choice::Unmark, _) => {}
            }
        }
        Ok(Chosen { machines, findings, taken_at: now })
    }

    /// With `owner = "any"`, a Node whose instance is in one of the cluster's groups is owned too.
    async fn prove_membership(&mut self, machine: &mut Machine) -> Result<(), Fault> {
        let Presence::Foreign(instance, _) = &machine.instance else { return Ok(()) };
        if self.chooser.selection.owner() != Owner::Any
            || machine.node.is_none()
            || instance.scaling_group().is_none()
        {
            return Ok(());
        }
        let Target { aws, scope, .. } = &self.context.target;
        if self.groups.is_none() {
            self.groups = Some(aws.scaling_groups().await?);
        }
        machine.instance =
            match scope.own_member(instance, self.groups.as_deref().unwrap_or_default()) {
                Ok(member) => Presence::Owned(member.into()),
                Err(veto) => Presence::Foreign(Rc::clone(instance), veto),
            };
        Ok(())
    }
}

/// For a move that rests on an absence: of pods on a Node, or of a Node.
fn look_needed(machine: &Machine, next: &Next, now: Timestamp) -> Option<Timestamp> {
    match (next, machine.mark()) {
        (Next::Do(Act::Terminate(_)), Some(mark)) => Some((mark.at + LATE_BINDINGS).min(now)),
        (Next::Do(Act::Terminate(_)), None) => Some(now - LOOK_LASTS),
        (Next::Do(Act::Release(release)), _)
            if machine.node.is_none() && !release.pods.is_empty() =>
        {
            Some(now - LOOK_LASTS)
        }
        _ => None,
    }
}

fn list(findings: &mut Findings<Act>, machine: &Machine, next: Next, pass: &Pass) {
    let subject = machine.subject();
    match next {
        Next::Do(act @ (Act::Mark(..) | Act::Stop(_))) if pass.preview => {
            findings.ready(subject, "drain and terminate", act);
        }
        Next::Do(act) => findings.ready(subject, act.to_string(), act),
        Next::Wait(wait) => findings.waiting(subject, wait.to_string()),
        Next::Blocked(reason) => findings.blocked(subject, reason),
        // Under an id of its own, because the instance counts as done.
        Next::Kept(reason) if machine.instance.seen().is_none() => {
            findings.kept(Subject { id: format!("records/{}", machine.id), ..subject }, reason);
        }
        Next::Kept(reason) => findings.kept(subject, reason),
        Next::Retired => {}
    }
}
