//! `drain-nodes` and `terminate-orphans`: one state machine, run on a selection of the machines.

mod empty_pools;
mod hints;
mod ledger;
mod listing;
mod memory;
mod outage;
mod pool_opt_in;
mod selection;
mod slots;
mod symptoms;
mod waves;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::timeout;

use self::hints::Hints;
use self::ledger::Ledger;
use self::listing::{list, unmark};
use self::memory::StepMemory;
use self::selection::{Choice, Chooser};
use self::slots::{Candidate, Slots, Turn};
use self::waves::Waves;
use super::Context;
use crate::aws::Resource;
use crate::clock::Now;
use crate::engine::{Class, Fault, Findings, Pass};
use crate::k8s::kind;
use crate::machine::{self, Decision, Depth, Holds, LATE_BINDINGS, Machine, Next};
use crate::plan::{DrainPolicy, Kind, Owner};
use crate::run::{Act, Look, Observed, Observer, Presence, Receipt, Write};
use crate::target::Target;

pub use self::memory::Memory;
pub use self::pool_opt_in::PoolOptIn;
pub use self::selection::Selection;

/// EC2's listings lag, so one empty scan does not show that there is no orphan.
const SCANS_TO_BELIEVE: u64 = 4;
/// How long a fresh list vouches that a machine has no Node.
const LOOK_LASTS: SignedDuration = SignedDuration::from_secs(1);

pub struct Retire {
    context: Rc<Context>,
    chooser: Chooser,
    policy: DrainPolicy,
    memory: Rc<RefCell<StepMemory>>,
    holds: Holds,
    slots: Slots,
    /// Read when the first group member is taken.
    groups: Option<Vec<Resource>>,
    waves: Waves,
    ledger: Ledger,
    changes_seen: u64,
    /// When the watches were last known to be current, by the API server's clock.
    looked_at: Option<Timestamp>,
    /// A fresh look has found nothing left, and no watch has said otherwise since.
    is_confirmed: bool,
    hints: Hints,
}

/// The machines to retire, and what there is to say of the others.
struct Chosen {
    machines: Vec<Machine>,
    findings: Findings<Write>,
    taken_at: Now,
}

/// One pass's findings, and the earliest fresh look that they may rest on.
struct View {
    findings: Findings<Write>,
    needs_look_since: Option<Timestamp>,
}

impl Observer for Retire {
    const PACE: Duration = Duration::from_millis(250);

