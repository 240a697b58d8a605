"""What all played programs share: a loop, the rights of their pod's account, and a server if they need one."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from botocore.exceptions import ClientError

from ...kube import ApiError, Kube, name_of
from ...plumbing import Server, background
from ..inputs import Inputs
from ..runtime import Container

if TYPE_CHECKING:
    from . import PlayedAddons

# The one port that the played chart's Services lead to.
PORT = 9443


class Program(Container):
    """One that only runs. A subclass acts in `reconcile`, and serves by defining `answer`."""

    answer: Callable[[Any], dict | None] | None = None

    def __init__(self, addons: "PlayedAddons", pod: dict) -> None:
        super().__init__(pod)
        self.addons, self.world, self.inputs = addons, addons.world, Inputs(addons.kube, pod)
        self.is_asked_to_stop, self.is_killed = threading.Event(), False
        self.server: Server | None = None
        self.is_up = False
        # By UID: how each object looked when it was last settled.
        self.settled: dict[str, object] = {}

    def start(self) -> Self:
        if self.answer:
            self.server = Server(self.serve, self.addons.authority)
            self.ports = {PORT: self.server.server_port}
        self.thread = background(self.run)
        return self

    def run(self) -> None:
        try:
            token = self.inputs.token()
        except LookupError:
            # The runtime starts it again, until Helm has made its account.
            return
        self.kube = Kube(self.world.plane.url, self.world.plane.authority.ca, token)
        self.kube.versions, self.is_up = self.world.kube.versions, True
        while not self.is_asked_to_stop.is_set():
            with self.retried():
                self.reconcile()
            self.is_asked_to_stop.wait(0.1)
        if not self.is_killed:
            with self.retried():
                self.shut_down()

    def reconcile(self) -> None:
        """One pass over what it looks after."""

    def shut_down(self) -> None:
        """What it does on SIGTERM."""

    @contextlib.contextmanager
    def retried(self) -> Iterator[None]:
        """A controller logs what Kubernetes or AWS refuses, and tries again. Any other error fails the scenario."""
        try:
            yield
        except (ApiError, ClientError) as error:
            with self.addons.log_file(self.pod).open("a") as log:
                print(error, file=log)

    def on_change(self, kind: str, settle: Callable[[str, dict], object]) -> None:
        """Calls `settle` for each object until it returns true, and again after a change that a controller heeds.

        Like the real ones, it does not heed the removal of a finalizer.
        """
        for item in self.kube.list(kind):
            meta = item["metadata"]
            looks = (item.get("spec"), meta.get("annotations"), meta.get("deletionTimestamp"))
            with self.retried():
                if self.settled.get(meta["uid"]) != looks and settle(kind, item):
                    self.settled[meta["uid"]] = looks

    def hold(self, kind: str, item: dict, *finalizers: str) -> None:
        held = item["metadata"].get("finalizers", [])
        self.set_finalizers(kind, item, held + [it for it in finalizers if it not in held])

    def release(self, kind: str, item: dict, *finalizers: str) -> None:
        self.set_finalizers(kind, item, [it for it in item["metadata"].get("finalizers", []) if it not in finalizers])

    def set_finalizers(self, kind: str, item: dict, finalizers: list[str]) -> None:
        if finalizers != item["metadata"].get("finalizers", []):
            meta = {"finalizers": finalizers, "resourceVersion": item["metadata"]["resourceVersion"]}
            self.kube.patch(kind, name_of(item), {"metadata": meta}, tolerate=[404])

    def flag(self, name: str) -> str:
        return next(it.partition("=")[2] for it in self.inputs.arguments() if it.startswith(f"--{name}="))

    def serve(self, request: Any) -> tuple[int, dict[str, str], bytes] | None:
        # A connection that is kept alive outlasts the server.
        if self.is_killed or not self.answer:
            return None
        body = self.answer(request)
        return 200 if body else 404, {"Content-Type": "application/json"}, json.dumps(body or {}).encode()

    def poll(self) -> int | None:
        return None if self.thread.is_alive() else 0

    def is_ready(self) -> bool:
        return self.is_up

    def terminate(self) -> None:
        self.is_asked_to_stop.set()

    def kill(self) -> None:
        self.is_killed = True
        self.terminate()
        self.thread.join()
        if self.server:
            self.server.close()


class Webhook(Program):
    """One that answers admission reviews. Unless a subclass has a `verdict`, it allows everything."""

    def answer(self, request: Any) -> dict:
        review = json.loads(request.body)
        asked = review.pop("request")
        return review | {"response": {"uid": asked["uid"], "allowed": True} | self.verdict(asked)}

    def verdict(self, asked: dict) -> dict:
        return {}
