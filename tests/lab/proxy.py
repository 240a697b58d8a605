"""Stands between lastout and the API server, so that a scenario can delay, spoil or drop answers."""

import json

import urllib3

from .kube import lines
from .plumbing import Intercepts, Server, redated, shift_times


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


def rewriting(edit):
    """A handler that passes each answer, and each event of a watch, through `edit(bytes)`."""

    def handler(_, forward):
        if not (answer := forward()):
            return None
        code, headers, body = answer
        return code, headers, edit(body) if isinstance(body, bytes) else (edit(it) + b"\n" for it in lines(body))

    return handler


def editing(name, edit):
    """A handler that has `edit` change the object of that name, whether it comes alone, listed or watched."""

    def edit_body(body):
        document = json.loads(body)
        for item in document.get("items") or [document.get("object", document)]:
            if item.get("metadata", {}).get("name") == name:
                edit(item)
        return json.dumps(document).encode()

    return rewriting(edit_body)


def backdating(seconds, before=float("inf")):
    """A handler that makes what has happened look older, so that a scenario need not wait. The clock stays true."""
    return rewriting(lambda body: shift_times(body, -seconds, before))


def skewed(seconds):
    """A handler that plays an API server whose clock is so far ahead of the runner's."""

    def handler(request, forward):
        answer = backdating(-seconds)(request, forward)
        return answer and (answer[0], redated(answer[1], seconds), answer[2])

    return handler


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
