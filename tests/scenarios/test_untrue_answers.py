"""An answer that is late, partial, refused or untrue leads neither to a wrong delete nor to exit 0."""

import pytest

from lab.proxy import status
from lab.runs import bare, retire
from lab.strict import without_instances

IMPATIENT = '[defaults]\ntimeout = "6s"\nretries = 2'


def page(token=None):
    next_token = f"<nextToken>{token}</nextToken>" if token else ""
    return 200, {}, f"<DescribeInstancesResponse><reservationSet/>{next_token}</DescribeInstancesResponse>".encode()


@pytest.mark.parametrize(
    "answer",
    [
        lambda call, _: call.error("InternalError", status=500),
        lambda call, _: call.error("UnauthorizedOperation", status=403),
        lambda *_: (200, {}, b"<DescribeInstancesResponse></DescribeInstancesResponse>"),
        lambda *_: (200, {}, b"<html>please sign in</html>"),
        lambda *_: None,
        lambda *_: page("the same token for ever"),
        lambda call, _: call.error("InvalidPaginationToken") if "NextToken" in call.params else page("next"),
    ],
    ids=["500", "denied", "no list", "a proxy's page", "reset", "endless pages", "failed second page"],
)
def test_a_failed_listing_is_never_taken_for_an_empty_one(world, answer):
    world.machine()
    world.on_aws("ec2:DescribeInstances", answer)

    run = world.apply(bare(head=IMPATIENT))

    assert (run.code, run.writes()) == (1, [])
    assert "ec2:DescribeInstances" in run.err


def test_an_empty_page_with_a_token_is_not_the_end(world):
    world.orphan()

    def behind_an_empty_page(call, forward):
        return forward() if call.params.pop("NextToken", None) else page("more")

    world.on_aws("ec2:DescribeInstances", behind_an_empty_page)

    run = world.apply("orphans")
    assert (run.code, run.report["totals"]["terminated"]) == (0, 1)


def test_a_listing_that_lags_does_not_hide_an_orphan(world):
    orphan = world.orphan()
    world.on_aws(
        "ec2:DescribeInstances", lambda _, forward: without_instances(forward(), orphan.instance.__eq__), times=3
    )
    assert world.apply("orphans").report["totals"]["terminated"] == 1


def test_an_instance_that_drops_out_of_the_listing_is_not_gone(world):
    machine = world.machine()
    world.cloud.shutdown_seconds = 600

    def hide_once_shutting_down(_, forward):
        return without_instances(forward(), lambda it: it == machine.instance and not world.cloud.exists(it))

    world.on_aws("ec2:DescribeInstances", hide_once_shutting_down)
    run = world.apply(bare(drain_nodes='timeout = "12s"'))

    assert run.code == 1
    assert "does not yet prove it gone" in run.items("remaining")[machine.instance]
    assert world.kube.names("NodeClaim") == [machine.claim]


def test_filters_that_are_ignored_widen_nothing(world):
    world.machine()
    world.bystander({})

    def unfiltered(call, forward):
        call.params = {name: value for name, value in call.params.items() if not name.startswith("Filter")}
        return forward()

    world.on_aws("ec2:DescribeInstances", unfiltered)
    assert world.apply(retire()).report["totals"]["terminated"] == 1


def test_a_termination_that_is_accepted_and_does_not_happen_is_not_done(world):
    machine = world.machine()
    world.on_aws("ec2:TerminateInstances", lambda call, _: call.ok())

    # The deadline falls well between two tries.
    run = world.apply(bare(drain_nodes='timeout = "15s"'))

    assert run.code == 1
    assert "not seen to take effect" in run.items("remaining")[machine.instance]
    assert world.cloud.has_cluster("c1")


def test_a_cluster_deletion_that_is_accepted_and_does_not_happen_is_not_done(world):
    world.on_aws("eks:DeleteCluster", lambda call, _: call.ok())
    run = world.apply(bare(delete_cluster='timeout = "3s"'))
    assert (run.code, run.outcome("delete-cluster")) == (1, "failed")