    async fn observe(&mut self, look: &Look<'_>) -> Observed {
        self.changes_seen = look.run.changes.count();
        let View { mut findings, needs_look_since } = self.view(look).await?;
        if look.pass.preview {
            self.holds.forget();
            (self.slots, self.hints) = Default::default();
            return Ok(findings);
        }
        // A watch can lag without saying so. That must neither cost a pod nor end the step.
        let would_end = !findings.has_outstanding() && !self.is_confirmed;
        if would_end {
            look.run.instances.lock().await.scan_next_time();
        }
        if would_end || needs_look_since > self.looked_at {
            self.looked_at = Some(look.target.clock.now().kubernetes);
            self.context.fleet.doubt_watches(look.run).await;
            let warnings = findings.into_warnings();
            findings = self.view(look).await?.findings;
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

    /// The closing check retires what turns up late.
    async fn observe_again(&mut self, _: &Look<'_>) -> Observed {
        Ok(Findings::default())
    }

    async fn note_sent(&mut self, receipt: &Receipt) {
        let (Context { run, fleet, .. }, Receipt { terminating, releasing, .. }) =
            (&*self.context, receipt);
        // A mark may land long after the time on it, and pods can be bound until it does.
        if receipt.has_marked {
            self.looked_at = None;
        }
        for pod in &receipt.stopped {
            self.memory.borrow_mut().roster.note_asked(pod, run.target.clock.now().steady);
        }
        let failed: BTreeMap<_, _> =
            receipt.failures.iter().map(|(id, fault)| (id, fault.class)).collect();
        // A conflict may mean that the watch has fallen behind.
        if failed.values().any(|class| *class == Class::Transient) {
            fleet.doubt_watches(run).await;
        }
        let (refused, terminated): (Vec<_>, Vec<_>) =
            terminating.iter().partition(|id| failed.contains_key(id));
        let put_off = refused.iter().filter(|id| failed.get(*id) == Some(&Class::Waiting)).count();
        if !terminating.is_empty() {
            // A throttled call takes nothing from EC2's bucket, so its retry can go whole.
            self.waves.note_sent(terminating.len() - put_off);
        }
        if put_off < refused.len() {
            run.instances.lock().await.scan_next_time();
        }
        let released = releasing.iter().filter(|id| !failed.contains_key(id));
        for id in terminated.into_iter().chain(released) {
            self.ledger.record_end(id, &self.context, self.chooser.selection.select()).await;
        }
    }

    async fn rest(&mut self, longest: Duration) {
        let _ = timeout(longest, self.context.run.changes.after(self.changes_seen)).await;
    }
}

impl Retire {
    pub fn new(context: Rc<Context>, selection: Selection, policy: DrainPolicy) -> Self {
        Self {
            memory: context.memory.of(&selection),
            chooser: Chooser::new(selection),
            policy,
            holds: Holds::default(),
            slots: Slots::default(),
            groups: None,
            waves: Waves::default(),
            ledger: Ledger::default(),
            changes_seen: 0,
            looked_at: None,
            // `watch` claims nothing by finding nothing: it looks again at its next pass.
            is_confirmed: context.run.is_watching,
            hints: Hints::default(),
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

    async fn view(&mut self, look: &Look<'_>) -> Result<View, Fault> {
        let (pass, had_contents) = (look.pass, self.chooser.needs_contents());
        let mut chosen = self.choose(look).await?;
        if self.chooser.needs_contents() && !had_contents {
            let warnings = chosen.findings.into_warnings();
            chosen = self.choose(look).await?;
            chosen.findings.warn_all(warnings);
        }
        let Chosen { machines, mut findings, taken_at: Now { kubernetes: taken_at, .. } } = chosen;
        if let Some(api) = look.target.api() {
            self.holds.read(&api.kube, &machines, &self.policy).await?;
            findings.warn_all(self.holds.name(&machines, &self.policy, taken_at));
        }
        let held = self.holds.held(&machines, &self.policy, taken_at);
        findings.warn_all(self.hints.full_pools(look, &machines, &held).await?);
        let machines = self.brake(machines, &held, pass, taken_at, &mut findings);

        // On a live cluster a budget may hold for days, and the controllers' replacements can start.
        let given_up =
            if look.run.kind == Kind::Live { &held | &pass.blocked } else { pass.blocked.clone() };
        let decisions = machine::decide(&machines, &self.policy, &given_up, taken_at);
        let mut moves = Vec::new();
        for (machine, Decision { next, warnings }) in machines.into_iter().zip(decisions) {
            findings.warn_all(warnings);
            moves.push((machine, next));
        }
        if !pass.preview {
            self.waves.hold_back(&mut moves, &pass.blocked, |more| {
                look.target.aws.reserve_terminations(more)
            });
            if let Some(most) = waves::prioritise(&mut moves) {
                findings.act_on_at_most(most);
            }
        }
        let (mut needs_look_since, now) = (None, look.target.clock.now().kubernetes);
        for (machine, next) in moves {
            if !pass.blocked.contains(&machine.id) {
                needs_look_since = needs_look_since.max(look_needed(&machine, &next, now));
            }
            if look.run.is_watching {
                self.ledger.note(&machine, &next);
            }
            list(&mut findings, &machine, next, pass);
        }
        Ok(View { findings, needs_look_since })
    }

    /// Lists the machines that `max_parallel` keeps back, and returns the others.
    fn brake(
        &mut self,
        machines: Vec<Machine>,
        held: &BTreeSet<String>,
        pass: &Pass,
        now: Timestamp,
        findings: &mut Findings<Write>,
    ) -> Vec<Machine> {
        let Some(most) = self.policy.max_parallel else { return machines };
        let candidates = machines.iter().map(|machine| {
            let next = machine::next(machine, &self.policy, true, now).next;
            Candidate::new(
                machine,
                &next,
                pass.refused.contains(&machine.id),
                held.contains(&machine.id),
            )
        });
        let turns = self.slots.admit(&candidates.collect::<Vec<_>>(), most);
        let mut going = Vec::new();
        for (machine, turn) in machines.into_iter().zip(turns) {
            match (turn, machine.node.clone()) {
                (Turn::Go, _) => going.push(machine),
                (Turn::GiveWay, Some(node)) => {
                    findings.ready(
                        machine.subject(),
                        "unmark: it is held, and another can go",
                        unmark(node),
                    );
                }
                _ => findings
                    .queued(machine.subject(), "drain and terminate, when `max_parallel` allows"),
            }
        }
        going
    }

    async fn choose(&mut self, look: &Look<'_>) -> Result<Chosen, Fault> {
        let context = Rc::clone(&self.context);
        let depth = if self.chooser.needs_contents() { Depth::Contents } else { Depth::Machines };
        let mut snapshot =
            context.fleet.snapshot(look.run, depth, self.chooser.selection.owner()).await?;
        let (mut findings, mut machines, now) =
            (Findings::default(), Vec::new(), snapshot.taken_at);
        for (instance, veto) in &snapshot.bystanders {
            findings.kept(instance.subject(), veto.clone());
        }
        if self.chooser.wants_only_orphans() && snapshot.scans < SCANS_TO_BELIEVE {
            findings.hold("EC2 to be scanned again, since its listings lag");
            if !look.pass.preview {
                look.run.instances.lock().await.scan_soon();
            }
        }
        if let Some(select) = self.chooser.selection.select() {
            findings.warn_all(self.hints.unknown_pools(look, select, &snapshot.machines).await?);
        }
        // The drain comes first, and lists these.
        if look.pass.preview && matches!(self.chooser.selection, Selection::Latecomers) {
            snapshot.machines.retain(|machine| !machine.has_records());
        }

        // Before the choice, since `max_unhealthy` counts those that are the cluster's.
        let conditions =
            self.chooser.selection.select().map(|it| it.conditions.clone()).unwrap_or_default();
        for machine in &mut snapshot.machines {
            if machine.node.as_ref().is_some_and(|node| {
                conditions.iter().any(|it| symptoms::condition_of(node, it).is_some())
            }) {
                self.prove_membership(machine).await?;
            }
        }

        let choices = {
            let memory = &mut *self.memory.borrow_mut();
            for machine in &mut snapshot.machines {
                machine.has_lost_pods = memory.roster.has_stopped_pods_on(machine);
            }
            memory.roster.forget_old_stops(now.steady);
            self.chooser.choose(&snapshot, &context, memory)
        };
        for (mut machine, choice) in snapshot.machines.into_iter().zip(choices) {
            match (choice, machine.node.clone()) {
                (Choice::Take(symptom), _) => {
                    (machine.symptom, machine.maker) =
                        (symptom, self.chooser.selection.maker().cloned());
                    self.prove_membership(&mut machine).await?;
                    // Without its pods, it would seem that all of them came after this look.
                    if depth == Depth::Contents {
                        self.memory.borrow_mut().roster.annotate(
                            &mut machine,
                            self.policy.budgets,
                            now.steady,
                        );
                    }
                    machines.push(machine);
                }
                (Choice::Unmark, Some(node)) => {
                    let subject = kind::NODE.of(&node.meta).subject().changing();
                    findings.ready(subject, "unmark: it has recovered", unmark(node));
                    findings.kept(machine.subject(), "not selected");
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
            || (machine.node.is_none() && !machine.had_node)
            || instance.scaling_group().is_none()
        {
            return Ok(());
        }
        let Target { aws, scope, .. } = &self.context.run.target;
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
        (Next::Do(Act::Terminate(_) | Act::Stop(_)), None) => Some(now - LOOK_LASTS),
        (Next::Do(Act::Release(release)), _)
            if machine.node.is_none() && !release.pods.is_empty() =>
        {
            Some(now - LOOK_LASTS)
        }
        _ => None,
    }
}
