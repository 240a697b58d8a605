//! The whole drain, as one function. It reads nothing, writes nothing and asks no clock.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::batch;
use super::budgets::Coverage;
use super::choose::{Choice, choose};
use super::join::join;
use super::machine::Machine;
use super::max_parallel::{Candidate, Turn};
use super::memory::{Memory, PassMemory, StepMemory};
use super::moves::Next;
use super::next::{LATE_BINDINGS, Move, next, next_for_all};
use super::pools::{self, SCANS_TO_BELIEVE};
use super::select::{MachineOwner, Selection};
use super::snapshot::{ExtraReads, Rules, Snapshot};
use crate::clock::Now;
use crate::engine::{Findings, Pass};
use crate::item::{Reason, Subject};
use crate::k8s::{Node, kind};
use crate::leftovers::scaling_group;
use crate::plan::{PlanKind, setting};
use crate::run::{Act, Presence, Retirement, Write};

/// How long a fresh list vouches that a machine has no Node.
const LOOK_LASTS: SignedDuration = SignedDuration::from_secs(1);

#[derive(Default)]
pub struct Decision {
    pub findings: Findings<Write>,
    /// It stands only if its snapshot has these.
    pub needs: ExtraReads,
    /// Likewise, only if the watches have been shown to be current since then.
    pub needs_look_since: Option<Timestamp>,
    /// It is counting empty scans of EC2.
    pub awaits_scans: bool,
    /// It has met a claim with no instance that EC2 shows.
    pub may_be_launching: bool,
}

/// `now` is after the snapshot's reads.
pub fn decide(snapshot: &Snapshot<'_>, rules: &Rules, memory: &mut Memory, now: Now) -> Decision {
    let Memory { node_names, terminations, steps } = memory;
    let (memory, pass) = (steps.entry(rules.step.clone()).or_default(), snapshot.pass);
    let mut decision = Decision { needs: snapshot.has, ..Decision::default() };

    let mut machines =
        join(&snapshot.parts, rules.owner(), node_names.entry(rules.owner()).or_default());
    decision.note_what_is_no_machine(snapshot, rules, &machines);
    decision.may_be_launching = machines.iter().any(Machine::awaits_its_instance);
    decision.prove_members(snapshot, rules, &mut machines);
    if decision.needs != snapshot.has {
        return decision;
    }
    let select = rules.select().filter(|it| it.pool_deleted);
    let finalizers = select.map(|it| {
        pools::finalizers(snapshot, &machines, it, rules.is_watching, &mut memory.empty_pools)
    });
    decision.awaits_scans |= !memory.empty_pools.is_empty();

    let taken = decision.take(machines, snapshot, rules, memory);
    let refusing = decision.consult_budgets(&taken, snapshot, rules, &mut memory.pass);
    if decision.needs.contents && !snapshot.has.contents {
        return decision;
    }
    let going = decision.brake(taken, &refusing, snapshot, rules, &mut memory.pass);

    // On a live cluster a budget may hold for days, and the controllers' replacements can start.
    let given_up =
        if rules.kind == PlanKind::Live { &refusing | &pass.blocked } else { pass.blocked.clone() };
    let (next, mut moves) = (
        next_for_all(&going, &rules.policy, &given_up, snapshot.parts.taken_at.kubernetes),
        Vec::new(),
    );
    for (machine, Move { next, warnings }) in going.into_iter().zip(next) {
        decision.findings.warn_all(warnings);
        moves.push((machine, next));
    }
    if pass.preview {
        // The run starts no queue from a preview, and warns again.
        (memory.pass.max_parallel, memory.pass.examined) = Default::default();
    } else {
        terminations.defer(&mut moves, &pass.blocked, now.steady);
        if let Some(most) = batch::prioritise(&mut moves) {
            decision.findings.act_on_at_most(most);
        }
    }
    for (machine, next) in moves {
        if rules.is_watching && matches!(next, Next::Do(Act::Terminate(_) | Act::RemoveRecords(_)))
        {
            memory.pass.ending.insert(machine.id.clone(), machine.clone());
        }
        decision.list(&machine, advised(next, &rules.step), pass, now.kubernetes);
    }

    if let Some((select, finalizers)) = select.zip(finalizers) {
        let drain =
            std::mem::replace(&mut decision.findings, pools::freezes(snapshot.pools, select));
        let are_frozen = decision.findings.is_settled();
        decision.findings.then(drain, "drain and terminate, once its pool can launch no more");
        // That a pool is empty rests on an absence too.
        if finalizers.writes().any(|it| matches!(it, Write::RemoveFinalizers(..))) {
            decision.needs_look_since =
                decision.needs_look_since.max(Some(now.kubernetes - LOOK_LASTS));
        }
        decision.findings.include(if are_frozen { finalizers } else { Findings::default() });
    }
    decision
}

