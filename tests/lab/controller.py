"""What a scenario can do with Karpenter, be it played or real."""

import threading
import time
from typing import TYPE_CHECKING

from .nodes import Host

if TYPE_CHECKING:
    from .world import World


class Controller:
    # More than it takes to act on a pending pod or a deleted claim.
    reaction_seconds: float

    def __init__(self, world: "World") -> None:
        self.world, self.kube = world, world.kube
        # "dead", "alive", or "dying": alive until the first instance begins to shut down.
        self.state = "dead"
        self.launched: list[Host] = []
        # Held while it is started or killed, and while the played one takes a turn.
        self.lock = threading.RLock()

    def start(self, state: str = "alive") -> None:
        self.state = state

    def kill(self) -> None:
        """It does nothing more once this returns."""
        raise NotImplementedError

    def restart(self) -> None:
        self.kill()
        self.start()

    def give_it_time(self) -> None:
        """Before an assertion that it has done nothing."""
        time.sleep(self.reaction_seconds)

    def should_run(self) -> bool:
        if self.state == "dying" and self.world.shutdowns:
            self.state = "dead"
        return self.state != "dead" and self.world.kubelets.runs("karpenter-")

    def log(self) -> str:
        """For the report of a failure."""
        return ""
