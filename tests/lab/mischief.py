"""Seeded faults on both APIs. The seed fixes which faults strike, and how often."""

import json
import random
import re
import threading
import time

from .proxy import status

# In a row, to the same request. A first contact is tried only three times.
MOST_IN_A_ROW = 2


class Mischief:
    """Faults that pass."""

    def __init__(self, world, seed):
        self.world, self.random, self.lock = world, random.Random(seed), threading.Lock()
        self.faults = self.random.sample(FAULTS, self.random.randint(2, 5))
        self.rate = self.random.choice([0.05, 0.15, 0.3])
        self.streaks, self.answers, self.struck = {}, {}, []
        self.outage_until = 0
        world.on_aws(".*", self.answer)
        world.on_kube("", self.answer)

    def answer(self, request, forward):
        is_aws = hasattr(request, "service")
        key = (
            (request.name, str(request.params))
            if is_aws
            else (request.command, request.path, request.headers.get("Accept"))
        )
        is_read = not request.is_write if is_aws else request.command == "GET"
        if not is_aws and time.time() < self.outage_until:
            return None
        with self.lock:
            fault = self.random.choice(self.faults)
            strikes = self.random.random() < self.rate and self.streaks.get(key, 0) < MOST_IN_A_ROW
            self.streaks[key] = self.streaks.get(key, 0) + 1 if strikes else 0
        attempt = Attempt(self, request, forward, key, is_aws, is_read)
        if strikes:
            self.struck.append(fault.__name__)
        return fault(attempt) if strikes else attempt.honestly()

    def is_first(self, name):
        """For faults that take long, and so strike once."""
        with self.lock:
            return self.answers.setdefault(name, token := object()) is token


class Attempt:
    def __init__(self, mischief, request, forward, key, is_aws, is_read):
        self.mischief, self.request, self.forward, self.key = mischief, request, forward, key
        self.is_aws, self.is_read, self.is_watch = is_aws, is_read, getattr(request, "is_watch", False)

    def honestly(self):
        if self.is_aws and self.request.params.get("NextToken") == "after-an-empty-page":
            del self.request.params["NextToken"]
        answer = self.forward()
        if answer and self.is_read and not self.is_watch and answer[0] == 200:
            self.mischief.answers[self.key] = answer
        return answer


def throttle(it):
    if it.is_aws:
        return it.request.error("RequestLimitExceeded" if it.request.service == "ec2" else "ThrottlingException")
    return status(429, "TooManyRequests")


def server_error(it):
    if it.mischief.random.random() < 0.5 and not it.is_watch:
        it.honestly()
    return it.request.error("InternalFailure", status=500) if it.is_aws else (502, {}, b"<html>Bad Gateway</html>")


def reset(_):
    return None


def lost_reply(it):
    it.honestly()


def no_reply(it):
    return it.mischief.world.hang() if it.mischief.is_first("hang") else it.honestly()


def stale_read(it):
    return it.mischief.answers.get(it.key) or it.honestly()


def lagging_watch(it):
    answer = it.honestly()
    if not (it.is_watch and answer and answer[0] == 200):
        return answer
    return *answer[:2], (time.sleep(0.4) or chunk for chunk in answer[2])


def odd_paging(it):
    if not it.is_aws:
        it.request.path = re.sub(r"limit=\d+", "limit=1", it.request.path)
    elif it.request.name in ("ec2:DescribeInstances", "ec2:DescribeVolumes") and "NextToken" not in it.request.params:
        return (
            200,
            {},
            f"<{it.request.action}Response><nextToken>after-an-empty-page</nextToken></{it.request.action}Response>".encode(),
        )
    return it.honestly()


def expired_watch(it):
    if it.is_watch:
        return 200, {}, json.dumps({"type": "ERROR", "object": json.loads(status(410, "Expired")[2])}).encode() + b"\n"
    return status(410, "Expired") if not it.is_aws and "continue=" in it.request.path else it.honestly()


def outage(it):
    if not it.is_read and it.mischief.is_first("outage"):
        it.mischief.outage_until = time.time() + 2
    return it.honestly()


def recreation(it):
    """Just before its delete arrives, an object is replaced by a namesake."""
    world = it.mischief.world
    found = (
        not it.is_aws
        and it.request.command == "DELETE"
        and re.search(r"/namespaces/(\w+)/(secrets|widgets)/(\w+)\?", it.request.path)
    )
    if found and it.mischief.is_first("recreation"):
        kind, name = found[2].removesuffix("s").title(), f"{found[1]}/{found[3]}"
        if old := world.kube.get(kind, name):
            world.kube.patch(kind, name, {"metadata": {"finalizers": None}})
            world.kube.delete(kind, name)
            world.kube.create(kind, name, meta={key: old["metadata"].get(key) for key in ("annotations", "finalizers")})
    return it.honestly()


FAULTS = [
    throttle,
    server_error,
    reset,
    lost_reply,
    no_reply,
    stale_read,
    lagging_watch,
    odd_paging,
    expired_watch,
    outage,
    recreation,
]
