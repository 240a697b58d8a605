//! Scenarios for `run` steps among the other steps. The lab tests the processes themselves.

use super::*;

fn with_backup(keys: &str) -> String {
    extending("full", &format!("[step.backup]\naction = 'run'\nbefore = ['balancers']\n{keys}"))
}

#[test]
fn a_backup_comes_before_any_delete_and_a_rerun_skips_it() {
    let (it, machine) = given(World::machine);
    let plan = with_backup("command = ['sleep', '600']\ncheck = ['ran', 'sleep']");
    assert!(it.preview(&plan).exits(0).says("run sleep 600") && it.world().programs.is_empty());
    let run = it.apply(&plan);
    let started = it.world().programs[0].1;
    let early = run.exits(0).writes.iter().filter(|it| it.at < started + seconds(600));
    assert_eq!(early.map(|it| &it.name).collect::<Vec<_>>(), ["PATCH nodepools/default"]);
    assert!(!it.exists(&machine.instance));
    assert!(
        it.apply(&plan).exits(0).warns(&["its check has passed"]) && it.world().programs.len() == 1
    );
}

#[test]
fn a_program_that_fails_is_retried_and_then_stops_all_that_follows() {
    for (keys, tries, words) in [
        (
            "command = ['fail']\nretries = 2",
            3,
            "exit status: 1; the last lines of fail: | fail speaks",
        ),
        ("command = ['sleep', '1']\ncheck = ['ran', 'other']\nretries = 1", 2, "its check has not"),
        (
            "command = ['sleep', '600']\ntimeout = '1m'",
            1,
            "timed out after 1m; the last lines of sleep: | sleep speaks",
        ),
    ] {
        let (it, machine) = given(World::machine);
        let run = it.apply(&with_backup(keys));
        let advice = run.exits(1).report.as_ref().unwrap().advice.as_ref().unwrap();
        assert!(
            advice.causes[0].contains(words) && advice.state.contains("stay frozen"),
            "{advice:?}"
        );
        assert!(
            it.world().programs.len() == tries
                && it.exists(&machine.instance)
                && advice.thaw.is_some()
        );
    }
}

#[test]
fn one_after_the_cluster_finds_the_last_sweep_done() {
    let (it, [logs, ..]) = given(|world| world.remains("c1"));
    let more = "step.leftovers.also = ['log-groups']\nstep.last = { action = 'run', after = ['cluster'], command = ['sleep', '1'] }";
    it.apply(&extending("full", more)).exits(0);
    let started = it.world().programs[0].1;
    assert!(it.went_at(&logs) < started);
}

#[test]
fn a_guard_that_has_tripped_keeps_a_program_from_starting() {
    let (it, _) = given(World::machine);
    let plan = with_backup(
        "command = ['sleep', '60']\n[step.second]\naction = 'run'\nafter = ['backup']\ncommand = ['other']",
    );
    let running = it.begin(&plan);
    it.until(|world| !world.programs.is_empty());
    it.world().protect(CLUSTER);
    assert!(
        it.wait(running).exits(1).says("deletion protection") && it.world().programs.len() == 1
    );
}

#[test]
fn data_that_is_withheld_holds_up_no_other_leftover() {
    let (it, (logs, group)) = given(|world| {
        let [logs, ..] = world.remains("c1");
        world.finish(CLUSTER);
        let tags = [("aws:eks:cluster-name", "c1"), ("kubernetes.io/cluster/c1", "owned")];
        (logs, world.make(Sort::SecurityGroup, "eks-cluster-sg-c1-1", &tags).id.clone())
    });
    let plan = asking_for("full", &["log-groups"])
        + "\n[step.backup]\naction = 'run'\nbefore = ['balancers']\ncommand = ['backup']";
    assert!(it.apply(&plan).exits(0).lists(&logs, Kept) && !it.exists(&group));
}
