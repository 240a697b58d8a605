//! The brake `max_parallel`, which bounds the working capacity that lastout has taken away. Pure.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use super::machine::{Machine, Tier};
use super::moves::Next;
use crate::k8s::Mark;

/// A machine in the queue, reduced to what decides its place.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub id: &'a str,
    pub stage: Stage,
    pub role: MachineRole,
    /// A budget or an opt-out holds it, or would at once.
    pub refuses_eviction: bool,
}

/// How far a machine's retirement has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its next move would be its first.
    Untouched,
    /// This selection has marked it and no pod of it has been stopped, so it can be given back.
    OnlyMarked,
    /// Its retirement is under way, and cannot be given back.
    Moving,
    /// Its retirement has begun, and is blocked.
    Stuck,
    /// It is blocked, and shows no mark. If the brake has just let it start, one may be on its way.
    Barred,
    /// It will not be begun, or nothing is left to do.
    Aside,
}

/// What a machine does for the cluster. Machines are retired in the order of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MachineRole {
    ServesNothing,
    Worker,
    ControllerHost,
}

/// The brake's answer for one machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Go,
    Wait,
    /// It is unmarked, so that one which can go may have its place.
    GiveWay,
}

impl<'a> Candidate<'a> {
    /// `is_refused` says that the machine's last write has failed for good.
    pub fn new(
        machine: &'a Machine,
        next: &Next,
        is_refused: bool,
        refuses_eviction: bool,
    ) -> Self {
        let stage = stage(machine, next, is_refused);
        Self { id: &machine.id, stage, role: role(machine), refuses_eviction }
    }
}

fn stage(machine: &Machine, next: &Next, is_refused: bool) -> Stage {
    let is_blocked = matches!(next, Next::Blocked(_)) || is_refused;
    let is_mine = |mark: &Mark| {
        machine.maker.as_ref().is_some_and(|it| mark.selection.as_ref() == Some(&it.selection))
    };
    let is_intact = machine.is_alive() && !machine.has_lost_pods;
    match machine.mark() {
        _ if matches!(next, Next::Kept(_) | Next::Retired) => Stage::Aside,
        None if is_refused => Stage::Aside,
        None if is_blocked => Stage::Barred,
        None if is_intact => Stage::Untouched,
        Some(_) if is_blocked => Stage::Stuck,
        Some(mark) if is_intact && is_mine(&mark) && !mark.has_lost_pods => Stage::OnlyMarked,
        _ => Stage::Moving,
    }
}

fn role(machine: &Machine) -> MachineRole {
    if machine.serves_nothing() {
        MachineRole::ServesNothing
    } else if machine
        .pods
        .iter()
        .any(|bound| matches!(bound.tier, Tier::Controller | Tier::Admission))
    {
        MachineRole::ControllerHost
    } else {
        MachineRole::Worker
    }
}

/// The state of the brake: the ids of the machines that it has let start, and whose marks may not
/// show yet.
#[derive(Default)]
pub struct MaxParallel(BTreeSet<String>);

impl MaxParallel {
    /// Gives each candidate its turn, in the same order, with `most` places to fill.
    pub fn turns(&mut self, candidates: &[Candidate<'_>], most: NonZeroU32) -> Vec<Turn> {
        let most = most.get() as usize;
        let is_begun = |it: &Candidate<'_>| match it.stage {
            Stage::Untouched | Stage::Barred => self.0.contains(it.id),
            Stage::OnlyMarked | Stage::Moving | Stage::Stuck => true,
            Stage::Aside => false,
        };
        let is_moving = |it: &Candidate<'_>| {
            !it.refuses_eviction && !matches!(it.stage, Stage::Stuck | Stage::Barred)
        };
        let serves = |it: &Candidate<'_>| it.role != MachineRole::ServesNothing;
        let begun = || candidates.iter().filter(|it| is_begun(it));
        let mut moving = begun().filter(|it| is_moving(it)).count();
        let mut taken = begun().filter(|it| is_moving(it) || serves(it)).count();

        let mut queue: Vec<_> =
            candidates.iter().filter(|it| it.stage == Stage::Untouched && !is_begun(it)).collect();
        queue.sort_by_key(|it| (it.refuses_eviction, it.role));
        let mut started: BTreeSet<_> = begun()
            .filter(|it| matches!(it.stage, Stage::Untouched | Stage::Barred))
            .map(|it| it.id)
            .collect();
        let mut waiting_to_go = 0;
        for candidate in queue {
            let can_move = !candidate.refuses_eviction;
            let ahead = if can_move && !serves(candidate) { moving } else { taken };
            if ahead < most {
                started.insert(candidate.id);
                moving += usize::from(can_move);
                taken += 1;
            } else {
                waiting_to_go += usize::from(can_move && serves(candidate));
            }
        }

