//! `drain-nodes` and `terminate-orphans`: one state machine, run on a selection of the machines.

mod selection;
mod slots;
mod symptoms;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

pub use self::selection::Selection;
use self::selection::{Choice, Chooser};
use self::slots::Slots;
pub use self::symptoms::{Pools, Strikes};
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
pub const SCANS_TO_BELIEVE: u64 = 3;
/// How long a fresh list vouches that a machine has no Node.
const LOOK_LASTS: SignedDuration = SignedDuration::from_secs(1);

pub struct Retire {
    context: Rc<Context>,
    chooser: Chooser,
    policy: DrainPolicy,
    roster: Roster,
    holds: Holds,
    slots: Slots,
    /// Read when the first group member is taken.
    groups: Option<Vec<Resource>>,
    /// Under `watch`: by id, the machines that are about to be terminated or released.
    ending: HashMap<String, Machine>,
    /// When both APIs were last asked afresh, and not through a watch.
    looked_at: Option<Timestamp>,
    /// A fresh look has found nothing left, and no watch has said otherwise since.
    is_confirmed: bool,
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
        let View { mut findings, needs_look_since } = self.view(pass).await?;
        if pass.preview {
            self.holds.forget();
            return Ok(findings);
        }
        // A watch can lag without saying so. That must neither cost a pod nor end the step.
        let seems_done = !findings.has_outstanding();
        if (seems_done && !self.is_confirmed) || needs_look_since > self.looked_at {
            self.looked_at = Some(Timestamp::now());
            self.context.fleet.distrust().await;
            let stale = std::mem::replace(&mut findings, self.view(pass).await?.findings);
            findings.keep_warnings_of(stale);
        }
        self.is_confirmed = !findings.has_outstanding();
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Act>>) -> Failures {
        let ids = |test: fn(&Act) -> bool| {
            tasks.iter().filter(|it| test(&it.work)).map(|it| it.id.clone()).collect::<Vec<_>>()
        };
        let (terminated, released) =
            (ids(|it| matches!(it, Act::Terminate(_))), ids(|it| matches!(it, Act::Release(_))));
        // A mark may land long after the time on it, and pods can be bound until it does.
        if tasks.iter().any(|task| matches!(task.work, Act::Mark(..))) {
            self.looked_at = None;
        }
        let failures =
            machine::carry_out(tasks, &self.context.target, &self.policy, &mut self.roster).await;
        // A conflict may mean that the watch has fallen behind.
        if failures.iter().any(|(_, fault)| fault.class == Class::Transient) {
            self.context.fleet.distrust().await;
        } else if !terminated.is_empty() {
            self.context.fleet.recount().await;
        }
        let has_succeeded = |id: &&String| failures.iter().all(|(failed, _)| failed != *id);
        for id in terminated.iter().chain(&released).filter(has_succeeded) {
            self.record_end(id).await;
        }
        failures
    }
}

impl Retire {
    pub fn new(context: Rc<Context>, selection: Selection, policy: DrainPolicy) -> Self {
        Self {
            chooser: Chooser::new(selection),
            policy,
            roster: Roster::default(),
            holds: Holds::default(),
            slots: Slots::default(),
            groups: None,
            ending: HashMap::new(),
            looked_at: None,
            // `watch` claims nothing by finding nothing: it looks again at its next pass.
            is_confirmed: context.is_watching(),
            context,
        }
    }

    /// For the steps that retire whatever has turned up since the drain.
    pub fn latecomers(context: &Rc<Context>) -> Self {
        Self::new(Rc::clone(context), Selection::Everything, context.drain_policy)
    }

    /// Makes the next "nothing is left" rest on a fresh look.
    pub fn doubt(&mut self) {
        self.is_confirmed = false;
    }

    pub fn set_pools(&mut self, pools: Pools) {
        self.chooser.pools = pools;
    }

