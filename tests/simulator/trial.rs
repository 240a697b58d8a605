//! Plays one seed: a world, a run or two with things going wrong, and then a run without faults.

use crate::command::{Command, Ended, INTERVAL, Verb};
use crate::faults;
use crate::faults::PASSING;
use crate::meddling::{ANYWHERE, IN_A_TEARDOWN};
use crate::model::{CLUSTER, Deed, Fate, Machine, VPC, World, seconds};
use crate::simulation::Simulation;
use crate::worlds::{Case, any_case, sleepy_case};

pub fn trial(seed: u64) -> Simulation {
    if seed % 20 == 7 {
        return night_and_day(seed);
    }
    let Case { mut world, mut command, machines } = any_case(seed);
    if !world.settings.is_live && seed.is_multiple_of(3) {
        return broken_and_unbroken(seed);
    }
    world.note(&format!(
        "seed {seed}, with this plan:\n{}",
        command
            .plan
            .lines()
            .filter(|it| !it.starts_with('#') && !it.is_empty())
            .collect::<Vec<_>>()
            .join("\n")
    ));
    let [has_company, is_thawed, is_reviewed, is_reaped] =
        [8, 10, 6, 10].map(|it| world.one_in(it));
    let simulation = Simulation::new(world);
    let is_plain = command.verb == Verb::Apply;
    if is_plain && is_reviewed {
        // The controllers first make what the world still lacks.
        simulation.pass_time(seconds(10));
        command = simulation.review(&command).unwrap_or(command);
    }
    let mut first = command.clone();
    // What `reap` refuses outright, the lab tests.
    let is_reapable = !command.is_aws_only
        && !["vpc =", "account =", "\nalso"].iter().any(|it| command.plan.contains(it));
    if is_plain && !is_reviewed && is_reaped && is_reapable {
        first.verb = Verb::Reap;
        first.goes_by_expiry = seed.is_multiple_of(2);
        if first.goes_by_expiry {
            simulation.world().give_expiry_tags();
        }
    }
    let is_troubled = arrange_trouble(&mut simulation.world(), &mut first, &machines);

    let running = simulation.start(first);
    let company = has_company.then(|| {
        let delay = simulation.world().between(0, 5000);
        simulation.pass_time(delay);
        simulation.start(command.clone())
    });
    if command.verb == Verb::Watch {
        simulation.pass_time(INTERVAL * 2);
    }
    let end = |it| {
        if command.verb == Verb::Watch { simulation.interrupt(it) } else { simulation.wait(it) }
    };
    let mut ended = end(running);
    company.map(end);

    if is_troubled || has_company || command.verb == Verb::Watch {
        make_peace(&mut simulation.world());
        // Whatever was in flight lands, and Kubernetes notices.
        simulation.pass_time(seconds(10));
        if is_thawed && !command.is_aws_only {
            simulation.run(Command::new(Verb::Thaw, ""));
        }
        ended = simulation.run(Command { verb: Verb::Apply, ..command.clone() });
    }
    simulation.world().judge_last_run(&ended);
    if ended.code() == Some(0) && !simulation.world().settings.is_live {
        let ended_at = simulation.world().now;
        let again = simulation.run(command);
        simulation.world().judge_run_after_a_clean_one(&again, ended_at);
    }
    simulation
}

/// Puts a cluster to sleep and wakes it, each after a first try that is cut off or meets faults.
fn night_and_day(seed: u64) -> Simulation {
    let Case { mut world, command, .. } = sleepy_case(seed);
    world.note(&format!("seed {seed}, asleep and awake, with this plan:\n{}", command.plan));
    let simulation = Simulation::new(world);
    simulation.pass_time(seconds(10));
    let before = simulation.world().lasting_state();
    for verb in [Verb::Apply, Verb::Wake] {
        let mut first = Command { verb, ..command.clone() };
        arrange_mishaps(&mut simulation.world(), &mut first);
        simulation.run(first);
        make_peace(&mut simulation.world());
        simulation.pass_time(seconds(10));
        let last = simulation.run(Command { verb, ..command.clone() });
        simulation.pass_time(seconds(120));
        let mut world = simulation.world();
        if verb == Verb::Wake {
            world.judge_awake(&last, &before);
        } else {
            world.judge_asleep(&last);
        }
    }
    simulation
}