impl Decision {
    /// Instances that carry the cluster's name and are not Karpenter's, and those not yet listed.
    fn note_what_is_no_machine(
        &mut self,
        snapshot: &Snapshot<'_>,
        rules: &Rules,
        machines: &[Machine],
    ) {
        for (id, presence) in snapshot.parts.instances.unfinished() {
            if let Presence::Foreign(instance, veto) = presence
                && machines.binary_search_by_key(&id, |it| &it.id).is_err()
            {
                self.findings.kept(instance.subject(), veto.clone());
            }
        }
        let has_the_last_word = match rules.selection {
            Selection::Orphans { .. } => rules.kind == PlanKind::Live,
            Selection::Latecomers => true,
            Selection::Recorded | Selection::Selected(_) => false,
        };
        if has_the_last_word && snapshot.parts.instances.scans < SCANS_TO_BELIEVE {
            self.findings.wait_for("EC2 to be scanned again, since its listings lag");
            self.awaits_scans = true;
        }
    }

    /// With `owner = "any"`, a Node whose instance is in one of the cluster's groups is owned too.
    fn prove_members(&mut self, snapshot: &Snapshot<'_>, rules: &Rules, machines: &mut [Machine]) {
        for machine in machines
            .iter_mut()
            .filter(|it| rules.owner() == MachineOwner::Any && (it.node.is_some() || it.had_node))
        {
            let Presence::Foreign(instance, _) = &machine.instance else { continue };
            if instance.scaling_group().is_some() {
                self.needs.scaling_groups = true;
                machine.instance = match scaling_group::own_member(
                    snapshot.scope,
                    instance,
                    snapshot.scaling_groups,
                ) {
                    Ok(member) => Presence::Owned(member.into()),
                    Err(veto) => Presence::Foreign(Rc::clone(instance), veto),
                };
            }
        }
    }

