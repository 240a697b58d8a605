//! Scenarios in which an answer is late, partial, refused or untrue. That must lead neither to a
//! wrong delete nor to exit 0.

use super::*;
use crate::model::Request;

const IMPATIENT: &str = "[defaults]\ntimeout = '30s'";
const DESCRIBE: &str = "ec2:DescribeInstances";

type Answer = fn(&mut World, &Call) -> Wire;

fn raw(status: u16, body: &str) -> Wire {
    Wire::Instead(Reply { status, body: body.to_owned() })
}

fn page(token: &str) -> Wire {
    raw(
        200,
        &format!(
            "<DescribeInstancesResponse><reservationSet/><nextToken>{token}</nextToken></DescribeInstancesResponse>"
        ),
    )
}

fn is_first_page(call: &Call) -> bool {
    matches!(&call.request, Request::Aws(request) if request.values("NextToken").next().is_none())
}

fn accept(_: &mut World, call: &Call) -> Wire {
    let Request::Aws(request) = &call.request else { panic!() };
    Wire::Instead(request.success(String::new()))
}

#[test]
fn a_failed_listing_is_never_taken_for_an_empty_one() {
    let answers: [Answer; 7] = [
        |_, call| call.refuse(500, "InternalError"),
        |_, call| call.refuse(403, "UnauthorizedOperation"),
        accept,
        |_, _| raw(200, "<html>please sign in</html>"),
        |_, _| Wire::Reset,
        |_, _| page("the same token for ever"),
        |_, call| {
            if is_first_page(call) {
                page("next")
            } else {
                call.refuse(400, "InvalidPaginationToken")
            }
        },
    ];
    for answer in answers {
        let (it, _) = given(World::machine);
        it.world().on(DESCRIBE, ALWAYS, answer);
        assert!(it.apply(&bare(IMPATIENT, "")).exits(1).writes_nothing().says(DESCRIBE));
    }
}

#[test]
fn an_answer_without_its_targets_is_not_taken_for_an_unused_balancer() {
    let answers: [Answer; 2] =
        [accept, |_, call| {
            let Request::Aws(request) = &call.request else { panic!() };
            Wire::Instead(request.success(
                "<TargetHealthDescriptions><member/></TargetHealthDescriptions>".to_owned(),
            ))
        }];
    for answer in answers {
        let (it, ids) = given(|world| world.balancer("Service", "app/web", "c1"));
        it.world().on("elasticloadbalancing:DescribeTargetHealth", ALWAYS, answer);
        it.apply("terraform").exits(1);
        assert!(ids.iter().all(|id| it.exists(id)));
    }
}

#[test]
fn an_empty_page_with_a_token_is_not_the_end() {
    let (it, _) = given(World::orphan);
    it.world().on(
        DESCRIBE,
        ALWAYS,
        |_, call| if is_first_page(call) { page("0") } else { Wire::Served },
    );
    assert_eq!(it.apply("orphans").exits(0).terminated(), 1);
}

#[test]
fn a_listing_that_lags_does_not_hide_an_orphan() {
    let (it, _) = given(World::orphan);
    it.world().on(DESCRIBE, 3, |_, _| page(""));
    assert_eq!(it.apply("orphans").terminated(), 1);
}

#[test]
fn an_instance_that_drops_out_of_the_listing_is_not_gone() {
    let (it, machine) = given(World::machine);
    let id = machine.instance.clone();
    it.world().settings.shutdown_takes = seconds(600);
    it.world().before("ec2:TerminateInstances", move |world| world.thing(&id).is_hidden = true);
    assert!(
        it.apply(&bare(IMPATIENT, ""))
            .exits(1)
            .reason(&machine.instance)
            .contains("does not yet prove it gone")
    );
    assert_eq!(it.names("NodeClaim"), [machine.claim]);
}

#[test]
fn filters_that_are_ignored_widen_nothing() {
    let (it, _) = given(World::machine);
    it.world().make(Sort::Instance, "", &[]).is_ours = false;
    it.world().settings.ignores_filters = true;
    assert_eq!(it.apply(&retire("", "")).exits(0).terminated(), 1);
}

