//! Scenarios for the marks on Nodes. A selection takes what it names and what it has marked itself,
//! and says what it leaves to others.

use super::*;

/// Runs a plan for long enough to mark, and to stop what can be stopped, and then interrupts it.
fn interrupted(it: &Scenario, plan: &str) {
    let running = it.begin(plan);
    it.pass_time(seconds(10));
    it.interrupt(running).exits(130);
}

fn names_all(run: &Ended, machines: &[Machine]) -> bool {
    machines.iter().all(|it| run.warns(&[&it.instance, &it.node]))
}

#[test]
fn a_step_of_the_same_name_in_another_plan_leaves_its_namesakes_machines_alone() {
    let (it, (own, theirs)) = given(|world| {
        world.pool("db");
        let (own, theirs) = (world.machine(), ["db"; 2].map(|pool| world.machine_in(pool)));
        world.pod("app/web", &theirs[0], &[]);
        world.sicken(&own);
        for machine in &theirs {
            world.guard(machine);
            world.sicken(machine);
        }
        (own, theirs)
    });
    interrupted(&it, &drain(&format!("pools = ['db'], {DEADLOCK}"), "max_unhealthy = 3"));
    it.world().spare(&theirs);
    let run = it.apply(&drain(
        &format!("pools = ['default'], {DEADLOCK}"),
        "max_unhealthy = 3\nbudgets = 'ignore'",
    ));
    assert_eq!((run.exits(0).ids(Done), it.world().processes.len()), (instances([&own]), 2));
    assert!(names_all(&run, &theirs));
}

#[test]
fn a_renamed_step_still_uncordons_the_machine_that_has_recovered() {
    let (it, machine) = given(World::machine);
    it.world().guard(&machine);
    it.world().sicken(&machine);
    interrupted(&it, &drain(DEADLOCK, "").replace("step.drain", "step.sick"));
    assert!(it.world().is_cordoned(&machine));
    it.world().recover(&machine);
    it.watch(&drain(DEADLOCK, ""), || ());
    assert!(!it.world().get("Node", &machine.node).unwrap().json().contains("lastout"));
}

#[test]
fn a_machine_that_an_earlier_selection_left_cordoned_is_told_from_untouched_ones() {
    let (it, [left, chosen]) = given(|world| {
        ["old", "new"].map(|pool| {
            world.pool(pool);
            world.machine_in(pool)
        })
    });
    let untouched = it.world().bystander();
    it.world().guard(&left);
    interrupted(&it, &drain("pools = ['old']", ""));
    it.world().spare([&left]);
    let run = it.apply(&drain("pools = ['new']", ""));
    assert_eq!(run.exits(0).ids(Done), instances([&chosen]));
    assert!(names_all(&run, &[left]) && !run.warns(&[&untouched.instance]));
}

#[test]
fn a_mark_with_only_a_steps_name_is_that_steps_where_its_pools_and_labels_reach() {
    let (it, (recovered, begun, others)) = given(|world| {
        world.pool("db");
        let ([recovered, begun, of_another_step, unlabelled], elsewhere) =
            (world.machines(), world.machine_in("db"));
        for machine in [&recovered, &begun, &of_another_step, &elsewhere] {
            world.label(machine, "disk", "ssd");
        }
        world.put_mark(&recovered, &json!({"by": "drain"}));
        world.put_mark(&of_another_step, &json!({"by": "sick"}));
        for machine in [&begun, &elsewhere, &unlabelled] {
            world.put_mark(machine, &json!({"by": "drain", "has_lost_pods": true}));
        }
        let others = [of_another_step, elsewhere, unlabelled];
        world.spare(&others);
        (recovered, begun, others)
    });
    let run =
        it.apply(&drain(&format!("pools = ['default'], labels = 'disk=ssd', {DEADLOCK}"), ""));
    assert_eq!(run.exits(0).ids(Done), instances([&begun]));
    assert!(!it.world().is_cordoned(&recovered) && names_all(&run, &others));
}

#[test]
fn a_startup_taint_that_comes_back_counts_from_its_return() {
    let (it, never_worked) = given(|world| {
        let [labelled, unlabelled, never_worked] = world.machines();
        world.label(&labelled, "karpenter.sh/initialized", "true");
        for machine in [&labelled, &unlabelled] {
            world.taint(machine, 0);
        }
        world.spare([&labelled, &unlabelled]);
        world.taint(&never_worked, HOUR);
        never_worked
    });
    it.watch(&drain("uninitialized_for = '30m'", "max_unhealthy = 3"), || {
        it.until_retired([&never_worked]);
    });
}

#[test]
fn a_pool_that_does_not_exist_is_named() {
    let (it, _) = given(World::bystander);
    assert!(
        it.apply(&drain("pools = ['defualt']", "")).exits(0).writes_nothing().warns(&["defualt"])
    );
}

#[test]
fn a_pool_that_has_just_been_emptied_is_not_called_unknown() {
    let (it, _) = given(|world| world.machine_in("poolless"));
    assert!(!it.apply(&drain("pools = ['poolless']", "")).exits(0).warns(&["poolless"]));
}

#[test]
fn thaw_leaves_a_node_that_is_being_deleted_cordoned() {
    let (it, [going, staying]) = given(World::machines);
    for machine in [&going, &staying] {
        it.world().put_mark(machine, &json!({}));
    }
    it.world().delete("Node", &going.node);
    assert!(it.thaw().exits(0).says("it is being deleted"));
    assert_eq!([&going, &staying].map(|machine| it.world().is_cordoned(machine)), [true, false]);
}
