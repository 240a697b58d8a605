"""Measures the memory of `lastout watch` over 1,000 passes, with machines coming and going."""

import re
import sys
from pathlib import Path

from .plumbing import until
from .watching import Watch, drain
from .world import World

PASSES, STEADY_MACHINES = 1000, 5
PLAN = drain('conditions = ["Ready=Unknown,3m"]') + '[step.orphans]\naction = "terminate-orphans"\n'


def resident_kib(run):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{run.process.pid}/status").read_text())[1])


def come_and_go(world):
    """One machine dies and is retired by lastout. Another is removed by somebody else."""
    dead, consolidated = world.machine(), world.machine()
    world.kubelets.silence(dead, seconds_ago=600)
    until(lambda: not world.kube.get("NodeClaim", dead.claim), "the dead machine to be retired")
    world.cloud.finish(consolidated.instance)
    for kind, name in [("Node", consolidated.node), ("NodeClaim", consolidated.claim)]:
        world.kube.patch(kind, name, {"metadata": {"finalizers": None}})
        world.kube.delete(kind, name)


def soak(world):
    world.spare(*(world.machine() for _ in range(STEADY_MACHINES)))
    world.cloud.shutdown_seconds = 0.1
    print("passes  machines come and gone  anonymous resident memory")
    with Watch(world, PLAN, interval="20ms") as watch:
        for goal in range(100, PASSES + 1, 100):
            while watch.metric("passes_total") < goal:
                come_and_go(world)
                watch.let_pass(20)
            passes, gone = watch.metric("passes_total"), len(world.machines) - STEADY_MACHINES
            print(f"{passes:6.0f}  {gone:22}  {resident_kib(watch.run):21} KiB", flush=True)
    return world.verdict() or 0


if __name__ == "__main__":
    with World.standalone() as world:
        sys.exit(soak(world))