#[test]
fn a_termination_that_is_accepted_and_does_not_happen_is_not_done() {
    let (it, machine) = given(World::machine);
    it.world().on("ec2:TerminateInstances", ALWAYS, accept);
    assert!(
        it.apply(&bare("", "")).exits(1).reason(&machine.instance).contains("to no effect")
            && it.exists(CLUSTER)
    );
}

#[test]
fn a_termination_that_comes_to_nothing_is_sent_again() {
    let (it, _) = given(World::machine);
    it.world().on("ec2:TerminateInstances", 1, accept);
    assert_eq!(it.apply(&retire("", "")).exits(0).terminated(), 1);
}

#[test]
fn a_cluster_deletion_that_is_accepted_and_does_not_happen_is_not_done() {
    let (it, ()) = given(|world| world.on("eks:DeleteCluster", ALWAYS, accept));
    assert!(it.apply(&bare("", "")).exits(1).leaves(CLUSTER));
}

#[test]
fn throttling_and_lost_replies_pass() {
    let (it, ()) = given(|world| {
        let machine = world.machine();
        world.pod("app/web", &machine, &[]);
        world.on("sts:", 12, |_, call| call.refuse(400, "Throttling"));
        world.on(DESCRIBE, 4, |_, call| call.refuse(503, "RequestLimitExceeded"));
        world.on("ec2:TerminateInstances|eks:DeleteCluster", 2, |_, _| Wire::ReplyLost);
        world.on("PATCH|DELETE", 4, |_, _| Wire::ReplyLost);
        world.on("LIST|GET", 6, |_, call| call.refuse(429, ""));
    });
    it.apply(&bare("", "")).exits(0);
}

#[test]
fn heavy_throttling_of_three_hundred_instances() {
    let (it, ()) = given(|world| {
        for _ in 0..300 {
            world.orphan();
        }
        world.finish(CLUSTER);
        let mut storm_until = None;
        // Half of all calls, and from the first termination on, every call for 20 s.
        world.on("ec2:DescribeInstances|ec2:TerminateInstances", ALWAYS, move |world, call| {
            if call.is_write() {
                storm_until.get_or_insert(world.now + seconds(20));
            }
            if world.rng.bool() || storm_until > Some(world.now) {
                call.refuse(503, "RequestLimitExceeded")
            } else {
                Wire::Served
            }
        });
    });
    let run = it.apply(&retire("", ""));
    assert_eq!((run.exits(0).terminated(), run.sent("ec2:TerminateInstances").len()), (300, 1));
}

#[test]
fn throttling_that_outlasts_the_deadline_is_named() {
    let (it, _) = given(World::orphan);
    it.world().refuse("ec2:TerminateInstances", 503, "RequestLimitExceeded");
    assert!(it.apply(&retire(IMPATIENT, "")).exits(1).culprits().contains("RequestLimitExceeded"));
}

#[test]
fn eks_saying_not_found_twice_does_not_make_working_nodes_orphans() {
    let (it, _) = given(World::bystander);
    it.world()
        .on("eks:DescribeCluster", 2, |_, call| call.refuse(404, "ResourceNotFoundException"));
    it.apply("orphans").exits(0).writes_nothing();
}

#[test]
fn no_other_answer_from_eks_means_that_the_cluster_is_gone() {
    let answers: [Answer; 3] =
        [|_, _| raw(404, "not found"), |_, call| call.refuse(403, "AccessDeniedException"), accept];
    for answer in answers {
        let (it, _) = given(World::bystander);
        it.world().on("eks:DescribeCluster", ALWAYS, answer);
        it.apply(&bare(IMPATIENT, "")).exits(1).writes_nothing();
    }
}

#[test]
fn a_failed_list_of_claims_makes_no_orphans() {
    let answers: [Answer; 3] =
        [|_, call| call.refuse(500, ""), |_, call| call.refuse(404, ""), |_, _| raw(200, "{}")];
    for answer in answers {
        let (it, _) = given(|world| world.unjoined("default", HOUR));
        it.world().on("LIST nodeclaims", ALWAYS, answer);
        it.apply(&steps(IMPATIENT, &["terminate-orphans"])).exits(1).writes_nothing();
    }
}

