"""Plays kube-proxy: a Service's address, which is on the loopback network, leads to a pod's program."""

import contextlib
import select
import socket
import socketserver
import time
from typing import NamedTuple

from ..kube import Kube
from ..plumbing import background

Address = tuple[str, int]


class Backend(NamedTuple):
    """A ready pod, and by each port that it declares the one on 127.0.0.1 that stands for it."""

    pod: dict
    ports: dict[int, int]

    def port_for(self, service: dict, port: dict) -> int | None:
        meta, selector = self.pod["metadata"], service["spec"].get("selector")
        if selector and meta["namespace"] == service["metadata"]["namespace"]:
            is_selected = selector.items() <= meta["labels"].items()
            return self.ports.get(number_of(self.pod, port["targetPort"])) if is_selected else None
        return None


def number_of(pod: dict, port: str | int) -> int:
    named = {it.get("name"): it["containerPort"] for it in pod["spec"]["containers"][0].get("ports", [])}
    return port if isinstance(port, int) else named.get(port, 0)


class ServiceProxy:
    """Listens only where there is a backend, so that any other connection is refused at once."""

    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self.listeners: dict[Address, Listener] = {}
        self.backends: list[Backend] = []
        self.routed_at = 0.0

    def route(self, backends: list[Backend]) -> None:
        if backends == self.backends and time.time() < self.routed_at + 0.5:
            return
        self.backends, self.routed_at = backends, time.time()
        routes = {
            (service["spec"]["clusterIP"], port["port"]): target
            for service in (self.kube.list("Service") if backends else [])
            for port in service["spec"].get("ports", [])
            for backend in backends
            if (target := backend.port_for(service, port))
        }
        for address in self.listeners.keys() - routes.keys():
            self.listeners.pop(address).close()
        for address, target in routes.items():
            if address not in self.listeners:
                self.listeners[address] = Listener(address, target)
            self.listeners[address].target = target


class Listener(socketserver.ThreadingTCPServer):
    """Passes the bytes of each connection to a port on 127.0.0.1, and back."""

    allow_reuse_address = daemon_threads = True
    block_on_close = False
    request_queue_size = 64

    def __init__(self, address: Address, target: int) -> None:
        super().__init__(address, socketserver.BaseRequestHandler)
        self.target = target
        background(lambda: self.serve_forever(poll_interval=0.02))

    def finish_request(self, request: socket.socket, _client: object) -> None:
        # Either side may die at any moment.
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as backend:
            other = {request: backend, backend: request}
            for side in other:
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            waiting = select.poll()
            sides = {side.fileno(): side for side in other}
            for number in sides:
                waiting.register(number, select.POLLIN)
            while data := (side := sides[waiting.poll()[0][0]]).recv(65536):
                other[side].sendall(data)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
