"""One fault stops one thing: an idle reader, an odd object, a service that is down, or one of AWS's quirks."""

import contextlib
import hashlib
import json
import os
import re
import signal
import socket
import threading
import time

import pytest

from lab.plumbing import until
from lab.proxy import editing
from lab.runs import bare, retire, steps
from lab.watching import Watch, drain, set_condition, shipped, warnings_of

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
FULL_WITH_FEW_RETRIES = shipped("full", "defaults", "retries = 2")


def clog(world, reader, writer):
    """Fills a pipe to the last byte, and keeps it open and unread until the scenario ends."""
    os.set_blocking(writer, False)
    for size in (4096, 1):
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(writer, b"\n" * size)
    os.set_blocking(writer, True)
    world.closers += [lambda: os.close(reader), lambda: os.close(writer)]
    return writer


def full_pipe(world):
    return clog(world, *os.pipe())


def says_that_the_journal_is_incomplete(run):
    return bool(re.search("journal|--events", warnings_of(run) + run.err))


def test_a_teardown_runs_though_nobody_reads_its_progress(world):
    machine = world.machine()
    world.pod("app/web", machine)

    run = world.start_apply("terraform", stderr=full_pipe(world)).wait(seconds=60)

    assert (run.code, machine.instance in run.items("done")) == (0, True)


def test_a_signal_ends_a_run_whose_progress_nobody_reads(world):
    world.pod("kube-system/slow", world.machine(), stops_in=100, terminationGracePeriodSeconds=100)
    run = world.start_apply("terraform", stderr=full_pipe(world))
    until(lambda: world.aws_calls("ec2:DescribeInstances"), "the preview")
    # Long enough, as a rule, to have something to say. The signal must work either way.
    time.sleep(2)

    run.process.send_signal(signal.SIGTERM)

    assert run.wait(seconds=10).code == run.report["exit_code"] == 143


def test_a_result_that_nobody_reads_holds_up_neither_the_teardown_nor_a_signal(world):
    world.machine()
    run = world.start_apply(bare(), stdout=full_pipe(world))
    until(lambda: not world.cloud.has_cluster("c1"), "the cluster to go")
    time.sleep(3)

    run.process.send_signal(signal.SIGTERM)

    # Never 0, since the result is lost.
    assert run.wait(seconds=10).code in (1, 143)
    assert world.alive() == []


def test_watch_goes_on_retiring_though_nobody_reads_its_reports(world):
    machines = [world.machine(), world.machine()]
    world.spare(world.machine())
    watch = Watch(world, drain('conditions = ["KernelDeadlock"]'), stdout=full_pipe(world))

    for machine in machines:
        set_condition(world, machine, "KernelDeadlock", "True")
        until(lambda it=machine: not world.kube.get("NodeClaim", it.claim), f"{machine.node} to be retired", 30)
        # The pass ends, and has a report to print, before the next machine falls ill.
        watch.let_pass(1)

    watch.run.process.send_signal(signal.SIGTERM)
    assert watch.run.wait(seconds=10).code == 143


def test_a_journal_that_nobody_reads_is_reported_and_holds_up_nothing(world):
    world.machine()
    os.mkfifo(fifo := world.folder / "fifo")
    clog(world, os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), os.open(fifo, os.O_WRONLY))

    run = world.start_apply(retire(), "--events", fifo).wait(seconds=60)

    assert (run.code, says_that_the_journal_is_incomplete(run)) == (0, True)


def test_a_journal_that_nobody_has_even_opened_is_not_waited_for(world):
    world.machine()
    os.mkfifo(fifo := world.folder / "fifo")

    run = world.start_apply(retire(), "--events", fifo).wait(seconds=60)

    # It may count as a file that cannot be opened, or as one that cannot be written.
    assert (run.code, "fifo" in run.err) == (2, True) or (run.code == 0 and says_that_the_journal_is_incomplete(run))


def test_a_condition_dated_at_the_end_of_time_does_not_stop_the_janitor(world):
    dead, healthy = world.machine(), world.machine()
    world.spare(healthy)
    world.kubelets.silence(dead, seconds_ago=3600)
    conditions = world.kube.get("Node", healthy.node)["status"]["conditions"]
    conditions.append({"type": "LeaseExpired", "status": "False", "lastTransitionTime": "9999-12-31T23:59:59Z"})
    world.kube.patch("Node", healthy.node, {"status": {"conditions": conditions}}, "/status")

    run = world.apply("janitor")

    assert (run.code, list(run.items("done"))) == (0, [dead.instance])


