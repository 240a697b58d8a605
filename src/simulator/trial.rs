//! One seed: a world, a run or two with things going wrong, and then a run in peace.

use super::faults::{self, PASSING};
use super::judge::Promise;
use super::meddling::{ANYWHERE, IN_A_TEARDOWN};
use super::model::{Deed, Machine, Object, Sort, Thing, World, seconds};
use super::network::Fate;
use super::simulation::{Command, Ended, INTERVAL, Simulation, Verb};
use super::worlds::{Case, any_case};
use crate::report::{self, Report};

pub fn trial(seed: u64) -> Simulation {
    let Case { mut world, mut command, machines } = any_case(seed);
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
        // No preview shows which leaked interfaces a node group will fail on, unless it has a sweep.
        if !command.plan.contains("sweep-leftovers") {
            simulation
                .world()
                .judge
                .blockers
                .insert("once the leaked interfaces are gone".to_owned());
        }
        command = simulation.review(&command).unwrap_or(command);
    }
    let mut first = command.clone();
    // What `reap` refuses outright, the lab tests.
    let is_reapable = !command.is_aws_only
        && !["vpc =", "account =", "\nalso"].iter().any(|it| command.plan.contains(it));
    if is_plain && !is_reviewed && is_reaped && is_reapable {
        first.verb = Verb::Reap;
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
            // GitOps and Karpenter are at work again.
            simulation.world().judge.blockers.insert("saved plan".to_owned());
        }
        ended = simulation.run(Command { verb: Verb::Apply, ..command.clone() });
    }
    judge_last_run(&mut simulation.world(), &ended);
    if ended.code() == Some(0) && !simulation.world().settings.is_live && seed.is_multiple_of(8) {
        let again = simulation.run(command);
        // An operator that was called kept stays to the end of that run, though its resource goes.
        let was_spared = ended
            .report
            .iter()
            .flat_map(Report::items)
            .any(|it| it.id == "deployment/app/operator" && it.status == report::Fate::Kept);
        let is_due = |write: &str| {
            (was_spared && write.contains("app/operator"))
                || refills_a_held_node(&simulation.world(), write)
        };
        let repeated = again.writes.iter().find(|it| !is_due(&it.name));
        if let Some(write) = repeated {
            simulation
                .world()
                .rule(Promise::RunItAgain, format!("a run after a clean one sent {}", write.name));
        }
    }
    simulation
}

/// Whether the write deletes a pod of a workload that ignores cordons, while a stranger's finalizer
/// holds a dead Node. Such a workload puts a new pod there for each one that is removed.
fn refills_a_held_node(world: &World, write: &str) -> bool {
    let refills = |it: &Object| {
        let pod = &it["spec"]["template"]["spec"];
        (pod["tolerations"].is_array() || pod["nodeName"].is_string())
            && write.starts_with(&format!("DELETE pods/{}-", it.path))
    };
    world.list("Node").iter().any(|it| it.is_deleting()) && world.objects().any(|it| refills(it))
}

/// Returns whether there is any.
fn arrange_trouble(world: &mut World, first: &mut Command, machines: &[Machine]) -> bool {
    let run = world.judge.runs.len();
    for _ in 0..world.pick(&[0, 0, 1, 1, 2]) {
        let table =
            if world.settings.is_live || world.one_in(3) { ANYWHERE } else { IN_A_TEARDOWN };
        let ((what, meddle), machine) = (world.pick(table), world.pick(machines));
        let deed: Deed = Box::new(move |world| {
            world.note(&format!("somebody {what} ({})", machine.instance));
            world.judge.reached.insert(format!("somebody {what}"));
            // What they have made or changed, nobody has reviewed.
            world.judge.blockers.insert("saved plan".to_owned());
            meddle(world, &machine);
        });
        if first.verb == Verb::Apply && first.saved.is_none() && !first.asks && world.one_in(6) {
            (first.asks, world.at_prompt) = (true, Some(deed));
        } else {
            midway(world, deed);
        }
    }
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
    first.verb == Verb::Reap || first.dies_after.is_some() || first.asks || !world.hooks.is_empty()
}

/// At some call, or at some write: those are where the world changes.
fn midway(world: &mut World, deed: Deed) {
    let (counts_writes, mut deed) = (world.rng.bool(), Some(deed));
    let mut left = if counts_writes { world.rng.u32(..25) } else { world.rng.u32(..400) };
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

/// With nothing going wrong, a run ends clean, or names what truly stands in its way.
fn judge_last_run(world: &mut World, ended: &Ended) {
    let is_due = |it: &&Thing| {
        it.sort == Sort::Instance
            && it.is_ours
            && it.host.is_none()
            && !world.judge.undecided.contains(&it.id)
    };
    let left: Vec<_> = world.alive().filter(is_due).map(|it| it.id.clone()).collect();
    let culprits = ended.culprits();
    if ended.code() == Some(0) && !left.is_empty() {
        world.rule(
            Promise::GoneMeansSeenGone,
            format!("the last run is clean, and has left {left:?}"),
        );
    } else if ended.code() != Some(0)
        && !world.judge.blockers.iter().any(|it| culprits.contains(it))
    {
        world.rule(
            Promise::RunItAgain,
            format!("the last run has failed for no true reason: {culprits}"),
        );
    }
}
