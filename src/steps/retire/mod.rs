//! `drain-nodes` and `terminate-orphans`: one state machine, run on a selection of the machines.

mod selection;

use std::rc::Rc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

pub use self::selection::Selection;
use self::selection::{Choice, Chooser};
use super::Context;
use crate::engine::{Failures, Fault, Findings, Pass, Step, Subject, Task};
use crate::machine::{self, Act, Decision, Depth, Holds, LATE_BINDINGS, Machine, Next, Roster};
use crate::plan::DrainPolicy;

/// EC2's listings lag, so one empty scan does not show that there is no orphan.
const SCANS_TO_BELIEVE: u64 = 3;
/// How long a fresh list vouches that a machine has no Node.
const LOOK_LASTS: SignedDuration = SignedDuration::from_secs(1);

pub struct Retire {
    context: Rc<Context>,
    chooser: Chooser,
    policy: DrainPolicy,
    roster: Roster,
    holds: Holds,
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
        let terminates = tasks.iter().any(|task| matches!(task.work, Act::Terminate(_)));
        let failures =
            machine::carry_out(tasks, &self.context.target, &self.policy, &mut self.roster).await;
        if terminates {
            self.context.fleet.recount().await;
        }
        failures
    }
}

impl Retire {
    pub fn new(context: Rc<Context>, selection: Selection, policy: DrainPolicy) -> Self {
        let (chooser, roster, holds) =
            (Chooser::new(selection), Roster::default(), Holds::default());
        Self { context, chooser, policy, roster, holds, looked_at: None, is_confirmed: false }
    }

    /// For the steps that retire whatever has turned up since the drain.
    pub fn latecomers(context: &Rc<Context>) -> Self {
        Self::new(Rc::clone(context), Selection::Everything, context.drain_policy)
    }

    /// Makes the next "nothing is left" rest on a fresh look.
    pub fn doubt(&mut self) {
        self.is_confirmed = false;
    }

    async fn view(&mut self, pass: &Pass) -> Result<View, Fault> {
        let Context { target, fleet, .. } = &*self.context;
        let wants_orphans = self.chooser.wants_only_orphans();
        let snapshot = fleet
            .snapshot(target, if wants_orphans { Depth::Machines } else { Depth::Contents })
            .await?;
        let (mut findings, mut machines, now) = (Findings::default(), Vec::new(), Timestamp::now());
        for (instance, veto) in &snapshot.bystanders {
            findings.kept(machine::instance_subject(instance), veto.to_string());
        }
        if wants_orphans && snapshot.reads < SCANS_TO_BELIEVE {
            findings.hold("EC2 to be scanned again, since its listings lag");
        }
        let choices = self.chooser.choose(&snapshot.machines, &self.context, now);
        for (mut machine, choice) in snapshot.machines.into_iter().zip(choices) {
            match choice {
                Choice::Take => {
                    self.roster.annotate(&mut machine, self.policy.budgets, now);
                    machines.push(machine);
                }
                Choice::Keep(reason) if machine.instance.seen().is_some() => {
                    findings.kept(machine.subject(), reason);
                }
                Choice::Refuse(reason) => findings.blocked(machine.subject(), reason),
                Choice::Keep(_) | Choice::Pass => {}
            }
        }
        if let Some(api) = target.api() {
            findings.warn_all(self.holds.name(&api.kube, &machines, &self.policy).await?);
        }

        let mut needs_look_since = None;
        for (machine, Decision { next, warnings }) in
            machines.iter().zip(machine::decide(&machines, &self.policy, &pass.blocked, now))
        {
            if !pass.blocked.contains(&machine.id) {
                needs_look_since = needs_look_since.max(look_needed(machine, &next, now));
            }
            findings.warn_all(warnings);
            list(&mut findings, machine, next, pass);
        }
        Ok(View { findings, needs_look_since })
    }
}

/// For a move that rests on an absence: of pods on a Node, or of a Node.
fn look_needed(machine: &Machine, next: &Next, now: Timestamp) -> Option<Timestamp> {
    match (next, machine.node.as_ref().and_then(|node| node.mark())) {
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
