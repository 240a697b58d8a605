"""Stands between lastout and the API server, so that a scenario can delay, spoil or drop answers."""

import json

import urllib3

from .plumbing import Intercepts, Server


def status(code, reason="", message=""):
    body = {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    }
    return code, {"Content-Type": "application/json"}, json.dumps(body).encode()


class Proxy:
    def __init__(self, plane):
        self.intercepts = Intercepts()
        self.pool = urllib3.connection_from_url(plane.url, ca_certs=str(plane.authority.ca), maxsize=64, retries=False)
        self.server = Server(self.answer, plane.authority)

    def answer(self, request):
        request.is_watch = "watch=true" in request.path
        return self.intercepts.answer(request, lambda: self.forward(request))

    def forward(self, request):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        try:
            answer = self.pool.urlopen(request.command, request.path, request.body, headers, preload_content=False)
            is_stream = request.is_watch and answer.status == 200
            return answer.status, dict(answer.headers), answer.read_chunked() if is_stream else answer.data
        except urllib3.exceptions.HTTPError:
            return None