def test_a_claim_that_cannot_be_parsed_blocks_its_own_machine_and_no_other(world):
    odd, *others = (world.machine() for _ in range(3))
    world.spare(odd)
    garble = editing(odd.claim, lambda claim: claim.get("status", {}).update(conditions="Ready"))
    world.on_kube("GET /apis/karpenter.sh/v1/nodeclaims", garble)

    run = world.apply(retire())

    assert (run.code, world.alive()) == (1, [])
    assert odd.instance in run.items("blocked")
    assert run.items("done").keys() >= {it.instance for it in others}


def test_instances_go_though_iam_refuses_connections(world):
    world.machine(), world.machine(), world.orphan()
    with socket.socket() as deaf:
        # Bound, so that nothing else can take the port.
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        run = world.apply(FULL_WITH_FEW_RETRIES, env={"AWS_ENDPOINT_URL_IAM": endpoint})

    assert (run.code, world.alive()) == (1, [])
    assert "iam" in run.out.lower()


def test_a_profile_that_does_not_exist_is_named_whatever_else_is_missing(world):
    environments = [keys | region for keys in ({}, NO_KEYS) for region in ({}, {"AWS_REGION": None})]

    runs = [world.run("verify", "--cluster=c1", "--profile=nope", env=env) for env in environments]

    assert [(run.code in (1, 2), "nope" in run.err) for run in runs] == [(True, True)] * 4
    assert world.gateway.calls == []


def test_reads_of_balancers_stay_within_the_rate_that_aws_allows(world):
    elbv2, tags = world.cloud.elbv2, {"elbv2.k8s.aws/cluster": "c1", "ingress.k8s.aws/stack": "app/web"}
    tags = [{"Key": key, "Value": value} for key, value in tags.items()]
    made = [elbv2.create_load_balancer(Name=f"k8s-{at}", Subnets=world.network.subnets, Tags=tags) for at in range(70)]
    served, throttled, lock = {}, [], threading.Lock()
    attributes = b"<DescribeLoadBalancerAttributesResult><Attributes/></DescribeLoadBalancerAttributesResult>"

    def bucket(call, forward):
        # The refill counts from the run's first call, so that a lab that reads its requests late throttles no one.
        with lock:
            version, tokens = call.params["Version"], 40 + 10 * (time.time() - world.gateway.calls[0].time)
            if served.get(version, 0) + 1 > tokens:
                throttled.append(call.name)
                return call.error("ThrottlingException", "Rate exceeded")
            served[version] = served.get(version, 0) + 1
        # moto is slow enough to keep any client within the limit.
        if call.action == "DescribeLoadBalancerAttributes":
            return 200, {}, b"<%bResponse>%b</%bResponse>" % (call.action.encode(), attributes, call.action.encode())
        return forward()

    world.on_aws("elasticloadbalancing:Describe.*", bucket)
    run = world.plan(steps("delete-load-balancers", "drain-nodes", "terminate-orphans"))

    assert (run.code, throttled) == (0, [])
    assert run.items("remaining").keys() >= {it["LoadBalancers"][0]["LoadBalancerArn"] for it in made}


def test_a_profile_that_aws_login_has_made(world):
    session = "arn:aws:iam::123456789012:user/admin"
    keys = {"accessKeyId": world.key, "secretAccessKey": world.secret, "sessionToken": "t"}
    token = {
        "accessToken": keys | {"accountId": "123456789012", "expiresAt": "2099-01-01T00:00:00Z"},
        "tokenType": "aws_sigv4",
        "clientId": "arn:aws:signin:::devtools/same-device",
        # Only a refresh reads these two.
        "refreshToken": "unused",
        "dpopKey": "unused",
    }
    cache = world.folder / ".aws/login/cache"
    cache.mkdir(parents=True)
    (cache / f"{hashlib.sha256(session.encode()).hexdigest()}.json").write_text(json.dumps(token))
    (world.folder / ".aws/config").write_text(f"[profile console]\nlogin_session = {session}\n")

    run = world.run("verify", "--cluster=c1", "--profile=console", env=NO_KEYS)

    assert (run.code, {call.key for call in world.gateway.calls}) == (0, {world.key})


@pytest.mark.parametrize(
    ("status", "works", "fails"),
    [("FAILED", "delete-cluster", "update-cluster-config"), ("ACTIVE", "update-cluster-config", "delete-cluster")],
)
def test_a_protected_cluster_is_refused_with_advice_that_works_in_its_state(world, status, works, fails):
    world.machine()
    world.cluster.status, world.cluster.is_protected = status, True

    run = world.apply("full")

    advice = run.report["error"]["help"]
    assert (run.code, works in advice, fails in advice) == (3, True, False)
