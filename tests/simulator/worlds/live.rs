//! The worlds that a live plan meets.

use serde_json::json;

use super::Case;
use crate::command::Verb;
use crate::model::{Fate, HOUR, Machine, annotated};
use crate::plans::{drain, shipped};

impl Case {
    /// Makes the world a live one, with a second pool and a balancer that must stay.
    pub(super) fn keep_the_rest(&mut self) {
        self.world.settings.is_live = true;
        self.world.pool("other");
        for _ in 0..self.world.rng.u8(1..=2) {
            let machine = self.add_machine("other");
            self.add_pods(&machine);
            self.world.spare([&machine]);
        }
        for id in self.world.exposed("Service", "app/web") {
            self.world.disown(&id);
        }
    }

    /// Sometimes gives the machine a budget, an opt-out or protection, which must hold a live
    /// drain.
    pub(super) fn hold(&mut self, machine: &Machine) {
        let world = &mut self.world;
        match world.rng.u8(..12) {
            0 => drop(world.guard(machine)),
            1 => world.pod(
                &format!("app/job-{}", machine.node),
                machine,
                &[annotated(world.generation.pod_opt_out)],
            ),
            2 => world.thing(&machine.instance).is_protected = true,
            _ => return,
        }
        world.judge.blockers.insert(machine.instance.clone());
    }

    /// Sets up a live drain of a whole pool.
    pub(super) fn rotation(&mut self) {
        let keys = self.world.pick(&["", "max_parallel = 1", "max_parallel = 2"]);
        self.command.plan = drain("pools = ['default']", &format!("{keys}\ntimeout = '90s'"));
        for _ in 0..self.world.rng.u8(2..=4) {
            let machine = self.add_machine("default");
            self.add_pods(&machine);
            self.hold(&machine);
        }
        self.keep_the_rest();
        self.add_addons();
        if keys == "max_parallel = 1" && self.world.rng.bool() {
            self.guard_whichever_goes_first();
        }
        // A rerun would rightly take the replacements, so there are none.
        self.world.settings.karpenter_runs = false;
    }

    /// Puts a budget on the first Node that lastout patches, just too late to affect that choice.
    pub(super) fn guard_whichever_goes_first(&mut self) {
        let machines = self.machines.clone();
        self.world.on("PATCH nodes", 1, move |world, call| {
            if let Some(machine) = machines.iter().find(|it| call.name.ends_with(&it.node))
                && world.get("Deployment", &format!("app/guarded-{}", machine.node)).is_none()
                && world.get("Node", &machine.node).is_some()
            {
                world.guard(machine);
                world.judge.blockers.insert(machine.instance.clone());
            }
            Fate::Served
        });
    }

    pub(super) fn janitor(&mut self) {
        let is_outage = self.world.one_in(6);
        self.command.verb = self.world.pick(&[Verb::Apply, Verb::Watch]);
        self.command.plan =
            shipped("janitor").replace("max_parallel = 2", "max_parallel = 1\ntimeout = '90s'");
        if is_outage {
            for at in 0..5 {
                let pool = format!("pool-{at}");
                self.world.pool(&pool);
                let machine = self.add_machine(&pool);
                self.world.silence(&machine, HOUR);
                self.world.spare([&machine]);
            }
            self.world.judge.blockers.insert("halted".to_owned());
        } else {
            self.command.plan =
                self.command.plan.replace("# max_unhealthy = \"20%\"", "max_unhealthy = 9");
            self.command.plan =
                self.command.plan.replace("[step.dead]", "[step.dead]\nmax_unhealthy = 9");
            for _ in 0..self.world.rng.u8(1..=3) {
                let machine = self.add_machine("default");
                self.add_pods(&machine);
                self.sicken(&machine);
            }
        }
        self.keep_the_rest();
        self.add_addons();
        let world = &mut self.world;
        if world.one_in(3) {
            world.orphan();
            let joining = world.pool_instance("default", 5);
            world.disown(&joining);
        }
        // Karpenter would get there first.
        let has_a_deletion = world.objects().any(|it| it.is_deleting());
        world.settings.karpenter_runs &= !has_a_deletion;
    }

    pub(super) fn sicken(&mut self, machine: &Machine) {
        let world = &mut self.world;
        match world.rng.u8(..8) {
            0 | 1 => return world.silence(machine, HOUR),
            2 | 3 => {
                world.label(machine, "karpenter.sh/initialized", "true");
                world.set_condition(&machine.node, "Ready", "False", HOUR);
                if world.one_in(3) {
                    let (machine, delay) = (machine.clone(), world.between(0, 4000));
                    world.later(delay, move |world| {
                        world.set_condition(&machine.node, "Ready", "True", 0);
                        world.judge.undecided.insert(machine.instance);
                    });
                }
            }
            4 => world.taint(machine, HOUR),
            5 => {
                let meta = json!({"deletionTimestamp": world.stamp(2 * HOUR), "deletionGracePeriodSeconds": 0});
                world.patch("Node", &machine.node, &json!({"metadata": meta}));
            }
            _ => {
                // Not for long enough, unless the runner's clock is asked.
                world.silence(machine, 60);
                return world.spare([machine]);
            }
        }
        self.hold(machine);
    }
}
