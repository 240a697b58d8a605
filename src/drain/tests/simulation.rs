//! Drives the pure state machine through random machines and random orders of events.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::SignedDuration;
use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const TIERS: [Tier; 6] = [
    Tier::Ordinary,
    Tier::Critical,
    Tier::Daemon,
    Tier::StoragePlugin,
    Tier::Controller,
    Tier::Resident,
];

fn random_machine(id: String, rng: &mut Rng) -> Machine {
    let instance = match rng.u8(..12) {
        0 => Presence::Unlaunched,
        1 => Presence::Terminated,
        2 => Presence::Missing { lasted: Duration::ZERO, is_settled: false },
        3 => Presence::Foreign(
            Rc::new(instance(&id)),
            rng.choice([Veto::NoPoolTag, Veto::Managed]).unwrap(),
        ),
        4 => owned(&id, InstanceState::Stopped),
        5 => owned(&id, InstanceState::Pending),
        _ => owned(&id, InstanceState::Running),
    };
    let status = ready(
        rng.choice(["True", "True", "True", "False", "Unknown"]).unwrap(),
        at(-rng.i64(0..120)),
    );
    let node = (rng.u8(..8) > 0).then(|| object(&id, json!({"status": status})));
    let contents = if node.is_some() { 5 } else { 1 };
    let bound = |number: u8, rng: &mut Rng| {
        let opt_out = json!({"karpenter.sh/do-not-disrupt": (rng.u8(..8) == 0).to_string()});
        let pod = json!({"metadata": {"annotations": opt_out}, "spec": {"terminationGracePeriodSeconds": rng.u32(1..600)}});
        BoundPod {
            pod: object(&format!("{id}-{number}"), pod),
            tier: rng.choice(TIERS).unwrap(),
            has_returned: false,
            was_asked: false,
        }
    };
    let attachment = json!({"spec": {"attacher": "ebs.csi.aws.com"}});
    Machine {
        pods: (0..rng.u8(..contents)).map(|number| bound(number, rng)).collect(),
        attachments: (0..rng.u8(..contents) / 2)
            .map(|it| object(&format!("{id}-{it}"), attachment.clone()))
            .collect(),
        claims: rng
            .bool()
            .then(|| (Rc::new(kind::JOB), object(&format!("{id}-claim"), json!({}))))
            .into_iter()
            .collect(),
        id,
        instance,
        node,
        had_node: false,
        has_lost_pods: false,
        maker: None,
        symptom: None,
        is_own_host: rng.u8(..30) == 0,
    }
}

fn random_policy(rng: &mut Rng) -> DrainPolicy {
    let policy =
        DrainPolicy::default_for(rng.choice([plan::Kind::Live, plan::Kind::Teardown]).unwrap());
    let force_after = rng.bool().then(|| Duration::from_secs(rng.u64(..300)));
    DrainPolicy {
        force_after,
        outwaits_volumes: policy.outwaits_volumes || force_after.is_some(),
        ..policy
    }
}