def test_throttling_and_lost_replies_pass(world):
    world.pod("app/web", world.machine())
    world.fail_aws("sts:.*", "Throttling", times=12)
    world.fail_aws("ec2:DescribeInstances", "RequestLimitExceeded", 503, times=4)
    world.on_aws("ec2:TerminateInstances|eks:DeleteCluster", lambda _, forward: forward() and None, times=2)
    world.on_kube("PATCH|DELETE", lambda _, forward: forward() and None, times=4)
    world.on_kube("GET", lambda *_: status(429), times=6)

    assert world.apply(bare(head='[defaults]\nbackoff = "1ms"')).code == 0


def test_eks_saying_not_found_twice_does_not_make_working_nodes_orphans(world):
    world.spare(world.machine())
    world.fail_aws("eks:DescribeCluster", "ResourceNotFoundException", 404, times=2)
    assert world.apply("orphans").report["target"]["state"] == "active"


@pytest.mark.parametrize(
    "answer", [(404, {}, b"not found"), (403, {"x-amzn-ErrorType": "AccessDeniedException"}, b"{}"), (200, {}, b"{}")]
)
def test_no_other_answer_from_eks_means_that_the_cluster_is_gone(world, answer):
    world.spare(world.machine())
    world.on_aws("eks:DescribeCluster", lambda *_: answer)
    assert world.apply(bare(head=IMPATIENT)).code == 1


@pytest.mark.parametrize("answer", [status(500), status(404), (200, {}, b"{}")], ids=["500", "404", "empty"])
def test_a_failed_list_of_claims_makes_no_orphans(world, answer):
    world.spare(world.machine(node=False))
    world.on_kube("GET /apis/karpenter.sh/v1/nodeclaims", lambda *_: answer)
    assert world.apply(f'version = 1\n{IMPATIENT}\n[step.orphans]\naction = "terminate-orphans"\n').code == 1


def test_a_pod_that_a_silent_watch_hides_is_still_stopped_first(world):
    machine = world.machine()
    world.on_kube("GET /api/v1/pods.*watch=true", lambda *_: (200, {}, iter(world.hang, None)), times=1)

    def bind_a_pod_as_the_mark_lands(_, forward):
        world.pod("kube-system/late", machine)
        world.await_pods()
        return forward()

    world.on_kube("PATCH /api/v1/nodes/", bind_a_pod_as_the_mark_lands, times=1)

    assert world.apply(retire()).code == 0
    assert world.kubelets.stop_time("kube-system/late") < world.shutdowns[0].time


def test_a_namesake_created_during_the_run_stops_it(world):
    with world.midway(bare()) as run:
        world.create_cluster()

    assert run.wait().code == 1
    assert world.aws_writes() == []
    assert "a new cluster named c1" in run.err


def test_a_cluster_deleted_during_the_run_does_not_strand_its_machines(world):
    world.pod("kube-system/slow", world.machine(), stops_in=60)
    # With no watch to serve from, each pass lists afresh, and notices at once.
    world.on_kube("GET .*watch=true", lambda *_: None)
    run = world.start_apply(bare(head="[defaults]\nretries = 2"))
    run.until_it_says("stop kube-system/slow")
    world.delete_cluster()
    world.on_kube("", lambda *_: None)

    assert run.wait().code == 0
    assert "going on by AWS alone" in run.err


def test_access_that_is_withdrawn_mid_run_is_not_taken_for_an_empty_cluster(world):
    with world.midway(bare(), stops_in=2) as run:
        world.kube.delete("ClusterRoleBinding", "lastout")

    assert run.wait().code == 1
    assert "forbidden (403)" in run.err
    assert world.aws_writes() == []


def test_a_token_that_expires_is_signed_again(world):
    world.token_lifetime = 3
    world.pod("kube-system/slow", world.machine(), stops_in=6)
    assert world.apply(bare()).code == 0
