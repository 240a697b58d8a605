//! The worlds that a seed draws from, each with a plan that fits it. Start at `any_case`, which
//! leaves the furnishing to `teardown` or `live`. `needs` adds operators and webhooks to a teardown,
//! and `sleep` has the worlds of `sleepy_case`.

mod live;
mod needs;
mod sleep;
mod teardown;

use std::fmt::Write;

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::command::Command;
use crate::model::{
    ALPHA, ALPHA_WITHOUT_CLAIMS, BETA, CLUSTER, CLUSTER_TAG, HOUR, Machine, Sort, V1, World, base,
    pinned_to, priority, seconds, stops_in, tolerant,
};

/// What a seed starts from: a world, and the command to run in it.
pub struct Case {
    pub world: World,
    pub command: Command,
    /// The machines that Karpenter has at the start.
    pub machines: Vec<Machine>,
}

/// A cluster that can sleep and wake, with a sleep plan.
pub fn sleepy_case(seed: u64) -> Case {
    let mut case = Case::new(seed);
    case.sleep();
    case
}

pub fn any_case(seed: u64) -> Case {
    let mut case = Case::new(seed);
    match case.world.rng.u8(..10) {
        ..5 => case.teardown(),
        5 => case.deleted_cluster(),
        6 => case.rotation(),
        _ => case.janitor(),
    }
    case.add_guards();
    // A wait costs as many calls as it lasts, and shows no more in twenty minutes than in two.
    if !case.world.one_in(10) {
        case.command.plan =
            case.command.plan.replace("# takeover_after = \"30s\"", "takeover_after = '4s'");
    }
    // A program that has crashed may get a new pod, and lastout gives that five minutes to start.
    let timeout = if case.world.crashed.is_empty() { "150s" } else { "400s" };
    writeln!(case.command.plan, "\n[defaults]\ntimeout = '{timeout}'\nsettle = '4s'").unwrap();
    case
}

impl Case {
    fn new(seed: u64) -> Self {
        let generation = [&V1, &V1, &V1, &BETA, &ALPHA, &ALPHA_WITHOUT_CLAIMS]
            [fastrand::Rng::with_seed(!seed).usize(..6)];
        let mut case = Self {
            world: World::new(seed, generation),
            command: Command::default(),
            machines: Vec::new(),
        };
        case.set_the_scene();
        case
    }

    pub(super) fn set_the_scene(&mut self) {
        let world = &mut self.world;
        world.settings.shutdown_takes = world.between(200, 4000);
        world.settings.detach_takes = world.between(100, 3000);
        world.settings.interface_lingers = seconds(world.pick(&[2, 2, 2, 2, 2, 20]));
        world.settings.eks_takes = seconds(world.pick(&[2, 2, 8]));
        world.settings.balancer_controller_runs = !world.one_in(3);
        world.settings.operator_runs = world.rng.bool();
        world.settings.page_size = world.pick(&[2, 500, 500, 500, 500, 500]);
        let skew = SignedDuration::from_secs(world.pick(&[0, 0, 240, -240, HOUR, -HOUR]));
        world.settings.runner_skew = skew;
        world.settings.aws_skew = SignedDuration::from_secs(world.pick(&[0, 0, 0, HOUR, -HOUR]));
        if world.rng.bool() {
            world.balancer("Service", "app/web", "c2");
            world.leaked_interface("c2");
            world.launch_resources("c2");
            world.scaling_group("c2", 1);
        }
        if world.one_in(3) {
            // Near misses: a user's own, with some of the tags that a controller would write.
            world
                .make(Sort::Interface, "mine", &[("cluster.k8s.amazonaws.com/name", "c1")])
                .is_ours = false;
            world.make(Sort::TargetGroup, "mine", &[("elbv2.k8s.aws/cluster", "c1")]).is_ours =
                false;
            let tags = [(CLUSTER_TAG, "shared"), (world.generation.pool_label, "default")];
            world.make(Sort::Instance, "", &tags).is_ours = false;
        }
    }

    pub(super) fn add_machine(&mut self, pool: &str) -> Machine {
        let machine = self.world.machine_in(pool);
        self.machines.push(machine.clone());
        machine
    }

    pub(super) fn any_machine(&mut self) -> Machine {
        self.world.pick(&self.machines)
    }

    /// Adds up to two random pods, none of which holds a drain for ever.
    pub(super) fn add_pods(&mut self, machine: &Machine) {
        let world = &mut self.world;
        for _ in 0..world.rng.u8(..3) {
            let path =
                format!("{}/web-{}", world.pick(&["app", "kube-system"]), world.next_number());
            let plain = Value::Object(serde_json::Map::new());
            let trait_ = match world.rng.u8(..12) {
                0 => tolerant(),
                1 => priority("system-cluster-critical"),
                2 => pinned_to(machine),
                3 => json!({"spec": {"terminationGracePeriodSeconds": 9_999_999_999_u64}}),
                4 => json!({"metadata": {"labels": {"app": "coredns"}}}),
                _ => plain,
            };
            let parts = [stops_in(world.pick(&[0, 0, 1, 3, 6])), trait_];
            match world.rng.u8(..6) {
                0 => world.pod(&path, machine, &parts[..1]),
                1 => {
                    let policy = world.pick(&["Delete", "Retain"]);
                    world.with_volume("StatefulSet", &path, machine, policy);
                }
                _ => world.workload("Deployment", &path, machine, &parts),
            }
        }
    }

    pub(super) fn add_addons(&mut self) {
        let (host, world) = (self.any_machine(), &mut self.world);
        let runs = world.rng.bool();
        let host = if world.one_in(4) && !host.node.is_empty() { host } else { base() };
        world.install_karpenter(&host, runs);
        if world.one_in(3) {
            world.daemon_set("kube-system/aws-node", &[priority("system-node-critical")]);
        }
        if world.one_in(4) {
            world.daemon_set("kube-system/logs", &[stops_in(1)]);
        }
    }

    pub(super) fn add_guards(&mut self) {
        let (machine, world) = (self.any_machine(), &mut self.world);
        // The first two trip or not as the world has it. The others always do.
        let (key, name) = match world.rng.u8(..40) {
            ..5 => ("require_tags = { env = 'ci' }".to_owned(), None),
            5..9 => (format!("max_instances = {}", world.rng.u8(1..6)), None),
            9 => ("account = '222222222222'".to_owned(), Some("222222222222")),
            10 if world.has_api() => ("vpc = 'vpc-3'".to_owned(), Some("vpc-3")),
            11 if world.has_api() && !self.command.is_aws_only => {
                self.command.own_node = Some(machine.node);
                self.command.asset_tag = Some(machine.instance);
                (String::new(), Some("lastout is running on"))
            }
            _ => return,
        };
        world.judge.blockers.extend(name.map(str::to_owned));
        self.command.plan = format!("{}\n[cluster]\n{key}\n", self.command.plan);
    }
}

impl World {
    /// Tags a thing as `shared`, so that it is no longer the cluster's to remove.
    pub fn share(&mut self, id: &str) {
        self.thing(id).tags.insert(CLUSTER_TAG.to_owned(), "shared".to_owned());
        self.disown(id);
    }

    pub fn protect(&mut self, id: &str) {
        self.thing(id).is_protected = true;
        self.judge.blockers.insert(id.to_owned());
        if id == CLUSTER {
            self.judge.protected_since.get_or_insert(self.now);
            self.judge.blockers.insert("deletion protection".to_owned());
        } else {
            self.disown(id);
        }
    }
}