/// Tears down one world twice: once unbroken, and once cut off and run again.
fn broken_and_unbroken(seed: u64) -> Simulation {
    let [(unbroken, command), (broken, mut first)] = [(); 2].map(|()| {
        let Case { mut world, command, .. } = any_case(seed);
        world.note(&format!(
            "seed {seed}, cut off and run again, with this plan:\n{}",
            command.plan
        ));
        let (is_reviewed, simulation) = (world.one_in(4), Simulation::new(world));
        simulation.pass_time(seconds(10));
        let reviewed = is_reviewed.then(|| simulation.review(&command)).flatten();
        (simulation, reviewed.unwrap_or(command))
    });
    let at_the_start = unbroken.world().contents();
    let whole = unbroken.run(command.clone());
    cut_off(&mut broken.world(), &mut first, &whole);
    let cut = broken.run(first);
    make_peace(&mut broken.world());
    let pause = broken.world().between(0, 15_000);
    broken.pass_time(pause);
    // Beside a namesake, a deleted cluster takes the ARN and VPC that the printed command has.
    let has_namesake = broken.world().alive().any(|it| it.vpc != VPC);
    let is_pinned = has_namesake
        && at_the_start.contains(CLUSTER)
        && !command.plan.contains("\nvpc =")
        && !command.plan.contains("\naccount =");
    let last = if matches!(cut.code(), None | Some(130)) {
        broken.run(Command { is_pinned, ..command })
    } else {
        cut
    };
    for simulation in [&unbroken, &broken] {
        simulation.pass_time(seconds(120));
    }
    let mut twin = unbroken.world();
    // The unbroken run's journal follows, since a ruling compares the two.
    broken.world().note("the unbroken run went as follows");
    broken.world().journal.append(&mut twin.journal);
    broken.world().judge.broken.append(&mut twin.judge.broken);
    broken.world().judge_same_world(&last, (&twin, &whole), &at_the_start);
    broken
}

/// Arranges the end of the next run. `whole` is that run as it went unbroken.
fn cut_off(world: &mut World, first: &mut Command, whole: &Ended) {
    let (run, is_signal) = (world.judge.runs.len(), world.one_in(3));
    let end: Deed =
        Box::new(move |world| if is_signal { world.signal(run) } else { world.kill(run) });
    // What only the cluster knows is lost in its deletion, so that gets as many cuts as all the rest.
    if whole.writes.iter().any(|it| it.name == "eks:DeleteCluster") && world.rng.bool() {
        let delay = world.between(0, 6000);
        world.before("eks:DeleteCluster", move |world| world.later(delay, end));
    } else if world.one_in(3) {
        first.dies_after = Some(world.rng.usize(1..600));
    } else {
        let writes = world.rng.usize(..=whole.writes.len());
        after_calls(world, writes, true, end);
    }
}

/// Draws meddling, kills and faults for the first run, and returns whether it needs a rerun.
fn arrange_trouble(world: &mut World, first: &mut Command, machines: &[Machine]) -> bool {
    for _ in 0..world.pick(&[0, 0, 1, 1, 2]) {
        let table =
            if world.settings.is_live || world.one_in(3) { ANYWHERE } else { IN_A_TEARDOWN };
        let ((what, meddle), machine) = (world.pick(table), world.pick(machines));
        let deed: Deed = Box::new(move |world| {
            world.note(&format!("somebody {what} ({})", machine.instance));
            world.judge.reached.insert(format!("somebody {what}"));

            meddle(world, &machine);
        });
        if first.verb == Verb::Apply && first.saved.is_none() && !first.asks && world.one_in(6) {
            (first.asks, world.at_prompt) = (true, Some(deed));
        } else {
            midway(world, deed);
        }
    }
    arrange_mishaps(world, first);
    first.verb == Verb::Reap || first.dies_after.is_some() || first.asks || !world.hooks.is_empty()
}

/// Draws kills and faults for the next run.
fn arrange_mishaps(world: &mut World, first: &mut Command) {
    let run = world.judge.runs.len();
    match world.rng.u8(..12) {
        0 | 1 => first.dies_after = Some(world.rng.usize(1..600)),
        2 => midway(world, Box::new(move |world| world.kill(run))),
        3 => midway(world, Box::new(move |world| world.signal(run))),
        4 => midway(world, Box::new(faults::let_last)),
        5 if world.one_in(3) => faults::let_last(world),
        6 if world.one_in(3) => world.settings.ignores_filters = true,
        _ => {}
    }
    if world.one_in(3) {
        let (count, rarity) = (world.rng.usize(2..=5), world.pick(&[4, 8, 20]));
        let chosen = world.rng.choose_multiple(PASSING, count);
        faults::let_strike(world, chosen, rarity);
    }
}

/// Does `deed` at a random call, or at a random write, since those are where the world changes.
fn midway(world: &mut World, deed: Deed) {
    let counts_writes = world.rng.bool();
    let calls = world.rng.usize(..if counts_writes { 25 } else { 400 });
    after_calls(world, calls, counts_writes, deed);
}

fn after_calls(world: &mut World, mut left: usize, counts_writes: bool, deed: Deed) {
    let mut deed = Some(deed);
    world.on("", usize::MAX, move |world, call| {
        match left {
            _ if counts_writes && !call.is_write() => {}
            0 => deed.take().into_iter().for_each(|deed| deed(world)),
            _ => left -= 1,
        }
        Fate::Served
    });
}

fn make_peace(world: &mut World) {
    world.note("the faults stop");
    world.hooks.clear();
    world.settings.ignores_filters = false;
}
