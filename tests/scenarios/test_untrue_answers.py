"""An answer that is late, partial, refused or untrue leads neither to a wrong delete nor to exit 0."""

from lab.runs import bare


def page(token=None):
    next_token = f"<nextToken>{token}</nextToken>" if token else ""
    return 200, {}, f"<DescribeInstancesResponse><reservationSet/>{next_token}</DescribeInstancesResponse>".encode()


def test_an_empty_page_with_a_token_is_not_the_end(world):
    world.orphan()

    def behind_an_empty_page(call, forward):
        return forward() if call.params.pop("NextToken", None) else page("more")

    world.on_aws("ec2:DescribeInstances", behind_an_empty_page)

    run = world.apply("orphans")
    assert (run.code, run.report["totals"]["terminated"]) == (0, 1)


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


def test_a_token_that_expires_is_signed_again(world):
    world.token_lifetime = 3
    world.pod("kube-system/slow", world.machine(), stops_in=6)
    assert world.apply(bare()).code == 0
