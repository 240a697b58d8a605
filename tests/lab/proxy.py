"""Stands between lastout and the API server, so that a scenario can delay, spoil or drop answers."""

import json

import requests
from requests.adapters import HTTPAdapter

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
        self.plane, self.intercepts = plane, Intercepts()
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.mount("https://", HTTPAdapter(pool_maxsize=64))
        self.server = Server(self.answer, plane.authority)

    def answer(self, request):
        request.is_watch = "watch=true" in request.path
        return self.intercepts.answer(request, lambda: self.forward(request))

    def forward(self, request):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        url, ca = self.plane.url + request.path, str(self.plane.authority.ca)
        try:
            answer = self.session.request(
                request.command, url, headers=headers, data=request.body, verify=ca, stream=True
            )
        except requests.ConnectionError:
            return None
        is_stream = request.is_watch and answer.ok
        return answer.status_code, dict(answer.headers), answer.iter_content(None) if is_stream else answer.content
