//! The worlds that a seed draws from, each with a plan that fits it.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::model::{
    ALPHA, ALPHA_WITHOUT_CLAIMS, BETA, CLUSTER, CLUSTER_TAG, HOUR, Machine, PRUNING_FINALIZER,
    Sort, V1, World, annotated, front, pinned_to, priority, seconds, stops_in, tolerant,
};
use super::network::Fate;
use super::plans::{any_teardown, drain, shipped, with_also};
use super::simulation::{Command, Verb};

pub struct Case {
    pub world: World,
    pub command: Command,
    /// Karpenter's, at the start.
    pub machines: Vec<Machine>,
}

pub fn any_case(seed: u64) -> Case {
    let generation = [&V1, &V1, &V1, &BETA, &ALPHA, &ALPHA_WITHOUT_CLAIMS]
        [fastrand::Rng::with_seed(!seed).usize(..6)];
    let mut case = Case {
        world: World::new(seed, generation),
        command: Command::default(),
        machines: Vec::new(),
    };
    case.set_the_scene();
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
    case.command.plan += "\n[defaults]\ntimeout = '150s'\nsettle = '4s'\n";
    case
}

impl Case {
    fn set_the_scene(&mut self) {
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

    fn add_machine(&mut self, pool: &str) -> Machine {
        let machine = self.world.machine_in(pool);
        self.machines.push(machine.clone());
        machine
    }

    fn any_machine(&mut self) -> Machine {
        self.world.pick(&self.machines)
    }

    /// Pods that hold no drain for ever.
    fn add_pods(&mut self, machine: &Machine) {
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

    fn add_addons(&mut self) {
        let (host, world) = (self.any_machine(), &mut self.world);
        let (base, runs) =
            (Machine { node: "base".to_owned(), ..Machine::default() }, world.rng.bool());
        let host = if world.one_in(4) && !host.node.is_empty() { host } else { base };
        world.install_karpenter(&host, runs);
        if world.one_in(3) {
            world.daemon_set("kube-system/aws-node", &[priority("system-node-critical")]);
        }
        if world.one_in(4) {
            world.daemon_set("kube-system/logs", &[stops_in(1)]);
        }
    }

    fn teardown(&mut self) {
        self.command.plan = any_teardown(&mut self.world);
        // Or it would remake each balancer that the sweep deletes.
        self.world.settings.balancer_controller_runs &=
            self.command.plan.contains("delete-load-balancers");
        for _ in 0..self.world.rng.u8(1..=3) {
            let machine = self.add_machine("default");
            self.add_pods(&machine);
            if self.world.one_in(3) {
                self.world.interface(&machine.instance);
            }
        }
        self.add_addons();
        self.add_odd_machines();
        self.add_balancers();
        self.add_owned_claims();
        self.add_groups();
        self.add_gitops();
        self.add_namesake();
        self.add_remains();
        self.add_what_only_the_cluster_knows();
        self.add_neighbours_uses();
        self.add_operators();
        let (machine, world) = (self.any_machine(), &mut self.world);
        match world.rng.u8(..16) {
            0 => world.dead_webhook(),
            1 => drop(world.guard(&machine)),
            2 => world.silence(&machine, 600),
            3 => {
                world.settings.csi_runs = false;
                self.command.plan =
                    self.command.plan.replace("# detach_timeout = \"2m\"", "detach_timeout = '9s'");
                self.command.plan = self.command.plan.replace(
                    "action = 'drain-nodes'",
                    "action = 'drain-nodes'\ndetach_timeout = '9s'",
                );
            }
            4 => world.patch(
                world.generation.pool,
                "default",
                &json!({"spec": {"replicas": (world.generation.version == "v1").then_some(2)}}),
            ),
            5 => world.pod(
                "kube-system/held",
                &machine,
                &[json!({"metadata": {"finalizers": ["example.com/hold"]}})],
            ),
            6 => {
                // It serves an aggregated API, and no namespace can be deleted without it.
                world.workload("Deployment", "app/metrics", &machine, &[]);
                world.create(
                    "Service",
                    "app/metrics",
                    &json!({"spec": {"selector": {"app": "metrics"}}}),
                );
                world.create(
                    "APIService",
                    "v1.metrics.test",
                    &json!({"spec": {"service": {"namespace": "app", "name": "metrics"}}}),
                );
                world.judge.untouchable.insert("deployment/app/metrics".to_owned());
            }
            8 => {
                world.workload("Deployment", "app/held", &machine, &[]);
                let held = json!({"metadata": {"finalizers": ["example.com/hold"]}});
                world.patch("Deployment", "app/held", &held);
                world.judge.blockers.insert("deployment/app/held".to_owned());
            }
            7 => {
                // Nothing would stop these from making anew what is deleted.
                world.settings.karpenter_runs = false;
                world.settings.balancer_controller_runs = false;
                self.command.is_aws_only = true;
            }
            _ => {}
        }
    }

    fn add_odd_machines(&mut self) {
        let world = &mut self.world;
        if world.one_in(3) {
            world.orphan();
        }
        if world.one_in(5) {
            world.unjoined("default", HOUR);
        }
        if world.one_in(8) {
            let stale = world.machine();
            world.finish(&stale.instance);
            world.silence(&stale, 600);
        }
        if world.one_in(3) {
            world.launch_resources("c1");
            world.leaked_interface("c1");
        }
    }

    fn add_balancers(&mut self) {
        let world = &mut self.world;
        for path in ["app/web", "app/api"] {
            let kind = world.pick(&["Service", "Ingress"]);
            match world.rng.u8(..16) {
                ..4 => {
                    let [_, _, group] = world.exposed(kind, path);
                    let nodes = world.make(Sort::SecurityGroup, "nodes", &[]);
                    (nodes.is_ours, nodes.rules) = (false, vec![group]);
                }
                4 => drop(world.balancer(kind, path, "c1")),
                5 => {
                    let tags = [(CLUSTER_TAG, "owned"), ("kubernetes.io/service-name", path)];
                    world.make(Sort::ClassicBalancer, &path[4..], &tags);
                }
                6 => {
                    let ids = world.exposed(kind, path);
                    for id in &ids {
                        world.share(id);
                    }
                    world.judge.untouchable.insert(format!("{}/{path}", kind.to_lowercase()));
                }
                7 if world.one_in(2) => {
                    let [balancer, ..] = world.exposed(kind, path);
                    world.protect(&balancer);
                }
                _ => {}
            }
        }
    }

    fn add_owned_claims(&mut self) {
        let (machine, world) = (self.any_machine(), &mut self.world);
        let claim = ("PersistentVolumeClaim", "app/data");
        match world.rng.u8(..10) {
            0 => {
                world.with_volume("Pod", claim.1, &machine, "Delete");
                world.set_owner(claim, ("Pod", claim.1));
            }
            1 => {
                world.with_volume("StatefulSet", claim.1, &machine, "Delete");
                world.set_owner(claim, ("StatefulSet", claim.1));
            }
            2 => {
                world.volume(claim.1, "Delete");
                world.exposed("Service", claim.1);
                world.set_owner(claim, ("Service", claim.1));
            }
            3 => {
                world.volume(claim.1, "Delete");
                world.widget("app/database", claim.1);
            }
            _ => {}
        }
    }

    fn add_groups(&mut self) {
        let world = &mut self.world;
        if world.one_in(3) {
            let member = world.node_group("system");
            world.foreign_node("system", &member);
            if world.one_in(3) {
                world.leak_at_death(&member, "system");
            }
        }
        if world.one_in(5) {
            world.make(Sort::FargateProfile, "pods", &[]);
        }
        if world.one_in(5) {
            // Once its cluster is gone, nothing tells its member from a sign of life.
            let member = world.scaling_group("c1", 1).remove(1);
            world.judge.blockers.insert(member);
        }
    }

    /// What outlives the cluster, each with its neighbour's twin, and perhaps an `also` for some of it.
    fn add_remains(&mut self) {
        let (world, plan) = (&mut self.world, &mut self.command.plan);
        let makers: [fn(&mut World, &str); 6] = [
            |world, cluster| drop(world.remains(cluster)),
            |world, cluster| drop(world.tagged_volume(cluster)),
            |world, cluster| drop(world.eksctl_stack(cluster)),
            |world, cluster| drop(world.ekss_group(cluster)),
            |world, cluster| drop(world.cilium_interface(cluster)),
            |world, cluster| drop(world.auto_mode_balancer(cluster)),
        ];
        for make in makers {
            if world.one_in(5) {
                make(world, "c1");
                make(world, "c2");
            }
        }
        if world.one_in(8) {
            world.make(Sort::Capability, "argo", &[]);
        }
        if world.rng.bool() {
            let words =
                ["volumes", "snapshots", "log-groups", "dns-records", "oidc-provider", "retained"];
            *plan = with_also(plan, &world.rng.choose_multiple(words, 4));
        }
    }

    /// Proofs, and reasons to keep things, that are lost with the cluster.
    fn add_what_only_the_cluster_knows(&mut self) {
        let world = &mut self.world;
        if world.one_in(4) {
            let policy = world.pick(&["Delete", "Retain", "Retain"]);
            world.snapshot_under(policy);
        }
        if world.one_in(5) {
            // Without an option, the driver names no cluster.
            let untagged = world.volume("app/untagged", "Delete");
            world.thing(&untagged).tags.clear();
        }
        if world.one_in(5) {
            // Terraform has made it.
            let [.., provider] = world.remains("c1");
            world.thing(&provider).tags.clear();
        }
        if world.one_in(20) {
            world.exposed_under_another_name("app/renamed");
        }
    }

    fn add_neighbours_uses(&mut self) {
        let uses: [fn(&mut World); 4] = [
            |world| drop(world.misnamed_balancer()),
            |world| drop(world.misnamed_classic_balancer()),
            |world| drop(world.migrated_volume()),
            |world| drop(world.borrowed_launch_resources()),
        ];
        for make in uses {
            if self.world.one_in(10) {
                make(&mut self.world);
            }
        }
    }

    fn add_operators(&mut self) {
        let (machine, world, plan) = (self.any_machine(), &mut self.world, &self.command.plan);
        if world.get("Widget", "app/database").is_some() {
            world.operator("operator", "example.com", &machine);
            if !plan.contains("delete-resources") {
                world.judge.untouchable.insert("deployment/app/operator".to_owned());
            }
        }
        if world.one_in(8) {
            for [balancer, ..] in
                [world.exposed("Service", "app/site"), world.balancer("Service", "app/site", "c2")]
            {
                world.dns_record("app/site", &balancer, "default");
            }
            let interval = world.pick(&[3, 3, 3600]);
            world.external_dns("app", &machine, interval);
        }
    }

    fn add_gitops(&mut self) {
        let world = &mut self.world;
        if world.one_in(5) {
            let pool = (world.generation.pool, "default", world.generation.limit("100"));
            world.flux(&[pool, ("Service", "app/synced", front("Service"))]);
        }
        if world.one_in(6) {
            world.define("Application", "v1alpha1");
            let to = |server: &str| json!({"destination": {"server": server}, "syncPolicy": {"automated": {}}});
            let local = json!({"metadata": {"finalizers": [PRUNING_FINALIZER]}, "spec": to("https://kubernetes.default.svc")});
            world.create("Application", "app/root", &local);
            let labels = json!({"argocd.argoproj.io/instance": "root"});
            let remote = world.create(
                "Application",
                "app/prod",
                &json!({"metadata": {"labels": labels}, "spec": to("https://prod.test")}),
            );
            world.judge.untouchable.insert(remote.id());
        }
    }

    /// A cluster of the same name that was never EKS's, with Karpenter, in another VPC.
    fn add_namesake(&mut self) {
        let world = &mut self.world;
        if world.one_in(5) {
            let role = world.pick(&["Name", "Name", "k8s.io/role/master"]);
            for key in [role, world.generation.pool_label] {
                let instance =
                    world.make(Sort::Instance, "", &[(CLUSTER_TAG, "owned"), (key, "default")]);
                (instance.vpc, instance.is_ours) = ("vpc-2", false);
                let id = instance.id.clone();
                world.judge.blockers.insert(id);
            }
        }
    }

    fn deleted_cluster(&mut self) {
        self.command.plan = shipped(self.world.pick(&["orphans", "full"]));
        for _ in 0..self.world.rng.u8(1..=3) {
            let machine = self.add_machine("default");
            self.world.interface(&machine.instance);
        }
        self.add_odd_machines();
        self.add_balancers();
        self.add_namesake();
        self.add_remains();
        self.add_neighbours_uses();
        self.world.volume("app/data", "Retain");
        self.world.finish(CLUSTER);
    }

    fn keep_the_rest(&mut self) {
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

    /// Sometimes, something that a polite drain must not get past.
    fn hold(&mut self, machine: &Machine) {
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

    /// A live drain of a whole pool.
    fn rotation(&mut self) {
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

    /// A budget that comes just too late for the choice of that machine.
    fn guard_whichever_goes_first(&mut self) {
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

    fn janitor(&mut self) {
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

    fn sicken(&mut self, machine: &Machine) {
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

    fn add_guards(&mut self) {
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
    /// Somebody says that it is not the cluster's alone.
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