    async fn view(&mut self, pass: &Pass) -> Result<View, Fault> {
        let had_contents = self.chooser.needs_contents();
        let mut chosen = self.choose().await?;
        if self.chooser.needs_contents() && !had_contents {
            chosen = self.choose().await?;
        }
        let (machines, mut findings) = chosen;
        if let Some(api) = self.context.target.api() {
            findings.warn_all(self.holds.name(&api.kube, &machines, &self.policy).await?);
        }
        let (machines, queued) = self.slots.admit(machines, self.policy.max_parallel);
        for machine in queued {
            findings.waiting(machine.subject(), "drain and terminate, when `max_parallel` allows");
        }

        let (mut needs_look_since, now) = (None, Timestamp::now());
        let decisions = machine::decide(&machines, &self.policy, &pass.blocked, now);
        for (machine, Decision { next, warnings }) in machines.into_iter().zip(decisions) {
            if pass.blocked.contains(&machine.id) || !matches!(next, Next::Do(_) | Next::Wait(_)) {
                self.slots.vacate(&machine);
            } else {
                needs_look_since = needs_look_since.max(look_needed(&machine, &next, now));
            }
            if self.context.is_watching()
                && matches!(next, Next::Do(Act::Terminate(_) | Act::Release(_)))
            {
                self.ending.insert(machine.id.clone(), machine.clone());
            }
            findings.warn_all(warnings);
            list(&mut findings, &machine, next, pass);
        }
        Ok(View { findings, needs_look_since })
    }

    /// The machines to retire, and what there is to say of the others.
    async fn choose(&mut self) -> Result<(Vec<Machine>, Findings<Act>), Fault> {
        let context = Rc::clone(&self.context);
        let depth = if self.chooser.needs_contents() { Depth::Contents } else { Depth::Machines };
        let mut snapshot =
            context.fleet.snapshot(&context.target, depth, self.chooser.selection.owner()).await?;
        let (mut findings, mut machines, now) = (Findings::default(), Vec::new(), Timestamp::now());
        for (instance, veto) in &snapshot.bystanders {
            findings.kept(machine::instance_subject(instance), veto.to_string());
        }
        if self.chooser.wants_only_orphans() && snapshot.reads < SCANS_TO_BELIEVE {
            findings.hold("EC2 to be scanned again, since its listings lag");
        }
        for machine in &mut snapshot.machines {
            machine.has_lost_pods = self.roster.has_stopped_pods_on(machine);
        }
        let choices = self.chooser.choose(&snapshot.machines, &context, now);
        for (mut machine, choice) in snapshot.machines.into_iter().zip(choices) {
            match (choice, machine.node.clone()) {
                (Choice::Take(cause), _) => {
                    machine.cause = cause;
                    self.prove_membership(&mut machine).await?;
                    self.roster.annotate(&mut machine, self.policy.budgets, now);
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
        Ok((machines, findings))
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

    /// For `watch`: the count, the Event, and the pool's record of failures.
    async fn record_end(&mut self, id: &str) {
        let (Some(machine), Some(api)) = (self.ending.remove(id), self.context.target.api()) else {
            return;
        };
        if machine.is_alive() {
            self.context.terminated.update(|count| count + 1);
            let is_for_a_stall = self
                .chooser
                .selection
                .select()
                .is_some_and(|select| select.uninitialized_for.is_some());
            if let Some(pool) = machine.pool().filter(|_| is_for_a_stall) {
                self.context.strikes.borrow_mut().note_retired(
                    pool,
                    machine.started_at(),
                    Timestamp::now(),
                );
            }
        }
        let claim = machine.claims.first().map(|(kind, claim)| kind.of(&claim.meta));
        let record = machine.node.as_ref().map(|node| kind::NODE.of(&node.meta)).or(claim);
        let why = machine
            .cause
            .as_ref()
            .map_or("it had neither a Node nor a claim", |cause| &cause.symptom);
        if let Err(fault) = api
            .kube
            .announce_retirement(id, record.as_ref(), &format!("lastout retired {id}: {why}"))
            .await
        {
            tracing::warn!("no Event was written for {id}: {fault}");
        }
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
