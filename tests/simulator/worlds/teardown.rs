//! The worlds that a teardown meets.

use serde_json::json;

use super::Case;
use crate::model::{CLUSTER, CLUSTER_TAG, HOUR, PRUNING_FINALIZER, Sort, World, base, front};
use crate::plans::{any_teardown, shipped, with_also};

impl Case {
    pub(super) fn teardown(&mut self) {
        self.command.plan = any_teardown(&mut self.world);
        // Without that step, the controller would remake each balancer that the sweep deletes.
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
        self.add_needs();
        let (machine, world) = (self.any_machine(), &mut self.world);
        match world.rng.u8(..16) {
            0 => world.dead_webhook(),
            1 => drop(world.guard(&machine)),
            2 => {
                world.silence(&machine, 600);
                if self.command.plan.contains("outside = 'delete'") {
                    world.distrust_operators_on(&machine);
                }
            }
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
            6 if world.names("APIService").is_empty() => world.metrics_server(&machine),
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

    pub(super) fn add_odd_machines(&mut self) {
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

    pub(super) fn add_balancers(&mut self) {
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

    pub(super) fn add_owned_claims(&mut self) {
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

    pub(super) fn add_groups(&mut self) {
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

    /// Adds things that outlive the cluster, each with a twin of the neighbour's, and perhaps an
    /// `also` for some of them.
    pub(super) fn add_remains(&mut self) {
        let (world, plan) = (&mut self.world, &mut self.command.plan);
        let makers: [fn(&mut World, &str); 6] = [
            |world, cluster| drop(world.remains(cluster)),
            |world, cluster| drop(world.tagged_volume(cluster)),
            |world, cluster| {
                drop(world.eksctl_stacks(cluster));
                drop(world.nat_gateway(&[("alpha.eksctl.io/cluster-name", cluster)]));
            },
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
        let stack = "stack/eksctl-c1-cluster";
        if world.exists(stack) && world.one_in(3) {
            // The neighbour lives in that VPC.
            world.put_vpc_in(stack);
            world.disown(stack);
            world.judge.blockers.insert(stack.to_owned());
        }
        if world.one_in(8) {
            world.make(Sort::Capability, "argo", &[]);
        }
        if world.rng.bool() {
            let words = [
                "volumes",
                "snapshots",
                "log-groups",
                "dns-records",
                "oidc-provider",
                "retained",
                "stacks",
            ];
            *plan = with_also(plan, &world.rng.choose_multiple(words, 5));
        }
    }

    /// Adds things whose proof of ownership, or reason to be kept, is lost with the cluster.
    pub(super) fn add_what_only_the_cluster_knows(&mut self) {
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

    pub(super) fn add_neighbours_uses(&mut self) {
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

    pub(super) fn add_operators(&mut self) {
        let (machine, world, plan) = (self.any_machine(), &mut self.world, &self.command.plan);
        if world.get("Widget", "app/database").is_some() {
            let operator = world.operator_of("Widget", &machine);
            // Only a plan that leaves the cluster and settles no resource has to spare it.
            if ["delete-resources", "finalize-resources", "delete-cluster"]
                .iter()
                .all(|it| !plan.contains(it))
            {
                world.judge.untouchable.insert(operator);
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

    pub(super) fn add_gitops(&mut self) {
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
            if world.rng.bool() {
                world.operator_of("Application", &base());
            }
        }
    }

    /// Sometimes adds, in another VPC, a cluster of the same name that has Karpenter and is not
    /// EKS's.
    pub(super) fn add_namesake(&mut self) {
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

    pub(super) fn deleted_cluster(&mut self) {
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
}
