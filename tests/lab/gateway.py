"""The door to moto: logs lastout's calls and Karpenter's, and lets scenarios and the strict rules answer first."""

import functools
import gc
import json
import os
import re
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit
from xml.sax.saxutils import escape

# Before moto and boto3 are imported: neither may see the developer's own account.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    MOTO_EC2_LOAD_DEFAULT_AMIS="false",
    MOTO_ALLOW_NONEXISTENT_REGION="true",
)

import boto3  # noqa: E402
from botocore.config import Config  # noqa: E402
from moto.core.model_instances import reset_model_data  # noqa: E402
from moto.moto_api._internal.models import moto_api_backend  # noqa: E402
from moto.server import DomainDispatcherApplication, create_backend_app  # noqa: E402
from werkzeug.test import Client  # noqa: E402

from .plumbing import FAILURES, Intercepts, Server, redated, shift_times  # noqa: E402

ACCOUNT = "123456789012"
LAB_KEY, KARPENTER_KEY = "AKIALAB", "AKIAKARPENTER"
# Their parameters are a JSON body, and their action is in a header.
JSON_SERVICES = ("pricing", "ssm")
EKS_NOUNS = {"clusters": "Cluster", "node-groups": "Nodegroup", "fargate-profiles": "FargateProfile"}


@dataclass
class Call:
    service: str
    action: str
    params: dict
    key: str
    region: str
    time: float = field(default_factory=time.time)

    @property
    def name(self):
        return f"{self.service}:{self.action}"

    @property
    def is_write(self):
        return not self.action.startswith(("Describe", "List", "Get", "AssumeRole"))

    def values(self, prefix):
        return [value for name, value in self.params.items() if re.fullmatch(rf"{prefix}(\.member)?\.\d+", name)]

    def error(self, code, message="", status=400):
        if self.service in ("eks", *JSON_SERVICES):
            return status, {"x-amzn-ErrorType": code}, json.dumps({"message": message}).encode()
        error = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
        body = (
            f"<Response><Errors>{error}</Errors></Response>"
            if self.service == "ec2"
            else f"<ErrorResponse>{error}</ErrorResponse>"
        )
        return status, {}, body.encode()

    def ok(self):
        if self.service == "eks":
            return 200, {}, b"{}"
        return 200, {}, f"<{self.action}Response><{self.action}Result/></{self.action}Response>".encode()


def parse(request):
    scope = re.search(r"Credential=([^/]+)/\d+/([^/]+)/([^/]+)/", request.headers.get("Authorization", ""))
    # Only AssumeRoleWithWebIdentity comes unsigned.
    key, region, service = scope.groups() if scope else ("", "us-east-1", "sts")
    if service in JSON_SERVICES:
        return Call(service, request.headers["X-Amz-Target"].split(".")[1], json.loads(request.body), key, region)
    if service != "eks":
        params = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        return Call(service, params.get("Action", ""), params, key, region)
    parts = [unquote(part) for part in urlsplit(request.path).path.strip("/").split("/")]
    is_one = len(parts) % 2 == 0
    verb = {"GET": "Describe" if is_one else "List", "DELETE": "Delete", "POST": "Create"}[request.command]
    action = verb + EKS_NOUNS[parts[-2 if is_one else -1]] + ("s" if verb == "List" else "")
    return Call(service, action, dict(zip(["cluster", "child"], parts[1::2], strict=False)), key, region)


class Gateway:
    """One for each process, as moto's state is."""

    def __init__(self):
        # moto is not thread-safe.
        self.lock = threading.RLock()
        self.moto = Client(DomainDispatcherApplication(create_backend_app))
        self.server = Server(self.answer)
        self.url = self.server.url
        self.reset(rules=None)
        # moto and boto3 keep a large heap, which the collector would otherwise walk again and again.
        gc.set_threshold(100_000)

    def reset(self, rules):
        with self.lock:
            moto_api_backend.reset()
            reset_model_data()
            self.rules, self.calls, self.intercepts = rules, [], Intercepts()
            self.karpenter_calls, self.karpenter_intercepts = [], Intercepts()
            # How many seconds AWS's clock is ahead of the runner's, as lastout sees it.
            self.skew = 0

    @functools.cache  # noqa: B019
    def client(self, service, region, key=LAB_KEY):
        config = Config(retries={"total_max_attempts": 1}, proxies={})
        return boto3.client(
            service, region, endpoint_url=self.url, aws_access_key_id=key, aws_secret_access_key="lab", config=config
        )

    def answer(self, request):
        # A rule may call moto later, when the connection has moved on to another request.
        call, method, path, sent = parse(request), request.command, request.path, request.body
        headers = [it for it in request.headers.items() if it[0].lower() != "content-length"]

        def from_moto():
            # From the call, which an intercept may have changed.
            body = sent if call.service in ("eks", *JSON_SERVICES) else urlencode(call.params)
            answer = self.moto.open(path, method=method, headers=headers, data=body)
            if answer.status_code == 500:
                FAILURES.append(f"moto failed on {call}: {answer.text[:500]}")
            return answer.status_code, dict(answer.headers), answer.data

        def strictly():
            with self.lock:
                rule = getattr(self.rules, call.action, None)
                return rule(call, from_moto) if rule else from_moto()

        if call.key == LAB_KEY:
            return strictly()
        if call.key == KARPENTER_KEY:
            self.karpenter_calls.append(call)
            return self.karpenter_intercepts.answer(call, strictly)
        self.calls.append(call)
        answer = self.intercepts.answer(call, strictly)
        if answer and self.skew:
            return answer[0], redated(answer[1], self.skew), shift_times(answer[2], self.skew)
        return answer
