//! Scenarios in which clocks disagree. A time is judged by the clock of the server that wrote it.

use jiff::SignedDuration;

use super::*;

#[test]
fn a_runner_that_is_ahead_gives_pods_their_time_to_stop() {
    let (it, machine) = given(World::machine);
    it.world().pod("app/slow", &machine, &[stops_in(25)]);
    it.world().settings.runner_skew = SignedDuration::from_mins(4);
    it.apply(&retire("", "")).exits(0);
    assert!(it.stopped_at("app/slow") < it.went_at(&machine.instance));
}

#[test]
fn a_node_has_been_silent_for_as_long_as_the_api_server_says() {
    for minutes in [4, -60] {
        let (it, (blinking, dead)) = given(|world| (world.bystander(), world.machine()));
        it.world().silence(&blinking, 5);
        it.world().silence(&dead, 900);
        it.world().settings.runner_skew = SignedDuration::from_mins(minutes);
        let run = it.apply(&drain("conditions = ['Ready=Unknown,3m']", "max_unhealthy = 2"));
        assert_eq!(run.exits(0).ids(Done), instances([&dead]));
    }
}

#[test]
fn a_grace_period_so_long_that_its_end_overflows_is_not_over() {
    let (it, machine) = given(World::machine);
    let patient = json!({"spec": {"terminationGracePeriodSeconds": 9_999_999_999_u64}});
    it.world().pod("app/patient", &machine, &[stops_in(100), patient]);
    it.apply(&drain("pools = ['default']", "")).exits(0);
    assert!(it.stopped_at("app/patient") < it.went_at(&machine.instance));
}

#[test]
fn an_instance_is_as_old_as_aws_says() {
    let (it, (joining, old)) = given(|world| {
        // The API server's clock stays true, and must not stand in for AWS's.
        world.settings.aws_skew = SignedDuration::from_hours(-1);
        (world.pool_instance("default", 0), world.orphan())
    });
    let run = it.apply("orphans");
    assert_eq!((run.exits(0).ids(Done), run.lists(&joining, Kept)), (instances([&old]), true));
}

#[test]
fn a_mark_from_the_future_does_not_stall_a_teardown() {
    let (it, ()) = given(|world| {
        let machine = world.machine();
        world.pod("app/web", &machine, &[]);
        world.put_mark(&machine, &json!({"at": world.stamp(-5 * HOUR)}));
    });
    assert_eq!(it.apply(&retire("", "")).exits(0).terminated(), 1);
}

#[test]
fn a_slow_answer_from_ec2_does_not_make_a_kubelet_seem_dead() {
    let (it, machine) = given(World::machine);
    it.world().pod("app/web", &machine, &[]);
    it.world().put_mark(&machine, &json!({}));
    it.world().set_condition(&machine.node, "Ready", "Unknown", 30);
    // Each snapshot is taken before the minute is over, and arrives after it.
    it.world().on("ec2:DescribeInstances", 2, |_, _| Wire::Slow(seconds(19)));
    let node = machine.node.clone();
    it.world().before("DELETE pods", move |world| world.set_condition(&node, "Ready", "True", 0));
    it.apply(&retire("", "")).exits(0);
    assert!(it.stopped_at("app/web") < it.went_at(&machine.instance));
}

#[test]
fn a_runners_clock_that_jumps_during_a_drain_cuts_no_wait_short() {
    for hours in [3, -3] {
        let (it, machine) = given(World::machine);
        it.world().pod("app/patient", &machine, &[stops_in(25)]);
        let run = it.midway(&retire("", ""), |world| {
            world.settings.runner_skew = SignedDuration::from_hours(hours);
        });
        assert_eq!(run.exits(0).terminated(), 2);
        assert!(it.stopped_at("app/patient") < it.went_at(&machine.instance));
    }
}

#[test]
fn a_deletion_has_hung_for_as_long_as_the_api_server_says() {
    let (it, machine) = given(|world| (world.machine(), world.bystander()).0);
    it.world().delete("NodeClaim", &machine.claim);
    it.world().settings.runner_skew = SignedDuration::from_hours(2);
    it.world().settings.aws_skew = SignedDuration::from_hours(2);
    assert_eq!(it.apply("janitor").exits(0).terminated(), 0);
    it.pass_time(seconds(3601));
    assert_eq!(it.apply("janitor").exits(0).ids(Done), instances([&machine]));
}
