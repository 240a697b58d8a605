"""What lastout does to go fast on a large cluster costs neither the servers nor a promise."""

import itertools
import threading
import time

import pytest

from lab.plumbing import until
from lab.runs import retire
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


def test_lists_that_stand_in_for_a_refused_watch_are_spaced(world):
    world.pod("kube-system/slow", world.machine(), stops_in=6)
    world.on_kube("GET /api/v1/pods.*watch=true", lambda *_: (429, {"Retry-After": "1"}, b"Too many requests"))
    lists = world.on_kube(r"GET /api/v1/pods\?(?!.*watch=true)", lambda _, forward: forward())

    run = world.apply(retire())

    # A few more are fresh looks, which do not wait.
    assert (run.code, lists.hits <= run.ended - run.started + 4) == (0, True), lists.hits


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