    /// Lists the machines that the step leaves, and returns the others.
    fn take(
        &mut self,
        mut machines: Vec<Machine>,
        snapshot: &Snapshot<'_>,
        rules: &Rules,
        memory: &mut StepMemory,
    ) -> Vec<Machine> {
        let (findings, now) = (&mut self.findings, snapshot.parts.taken_at.steady);
        // The drain comes first, and lists these.
        if snapshot.pass.preview && matches!(rules.selection, Selection::Latecomers) {
            machines.retain(|machine| !machine.has_records());
        }
        memory.pods.forget_old_stops(now);
        for machine in &mut machines {
            machine.has_lost_pods = memory.pods.has_stopped_pods_on(machine);
        }
        let named = rules.select().into_iter().flat_map(|select| &select.pools);
        memory.pass.pools_seen.extend(
            named.filter(|name| machines.iter().any(|it| it.pool() == Some(name))).cloned(),
        );
        let (choices, mut taken) = (choose(&machines, snapshot, rules, memory), Vec::new());
        for (mut machine, choice) in machines.into_iter().zip(choices) {
            match (choice, machine.node.clone()) {
                (Choice::Take(symptom), _) => {
                    (machine.symptom, machine.maker) = (symptom, rules.maker().cloned());
                    // Without its pods, it would seem that all of them came after this look.
                    if snapshot.parts.records.pods.is_some() {
                        memory.pods.annotate(&mut machine, rules.policy.budgets, now);
                    }
                    taken.push(machine);
                }
                (Choice::Unmark, Some(node)) => {
                    findings.ready(
                        kind::NODE.of(&node.meta).subject().changing(),
                        "unmark: it has recovered",
                        unmark(node),
                    );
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
        self.needs.contents |= !taken.is_empty() && rules.drains();
        taken
    }

    /// Warns of what will slow the drain, and returns the ids of the machines that refuse eviction.
    fn consult_budgets(
        &mut self,
        taken: &[Machine],
        snapshot: &Snapshot<'_>,
        rules: &Rules,
        memory: &mut PassMemory,
    ) -> BTreeSet<String> {
        let mut coverage =
            Coverage::new(snapshot.budgets, &rules.policy, snapshot.parts.taken_at.kubernetes);
        let (mut refusing, mut stalled) = (BTreeSet::new(), BTreeSet::new());
        for machine in taken {
            self.findings.warn_all(coverage.warnings(machine, &mut memory.examined));
            if coverage.refuses_eviction(machine) {
                refusing.insert(machine.id.clone());
                stalled.extend(
                    machine
                        .pool_id()
                        .filter(|_| rules.kind == PlanKind::Live && machine.has_lost_pods),
                );
            }
        }
        let named = rules.select().into_iter().flat_map(|select| &select.pools);
        let unseen: Vec<_> = named.filter(|name| !memory.pools_seen.contains(*name)).collect();
        self.needs.pools |= !unseen.is_empty() || !stalled.is_empty();
        if snapshot.has.pools {
            self.findings.warn_all(pools::warnings(snapshot.pools, &unseen, &stalled));
        }
        let known = snapshot.pools.iter().map(|it| &it.pool.meta.name);
        memory.pools_seen.extend(known.filter(|name| unseen.contains(name)).cloned());
        refusing
    }

    /// Lists the machines that `max_parallel` keeps back, and returns the others.
    fn brake(
        &mut self,
        taken: Vec<Machine>,
        refusing: &BTreeSet<String>,
        snapshot: &Snapshot<'_>,
        rules: &Rules,
        memory: &mut PassMemory,
    ) -> Vec<Machine> {
        let Some(most) = rules.policy.max_parallel else { return taken };
        let candidates = taken.iter().map(|it| {
            let next = next(it, &rules.policy, true, snapshot.parts.taken_at.kubernetes).next;
            Candidate::new(
                it,
                &next,
                snapshot.pass.refused.contains(&it.id),
                refusing.contains(&it.id),
            )
        });
        let (turns, mut going) =
            (memory.max_parallel.admit(&candidates.collect::<Vec<_>>(), most), Vec::new());
        for (machine, turn) in taken.into_iter().zip(turns) {
            match (turn, machine.node.clone()) {
                (Turn::Go, _) => going.push(machine),
                (Turn::GiveWay, Some(node)) => self.findings.ready(
                    machine.subject(),
                    "unmark: it is held, and another can go",
                    unmark(node),
                ),
                _ => self
                    .findings
                    .queued(machine.subject(), "drain and terminate, when `max_parallel` allows"),
            }
        }
        going
    }

    fn list(&mut self, machine: &Machine, next: Next, pass: &Pass, now: Timestamp) {
        if !pass.blocked.contains(&machine.id) {
            self.needs_look_since = self.needs_look_since.max(look_needed(machine, &next, now));
        }
        let (findings, subject) = (&mut self.findings, machine.subject());
        match next {
            Next::Do(act @ (Act::Mark(..) | Act::Stop(_))) if pass.preview => {
                findings.ready(subject, "drain and terminate", retire(machine, act));
            }
            Next::Do(act) => findings.ready(subject, act.to_string(), retire(machine, act)),
            Next::Wait(wait) => findings.waiting(subject, wait.to_string()),
            Next::Blocked(reason) => findings.blocked(subject, reason),
            // Under an id of its own, because the instance counts as done.
            Next::Kept(reason)
                if matches!(machine.instance, Presence::Terminated | Presence::Missing { .. }) =>
            {
                findings.kept(
                    Subject::new(subject.kind, format!("records/{}", machine.id))
                        .about(subject.about),
                    reason,
                );
            }
            Next::Kept(reason) => findings.kept(subject, reason),
            Next::Retired => {}
        }
    }
}

/// Only here is it known which step's key would help.
fn advised(next: Next, step: &str) -> Next {
    match next {
        Next::Blocked(reason @ Reason::Forceable(_)) if !step.is_empty() => {
            let set = setting(&["step", step, "force_after"], "10m");
            Next::Blocked(Reason::from(format!("{reason} ({set})")))
        }
        next => next,
    }
}

/// For a move that rests on an absence: of pods on a Node, or of a Node.
fn look_needed(machine: &Machine, next: &Next, now: Timestamp) -> Option<Timestamp> {
    match (next, machine.mark()) {
        (Next::Do(Act::Terminate(_)), Some(mark)) => Some((mark.at + LATE_BINDINGS).min(now)),
        (Next::Do(Act::Terminate(_) | Act::Stop(_)), None) => Some(now - LOOK_LASTS),
        (Next::Do(Act::RemoveRecords(stale)), _)
            if machine.node.is_none() && !stale.pods.is_empty() =>
        {
            Some(now - LOOK_LASTS)
        }
        _ => None,
    }
}

fn unmark(node: Arc<Node>) -> Write {
    Write::Retire(Retirement { act: Act::Unmark(node), takes_along: Vec::new(), has_claims: false })
}

fn retire(machine: &Machine, act: Act) -> Write {
    let pods = machine.pods.iter().map(|bound| &bound.pod);
    let records = machine.records().map(|record| Arc::from(record.uid.as_str()));
    Write::Retire(Retirement {
        act,
        has_claims: pods.clone().any(|pod| pod.traits.has_claim),
        takes_along: pods.map(|pod| Arc::clone(&pod.uid)).chain(records).collect(),
    })
}
