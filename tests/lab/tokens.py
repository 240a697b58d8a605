"""Checks an EKS token as EKS would, but by recomputing its signature: its URL is never called."""

import base64
import datetime
import hashlib
import hmac
from urllib.parse import parse_qsl, quote, urlsplit

PREFIX = "k8s-aws-v1."
SIGNING = ("Algorithm", "Credential", "Date", "Expires", "SignedHeaders", "Security-Token", "Signature")
ALLOWED = {"Action", "Version", *(f"X-Amz-{name}" for name in SIGNING)}


def is_valid(token, cluster, region, secret_of, lifetime, skew=0):
    if not token.startswith(PREFIX) or token.endswith("="):
        return False
    url = urlsplit(base64.urlsafe_b64decode(token.removeprefix(PREFIX) + "===").decode())
    query = dict(parse_qsl(url.query))
    host = f"sts.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")
    if (url.scheme, url.netloc, url.path, query["Action"]) != ("https", host, "/", "GetCallerIdentity"):
        return False
    signed_at = datetime.datetime.fromisoformat(query["X-Amz-Date"])
    key_id, scope = query["X-Amz-Credential"].split("/", 1)
    is_fresh = (datetime.datetime.now(datetime.UTC) - signed_at).total_seconds() + skew < lifetime
    if not (is_fresh and set(query) <= ALLOWED and int(query["X-Amz-Expires"]) <= 900 and secret_of(key_id)):
        return False

    signature = query.pop("X-Amz-Signature")
    parameters = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
    headers = f"host:{host}\nx-k8s-aws-id:{cluster}\n\nhost;x-k8s-aws-id"
    request = "\n".join(["GET", "/", parameters, headers, hashlib.sha256(b"").hexdigest()])
    text = "\n".join(["AWS4-HMAC-SHA256", query["X-Amz-Date"], scope, hashlib.sha256(request.encode()).hexdigest()])
    key = f"AWS4{secret_of(key_id)}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.digest(key, text.encode(), "sha256").hex() == signature
