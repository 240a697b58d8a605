//! What other people do while lastout runs.

use serde_json::json;

use crate::model::{CLUSTER, Machine, Sort, State, World, front};

/// A change that somebody else makes during a run. It is given one of the cluster's machines, which
/// may be gone by then.
pub type Meddling = fn(&mut World, &Machine);

/// The meddling that suits any plan, each with its words for the journal.
pub const ANYWHERE: &[(&str, Meddling)] = &[
    ("untags the cluster", |world, _| {
        world.thing(CLUSTER).tags.clear();
        world.judge.untagged_since.get_or_insert(world.now);
    }),
    ("erases a machine's records", |world, machine| {
        // In a live plan, a rerun then has nothing to select it by.
        if world.settings.is_live {
            world.judge.undecided.insert(machine.instance.clone());
        }
        if world.things[&machine.instance].is_ours {
            world.judge.erased.insert(machine.node.clone());
            world.distrust_operators_on(machine);
            world.erase("Node", &machine.node);
            world.erase(world.generation.claim, &machine.claim);
        }
    }),
    ("strips an instance's tags", |world, machine| {
        world.thing(&machine.instance).tags.clear();
        world.disown(&machine.instance);
        world.judge.blockers.insert(machine.instance.clone());
    }),
    ("shares an instance", |world, machine| {
        world.share(&machine.instance);
        world.judge.blockers.insert(machine.instance.clone());
    }),
    ("puts a finalizer on a Node", |world, machine| {
        if let Some(node) = world.get("Node", &machine.node).filter(|it| !it.is_deleting()) {
            let mut finalizers =
                node["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
            finalizers.insert(0, "example.com/hold".into());
            world.patch("Node", &machine.node, &json!({"metadata": {"finalizers": finalizers}}));
        }
    }),
    ("damages a Node", |world, machine| {
        world.patch("Node", &machine.node, &json!({"status": {"allocatable": "plenty"}}));
        world.judge.blockers.insert(machine.instance.clone());
    }),
    ("stops Karpenter", |world, _| world.settings.karpenter_runs = false),
];

/// The meddling that suits only a teardown.
pub const IN_A_TEARDOWN: &[(&str, Meddling)] = &[
    ("protects the cluster", |world, _| {
        if world.has_api() {
            world.protect(CLUSTER);
        }
    }),
    ("thaws a pool", |world, _| {
        world.judge.thawed_at = world.now;
        world.patch(world.generation.pool, "default", &world.generation.limit("100"));
    }),
    ("launches late", |world, _| {
        for _ in 0..world.rng.u8(1..4) {
            world.pool_instance("default", 0);
        }
    }),
    ("puts a Service back", |world, _| {
        if world.has_api() && world.get("Service", "app/late").is_none() {
            world.create("Service", "app/late", &front("Service"));
        }
    }),
    ("adds a database", |world, machine| {
        if world.has_api()
            && world.get("StatefulSet", "app/new").is_none()
            // A second one would take the names of the first one's claim and attachment.
            && world.get("PersistentVolume", "pv-new").is_none()
            && world
                .get("Node", &machine.node)
                .is_some_and(|it| it["spec"]["unschedulable"] != true)
        {
            world.with_volume("StatefulSet", "app/new", machine, "Delete");
        }
    }),
    ("leaks an interface", |world, _| drop(world.leaked_interface("c1"))),
    ("deletes a claim", |world, machine| {
        if world.things[&machine.instance].is_ours {
            world.delete(world.generation.claim, &machine.claim);
        }
    }),
    ("retains a volume", |world, _| {
        for volume in world.list("PersistentVolume") {
            let patch = json!({"metadata": {"annotations": null}, "spec": {"persistentVolumeReclaimPolicy": "Retain"}});
            world.patch(volume.kind, &volume.path, &patch);
            let id = volume["spec"]["csi"]["volumeHandle"].as_str().unwrap();
            world.thing(id).is_retained |= world.things[id].is_ours;
            world.disown(id);
        }
    }),
    ("deletes the cluster", |world, _| {
        if !world.things[CLUSTER].is_protected
            && !world.alive().any(|it| matches!(it.sort, Sort::NodeGroup | Sort::FargateProfile))
        {
            world.destroy(CLUSTER);
        }
    }),
    ("makes a namesake of the cluster", |world, _| {
        let (now, time, cluster) = (world.now, world.aws_time(), world.thing(CLUSTER));
        if cluster.state == State::Live {
            cluster.created = time;
            world.judge.blockers.insert("is a namesake".to_owned());
            world.judge.namesake_since = Some(now);
        }
    }),
];