        let turn = |it: &Candidate<'_>| match it.stage {
            Stage::Untouched if !started.contains(it.id) => Turn::Wait,
            Stage::OnlyMarked
                if it.refuses_eviction && serves(it) && waiting_to_go > 0 && moving == 0 =>
            {
                waiting_to_go -= 1;
                Turn::GiveWay
            }
            _ => Turn::Go,
        };
        let turns = candidates.iter().map(turn).collect();
        self.0 = started.into_iter().map(str::to_owned).collect();
        turns
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::MachineRole::{ControllerHost, ServesNothing, Worker};
    use super::Stage::{Aside, Moving, OnlyMarked, Stuck, Untouched};
    use super::Turn::{GiveWay, Go, Wait};
    use super::*;
    use crate::testing::seeded;

    const STAGES: &[Stage] = &[Untouched, OnlyMarked, Moving, Stuck, Aside];
    const ROLES: &[MachineRole] = &[ServesNothing, Worker, ControllerHost];

    fn turns(most: u32, machines: &[(Stage, MachineRole, bool)]) -> Vec<Turn> {
        let candidate = |(&(stage, role, refuses_eviction), id)| Candidate {
            id,
            stage,
            role,
            refuses_eviction,
        };
        let candidates: Vec<_> = machines.iter().zip(["a", "b", "c", "d"]).map(candidate).collect();
        MaxParallel::default().turns(&candidates, NonZeroU32::new(most).unwrap())
    }

    #[test]
    fn no_more_give_way_than_wait_to_go() {
        let held = (OnlyMarked, Worker, true);
        assert_eq!(turns(2, &[held, held, (Untouched, Worker, false)]), [GiveWay, Go, Wait]);
    }

    #[test]
    fn an_emptied_machine_that_cannot_be_terminated_keeps_its_place() {
        assert_eq!(turns(1, &[(Stuck, Worker, false), (Untouched, Worker, false)]), [Go, Wait]);
    }

    #[test]
    fn one_that_is_never_begun_takes_no_place() {
        for stage in [Aside, Stage::Barred] {
            assert_eq!(turns(1, &[(stage, Worker, false), (Untouched, Worker, false)]), [Go, Go]);
        }
    }

    #[test]
    fn one_that_is_blocked_before_its_mark_shows_keeps_its_place() {
        let mut brake = MaxParallel::default();
        let turns = [Untouched, Stage::Barred, Stage::Barred].map(|stage| {
            let candidate =
                |id, stage| Candidate { id, stage, role: Worker, refuses_eviction: false };
            brake.turns(&[candidate("a", stage), candidate("b", Untouched)], NonZeroU32::MIN)
        });
        assert_eq!(turns, [[Go, Wait]; 3]);
    }

    #[test]
    fn held_machines_and_controller_hosts_start_last() {
        let queue = [
            (Untouched, Worker, true),
            (Untouched, ControllerHost, false),
            (Untouched, Worker, false),
        ];
        assert_eq!(turns(1, &queue), [Wait, Wait, Go]);
        assert_eq!(turns(2, &queue), [Wait, Go, Go]);
    }

    #[test]
    fn a_dead_machine_waits_only_behind_those_that_move() {
        let dead = (Untouched, ServesNothing, false);
        assert_eq!(
            turns(1, &[(Moving, Worker, true), (Stuck, Worker, false), dead, dead]),
            [Go, Go, Go, Wait]
        );
        assert_eq!(turns(1, &[(Moving, Worker, false), dead]), [Go, Wait]);
    }

    #[test]
    fn a_held_machine_gives_way_only_while_it_has_lost_nothing() {
        assert_eq!(
            turns(1, &[(OnlyMarked, Worker, true), (Untouched, Worker, false)]),
            [GiveWay, Wait]
        );
        assert_eq!(turns(1, &[(OnlyMarked, Worker, true), (Untouched, Worker, true)]), [Go, Wait]);
        assert_eq!(turns(1, &[(Moving, Worker, true), (Untouched, Worker, false)]), [Go, Wait]);
    }

    #[test]
    fn a_place_is_kept_until_the_mark_shows() {
        let (mut brake, most) = (MaxParallel::default(), NonZeroU32::MIN);
        let untouched =
            |id, role| Candidate { id, stage: Untouched, role, refuses_eviction: false };
        assert_eq!(brake.turns(&[untouched("a", ControllerHost)], most), [Go]);
        assert_eq!(
            brake.turns(&[untouched("b", Worker), untouched("a", ControllerHost)], most),
            [Wait, Go]
        );
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn no_working_machine_is_begun_beyond_the_limit_and_none_waits_for_nothing(
            most in 1..4_u32,
            machines in vec((select(STAGES), select(ROLES), any::<bool>()), 0..=4),
        ) {
            let turns = turns(most, &machines);
            let count = |test: &dyn Fn(Stage, MachineRole, Turn) -> bool| {
                machines.iter().zip(&turns).filter(|((stage, role, _), turn)| test(*stage, *role, **turn)).count()
            };
            let begun = count(&|stage, role, turn| stage == Untouched && role != ServesNothing && turn == Go);
            let before = count(&|stage, role, _| ![Untouched, Aside].contains(&stage) && role != ServesNothing);
            prop_assert!(begun == 0 || before + begun <= most as usize);
            let under_way = count(&|stage, _, turn| stage != Aside && turn != Wait);
            prop_assert!(!turns.contains(&Wait) || under_way >= most as usize);
        }
    }
}