#[test]
fn a_pod_that_a_silent_watch_hides_is_still_stopped_first() {
    let (it, machine) = given(World::machine);
    let host = machine.clone();
    it.world().on("WATCH pods", 1, |_, _| Wire::Unanswered);
    it.world().before("PATCH nodes", move |world| world.pod("kube-system/late", &host, &[]));
    it.apply(&retire("", "")).exits(0);
    assert!(it.stopped_at("kube-system/late") < it.went_at(&machine.instance));
}

#[test]
fn access_that_is_withdrawn_mid_run_is_not_taken_for_an_empty_cluster() {
    let (it, ()) = given(|_| ());
    let run = it.midway(&bare("", ""), |world| {
        world.refuse("LIST|WATCH|GET|PATCH|DELETE", 403, "Forbidden");
    });
    assert!(run.exits(1).says("forbidden (403)") && run.sent("ec2:").is_empty());
}

#[test]
fn an_aws_session_that_expires_stops_the_run_at_once_and_a_rerun_finishes() {
    let (it, ()) = given(|_| ());
    let run = it.midway(&bare("", ""), |world| {
        world.on("ec2:", 1, |_, call| call.refuse(400, "RequestExpired"));
    });
    assert!(run.exits(1).says("credentials have expired"));
    it.apply(&bare("", "")).exits(0);
}

#[test]
fn an_instance_that_has_changed_hands_since_the_last_scan_stays() {
    let (it, machines) = given(World::machines::<20>);
    let id = machines[0].instance.clone();
    it.world().before("PATCH nodes", move |world| world.share(&id));
    assert_eq!(it.apply(&retire("", "")).exits(1).terminated(), 19);
}

#[test]
fn instances_go_though_a_service_cannot_be_reached() {
    for service in ["iam:", "elasticloadbalancing:"] {
        let (it, _) = given(World::machines::<3>);
        it.world().on(service, ALWAYS, |_, _| Wire::Reset);
        let run = it.apply("full");
        assert!(run.exits(1).terminated() == 3 && run.culprits().contains(service));
    }
}

#[test]
fn a_denied_read_of_balancers_is_no_outage_and_holds_up_no_machine() {
    let (it, machine) = given(World::machine);
    it.world().refuse("elasticloadbalancing:", 403, "AccessDenied");
    assert!(it.apply("full").exits(1).says("elasticloadbalancing:Describe"));
    assert!(!it.exists(&machine.instance) && it.world().now < seconds(60));
}

#[test]
fn a_node_group_is_seen_gone_though_ec2_ignores_the_filters() {
    let (it, member) = given(|world| world.node_group("system"));
    it.world().settings.ignores_filters = true;
    assert!(it.apply("full").exits(0).lists(&member, Done));
}

#[test]
fn instances_go_though_a_service_never_answers() {
    for service in ["autoscaling:", "iam:"] {
        let (it, _) = given(World::machines::<3>);
        it.world().on(service, ALWAYS, |_, _| Wire::Unanswered);
        let run = it.apply("full");
        assert!(run.exits(1).terminated() == 3 && run.culprits().contains(service));
    }
}

#[test]
fn an_object_that_cannot_be_parsed_holds_only_what_depends_on_it() {
    let damage = [
        ("Pod", "kube-system/odd", json!({"spec": {"terminationGracePeriodSeconds": "long"}})),
        ("PersistentVolume", "pv-db", json!({"spec": {"claimRef": 7}})),
        ("PodDisruptionBudget", "app/db", json!({"spec": {"selector": 7}})),
    ];
    for (kind, path, patch) in damage {
        let (it, [near, far]) = given(World::machines);
        it.world().pod("kube-system/odd", &near, &[]);
        it.world().with_volume("StatefulSet", "app/db", &near, "Delete");
        it.world().budget("app/db", "db", 0);
        it.world().patch(kind, path, &patch);
        let run = it.apply(&retire("", ""));
        assert!(run.lists(&far.instance, Done), "{kind}");
        assert!(run.lists(&near.instance, Done) || run.exits(1).says(path), "{kind}");
    }
}