struct Simulation {
    rng: Rng,
    now: Timestamp,
    policy: DrainPolicy,
    machines: Vec<Machine>,
    /// By machine. Kept apart from the mark, so that the checks do not trust what they test.
    marked_at: BTreeMap<String, Timestamp>,
    pods_last_held_at: BTreeMap<String, Timestamp>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let machines =
            (0..rng.u8(1..6)).map(|it| random_machine(format!("i-{it}"), &mut rng)).collect();
        let policy = random_policy(&mut rng);
        Self {
            rng,
            now: at(0),
            policy,
            machines,
            marked_at: BTreeMap::new(),
            pods_last_held_at: BTreeMap::new(),
        }
    }

    /// Decides for every machine, checks each move, and lets most of them take effect.
    fn pass(&mut self) -> Vec<Next> {
        let decisions = next_for_all(&self.machines, &self.policy, &BTreeSet::new(), self.now);
        let moves: Vec<_> = decisions.into_iter().map(|decision| decision.next).collect();
        for (mut machine, next) in std::mem::take(&mut self.machines).into_iter().zip(&moves) {
            if machine.pods.iter().any(|it| {
                matches!(it.tier, Tier::Ordinary | Tier::Critical) && !self.is_overdue(it)
            }) {
                self.pods_last_held_at.insert(machine.id.clone(), self.now);
            }
            if let Next::Do(act) = next {
                self.check(&machine, act);
                if self.rng.u8(..4) > 0 {
                    self.apply(&mut machine, act);
                }
            }
            self.let_things_happen(&mut machine);
            self.machines.push(machine);
        }
        self.now +=
            SignedDuration::from_millis(self.rng.choice([100, 100, 1000, 5000, 40_000]).unwrap());
        moves
    }

    fn is_overdue(&self, bound: &BoundPod) -> bool {
        bound.pod.deadline.is_some_and(|deadline| self.now >= deadline + MINUTE)
    }

    fn check(&self, machine: &Machine, act: &Act) {
        let is_ready = machine.node.as_ref().is_some_and(|node| node.is_ready());
        let Presence::Owned(instance) = &machine.instance else {
            assert!(
                matches!(act, Act::Release(_)),
                "only an owned instance is drained or terminated"
            );
            let is_absent = matches!(
                machine.instance,
                Presence::Unlaunched | Presence::Missing { is_settled: true, .. }
            );
            assert!(
                machine.instance == Presence::Terminated || (is_absent && !is_ready),
                "released too early"
            );
            return;
        };
        assert!(
            !machine.is_own_host && !matches!(act, Act::Release(_)),
            "released while its instance lives"
        );
        let marked_at = self.marked_at.get(&machine.id);
        if let Act::Stop(stops) = act {
            let is_forced = self
                .policy
                .force_after
                .zip(marked_at)
                .is_some_and(|(after, at)| self.now >= *at + after);
            for stop in stops.iter().filter(|stop| !stop.pod.is_deleting()) {
                let is_polite = stop.evict && stop.pod.opt_out(self.now).is_none();
                assert!(
                    is_polite || is_forced || self.policy.budgets == Budgets::Ignore,
                    "a budget was ignored"
                );
                assert!(stop.grace.is_none() || stop.grace == self.policy.max_grace);
            }
        }
        let is_dead =
            |node: &Arc<Node>| node.silent_since().is_some_and(|since| self.now >= since + MINUTE);
        let is_healthy = instance.state != InstanceState::Stopped
            && machine.node.as_ref().is_some_and(|node| !is_dead(node));
        if matches!(act, Act::Terminate(_)) && is_healthy {
            assert!(
                machine.pods.iter().all(|it| it.tier == Tier::Resident || self.is_overdue(it)),
                "a pod was cut short"
            );
            let clock_started =
                *marked_at.unwrap().max(self.pods_last_held_at.get(&machine.id).unwrap_or(&at(0)));
            let has_failed = machine
                .node
                .as_ref()
                .is_some_and(|node| node.is_unready_for(Duration::from_mins(10), self.now));
            let has_timed_out = self.now >= clock_started + self.policy.detach_timeout;
            let cannot_unmount = has_failed && machine.pods.iter().any(|it| self.is_overdue(it));
            let has_outwaited =
                cannot_unmount || (has_timed_out && (self.policy.outwaits_volumes || has_failed));
            assert!(machine.attachments.is_empty() || has_outwaited, "a volume was cut off");
        }
    }

    fn apply(&mut self, machine: &mut Machine, act: &Act) {
        match act {
            Act::Mark(node, mark) => {
                self.marked_at.entry(machine.id.clone()).or_insert(self.now);
                let mut marked = object::<Node>(&machine.id, node.mark_patch(mark));
                Arc::make_mut(&mut marked).status = node.status.clone();
                machine.node = Some(marked);
            }
            Act::Stop(stops) => {
                for stop in stops {
                    let bound =
                        machine.pods.iter_mut().find(|it| it.pod.uid == stop.pod.uid).unwrap();
                    let (grace, pod) = (
                        stop.grace.unwrap_or(stop.pod.traits.grace),
                        Arc::make_mut(&mut bound.pod),
                    );
                    (pod.deadline, pod.granted) = (Some(self.now + grace), Some(grace));
                }
            }
            Act::Unmark(_) => panic!("only a step decides that a machine has recovered"),
            Act::Terminate(_) => machine.instance = owned(&machine.id, InstanceState::ShuttingDown),
            Act::Release(release) => {
                let is_kept = |uid: &String, records: &[Record]| {
                    records.iter().all(|it| it.object.uid != *uid)
                };
                machine.pods.retain(|bound| release.pods.iter().all(|it| it.uid != *bound.pod.uid));
                machine.attachments.retain(|it| is_kept(&it.meta.uid, &release.attachments));
                machine.claims.retain(|(_, it)| is_kept(&it.meta.uid, &release.records));
                machine.had_node |=
                    machine.node.take_if(|it| !is_kept(&it.meta.uid, &release.records)).is_some();
            }
        }
    }

    /// Some seeds never let a pod stop, or a volume detach. A pod that opts out ends in its own time.
    fn let_things_happen(&mut self, machine: &mut Machine) {
        let (is_stubborn, now) = (machine.id.ends_with(['1', '3']), self.now);
        let ends = |bound: &BoundPod| {
            if bound.pod.is_deleting() { !is_stubborn } else { bound.pod.opt_out(now).is_some() }
        };
        match (self.rng.u8(..40), &mut machine.instance) {
            (0..8, _) => drop(machine.pods.iter().position(ends).map(|at| machine.pods.remove(at))),
            (8..11, _) if !is_stubborn => drop(machine.attachments.pop()),
            (11..20, Presence::Owned(it)) if it.state == InstanceState::ShuttingDown => {
                machine.instance = Presence::Terminated;
            }
            (11..20, Presence::Missing { lasted, is_settled }) => {
                (*lasted, *is_settled) = (now.duration_since(at(0)).unsigned_abs(), true);
            }
            (20, _) if self.rng.u8(..4) == 0 && now < at(600) => {
                let status = ready(self.rng.choice(["True", "Unknown"]).unwrap(), now);
                machine.node.iter_mut().for_each(|it| {
                    Arc::make_mut(it).status = serde_json::from_value(status.clone()).unwrap();
                });
            }
            _ => {}
        }
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn every_move_is_safe_and_every_machine_comes_to_an_end(seed: u64) {
        let mut simulation = Simulation::new(seed);
        let has_ended = |next: &Next| match next {
            Next::Retired | Next::Blocked(_) | Next::Kept(_) => true,
            Next::Do(_) | Next::Wait(_) => false,
        };
        prop_assert!((0..3000).any(|_| simulation.pass().iter().all(has_ended)), "{:#?}", simulation.pass());
    }
}

#[test]
fn the_simulation_reaches_every_kind_of_move() {
    let mut seen = BTreeSet::new();
    for seed in 0..100 {
        let mut simulation = Simulation::new(seed);
        for next in (0..200).flat_map(|_| simulation.pass()) {
            seen.insert(
                format!("{next:?}")
                    .split(['(', ')'])
                    .take(if matches!(next, Next::Do(_) | Next::Wait(_)) { 2 } else { 1 })
                    .collect::<String>(),
            );
        }
    }
    let expected = "DoMark DoStop DoTerminate DoRelease WaitLateBindings WaitPods WaitVolumes WaitTurn WaitShutdown WaitEvidence Blocked Kept Retired";
    assert_eq!(seen, expected.split(' ').map(str::to_owned).collect());
}
