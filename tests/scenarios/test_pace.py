"""What lastout does to go fast on a large cluster costs neither the servers nor a promise."""

import itertools
import threading
import time

import pytest

from lab.plumbing import until
from lab.runs import retire
from lab.watching import set_condition
from lab.workloads import template

# More than one page of a list.
CROWD = 501


def crowd(world):
    """Pods that no scheduler takes."""
    spec = template("idle", schedulerName="none")["spec"]
    for number in range(CROWD):
        world.kube.create("Pod", f"app/idle-{number}", spec=spec)


def test_calls_in_flight_are_bounded(world):
    for machine in [world.machine() for _ in range(4)]:
        for _ in range(15):
            world.pod(f"app/pod-{next(world.numbers)}", machine)
    flying, peaks = set(), []

    def slowly(_, forward):
        flying.add(threading.get_ident())
        peaks.append(len(flying))
        time.sleep(1)
        flying.remove(threading.get_ident())
        return forward()

    world.on_kube("DELETE /api/v1/namespaces/app/pods/", slowly)

    assert world.apply(retire()).code == 0
    assert 15 < max(peaks) <= 32


def test_retry_after_holds_back_every_call(world):
    machine, arrivals = world.machine(), []

    def refuse(*_):
        arrivals[:] = [time.time()]
        return 429, {"Retry-After": "3"}, b"Too many requests, please try again later."

    world.on_kube("(?!.*watch=true)", lambda _, forward: arrivals.append(time.time()) or forward())
    refusal = world.on_kube(f"PATCH /api/v1/nodes/{machine.node}", refuse, times=1)

    assert (world.apply(retire()).code, refusal.hits) == (0, 1)
    assert arrivals[1] - arrivals[0] >= 3


def test_throttling_that_outlasts_the_deadline_is_named(world):
    for _ in range(3):
        world.machine()
    world.on_kube("PATCH /api/v1/nodes/", lambda *_: (429, {"Retry-After": "30"}, b"Too many requests"))
    run = world.apply(retire(drain_nodes='timeout = "10s"'))

    assert run.code == 1
    assert "Too many requests" in run.out


@pytest.mark.parametrize("second_read", ["shows it", "leaves it out"])
def test_an_instance_that_has_changed_hands_since_the_last_scan_stays(world, second_read):
    machine, other, scans = world.machine(), world.machine(), []

    def as_at_first(call, forward):
        if "tag-key" not in call.params.values():
            if second_read == "leaves it out":
                call.params = {key: it.replace(machine.instance, "i-0") for key, it in call.params.items()}
            return forward()
        if not scans:
            scans.append(forward())
            world.cloud.tag(machine.instance, {"kubernetes.io/cluster/c1": "shared"})
            world.cloud.tag(other.instance, {"team": "blue"})
        return scans[0]

    world.bystanders.add(machine.instance)
    world.on_aws("ec2:DescribeInstances", as_at_first)
    run = world.apply(retire(head="[defaults]\nretries = 2"))

    assert run.code == 1
    assert "has not confirmed its tags" in run.items("blocked")[machine.instance]
    assert not world.cloud.exists(other.instance)


def test_a_slow_answer_from_ec2_does_not_make_a_kubelet_seem_dead(world):
    world.machine()
    blinking, world.cloud.shutdown_seconds = world.machine(), 4
    world.pod("kube-system/slow", blinking, stops_in=20)

    def recover_and_dawdle(_, forward):
        set_condition(world, blinking, "Ready", "True")
        time.sleep(12)
        return forward()

    def blink(_, forward):
        set_condition(world, blinking, "Ready", "Unknown", seconds_ago=50)
        time.sleep(1)
        world.on_aws("ec2:DescribeInstances", recover_and_dawdle, times=1)
        return forward()

    world.on_aws("ec2:TerminateInstances", blink, times=1)

    assert world.apply(retire(drain_nodes='timeout = "90s"')).code == 0
    assert world.kubelets.stop_time("kube-system/slow") < world.shutdowns[-1].time


def test_lists_that_stand_in_for_a_refused_watch_are_spaced(world):
    world.pod("kube-system/slow", world.machine(), stops_in=6)
    world.on_kube("GET /api/v1/pods.*watch=true", lambda *_: (429, {"Retry-After": "1"}, b"Too many requests"))
    lists = world.on_kube(r"GET /api/v1/pods\?(?!.*watch=true)", lambda _, forward: forward())

    run = world.apply(retire())

    # A few more are fresh looks, which do not wait.
    assert (run.code, lists.hits <= run.ended - run.started + 4) == (0, True), lists.hits


def test_a_termination_that_comes_to_nothing_is_sent_again(world):
    machine = world.machine()
    world.on_aws("ec2:TerminateInstances", lambda call, _: call.ok(), times=1)

    assert machine.instance in world.apply(retire()).items("done")
    assert len(world.aws_calls("ec2:TerminateInstances")) == 2


@pytest.mark.parametrize("watch", ["works", "is silent"])
def test_a_long_list_is_repeated_only_if_its_watch_cannot_show_that_it_is_current(world, watch):
    crowd(world)
    machine, numbers, passed_on = world.machine(), itertools.count(), []

    def overheard(chunks):
        for chunk in chunks:
            yield chunk
            passed_on.append(chunk)

    def overhear(_, forward):
        answer = forward()
        return (*answer[:2], overheard(answer[2])) if answer and answer[0] == 200 else answer

    world.on_kube("GET /api/v1/pods.*watch=true", overhear)
    if watch == "is silent":
        world.on_kube("GET /api/v1/pods.*watch=true", lambda *_: (200, {}, iter(world.hang, None)), times=1)

    def bind_a_pod_as_the_mark_lands(_, forward):
        world.pod("kube-system/late", machine)
        world.await_pods()
        return forward()

    def with_a_change_after_it(_, forward):
        """So that however slow the lab is, the watch has something newer than this answer."""
        answer, label = forward(), f"change-{next(numbers)}"
        world.kube.patch("Pod", "app/idle-0", {"metadata": {"labels": {"n": label}}})
        if watch == "works" or second_pages.hits > 1:
            until(lambda: label.encode() in b"".join(passed_on), "the watch to pass it on")
        time.sleep(0.5)
        return answer

    world.on_kube("PATCH /api/v1/nodes/", bind_a_pod_as_the_mark_lands, times=1)
    world.on_kube(r"GET /api/v1/pods\?.*limit=1(&|$)", with_a_change_after_it)
    second_pages = world.on_kube(r"GET /api/v1/pods\?.*continue=", lambda _, forward: forward())

    assert world.apply(retire()).code == 0
    assert world.kubelets.stop_time("kube-system/late") < world.shutdowns[0].time
    assert second_pages.hits == {"works": 1, "is silent": 2}[watch]
