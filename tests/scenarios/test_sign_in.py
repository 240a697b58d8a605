"""Sign-in as people have it: it is awaited, and each failure is said once, with what mends it."""

import hashlib
import json
import shlex

import pytest

from lab.aws_cli import AwsCli
from lab.plumbing import Authority, Server
from lab.runs import retire
from lab.screens import commands, prose, shown

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
ROLE = "arn:aws:iam::123456789012:role/teardown"
START_URL = "https://127.0.0.1/start"
SSO_ROLE = "sso_account_id = 123456789012\nsso_role_name = admin"


@pytest.fixture
def serve(world):
    def serve(*arguments):
        server = Server(*arguments)
        world.closers.append(server.close)
        return server.url

    return serve


@pytest.fixture(autouse=True)
def no_way_out(world, serve):
    """The SDK's providers have clients of their own. One that ignored the lab's endpoint would end here."""
    asked = []
    proxy = serve(lambda request: asked.append(request.path) or (403, {}, b""))
    world.extra_environment |= {"HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1"}
    yield
    assert asked == []


def configure(world, text):
    (world.folder / ".aws").mkdir(exist_ok=True)
    (world.folder / ".aws/config").write_text(text)


def failure(world, *flags, env=NO_KEYS):
    """The one message of a run that cannot sign in."""
    run = world.run("apply", "full", "--cluster=c1", "--yes", *flags, env=env)
    labels = [line.partition(":")[0] for line in run.said.splitlines()]
    assert (run.code, labels in (["error"], ["error", "help"]), run.writes()) == (1, True, []), run.said
    assert [it for it in ("lastout::", "{", "Attempted:", "--aws-only") if it in run.said] == [], run.said
    return run.err


def test_a_helper_that_waits_for_a_person_runs_once_for_both_apis(world):
    machine, helper, starts = world.machine(), world.folder / "helper", world.folder / "starts"
    keys = json.dumps({"Version": 1, "AccessKeyId": world.key, "SecretAccessKey": world.secret})
    # Longer than the SDK waits for a provider, and than lastout waits for the first answer of either API.
    helper.write_text(f"#!/bin/sh\necho started >>{starts}\n/bin/sleep 11\necho {shlex.quote(keys)}\n")
    helper.chmod(0o755)
    configure(world, f"[profile key]\ncredential_process = {helper}\n")

    run = world.apply(retire(), "--profile=key", env=NO_KEYS | {"PATH": "/bin"})

    assert (run.code, starts.read_text(), machine.instance in run.items("done")) == (0, "started\n", True)
    assert (run.err.count("waiting for AWS credentials"), "unreachable" in run.err) == (1, False)


def test_an_expired_sso_session_is_said_at_once(world, serve):
    asked, cache = [], world.folder / ".aws/sso/cache"
    refusal = 401, {"x-amzn-ErrorType": "UnauthorizedException"}, b'{"message": "Session token not found or invalid"}'
    portal = serve(lambda request: asked.append(request.path) or refusal)
    env = NO_KEYS | {"AWS_ENDPOINT_URL_SSO": portal, "AWS_ENDPOINT_URL_SSO_OIDC": portal}
    place = f"sso_start_url = {START_URL}\nsso_region = eu-west-1"
    configure(
        world,
        f"[sso-session work]\n{place}\n[profile dev]\nsso_session = work\n{SSO_ROLE}\n"
        f"[profile chained]\nsource_profile = dev\nrole_arn = {ROLE}\n[profile revoked]\n{place}\n{SSO_ROLE}\n",
    )
    cache.mkdir(parents=True)
    for key, year in [("work", 2020), (START_URL, 2099)]:
        token = {"accessToken": "t", "expiresAt": f"{year}-01-01T00:00:00Z"}
        (cache / f"{hashlib.sha1(key.encode()).hexdigest()}.json").write_text(json.dumps(token))

    for profile, signs_in in [("dev", "dev"), ("chained", "dev"), ("revoked", "revoked")]:
        said = failure(world, f"--profile={profile}", env=env)
        assert commands(said.partition("help:")[2], "aws ") == [f"aws sso login --profile {signs_in}"]

    assert (len(asked), world.gateway.calls) == (1, [])
    assert max(run.ended - run.started for run in world.runs) < 10


def test_other_failures_name_their_cause_and_the_way_round(world):
    keys = f"aws_access_key_id = {world.key}\naws_secret_access_key = {world.secret}"
    configure(
        world,
        f"[profile me]\n{keys}\n[profile broken]\ncredential_process = /bin/false\n"
        "[profile console]\nlogin_session = arn:aws:iam::123456789012:user/me\n"
        f"[profile mfa]\nsource_profile = me\nrole_arn = {ROLE}\nmfa_serial = arn:aws:iam::123456789012:mfa/me\n",
    )
    denial = world.fail_aws("sts:AssumeRole", "AccessDenied", 403, message="me may not assume it")

    mfa = failure(world, "--profile=mfa")
    assert "`mfa_serial`" in mfa
    assert commands(mfa, "eval ") == ['eval "$(aws configure export-credentials --profile mfa --format env)"']

    denied = failure(world, "--profile=me", f"--role-arn={ROLE}")
    assert [it for it in ("AccessDenied: me may not assume it", f"{ROLE} trusts") if it not in denied] == []
    assert denial.hits == 2

    broken = failure(world, "--profile=broken", env=NO_KEYS | {"PATH": "/bin"})
    assert commands(broken, "aws ") == ["aws sts get-caller-identity --profile broken"]

    assert commands(failure(world, "--profile=console"), "aws ") == ["aws login --profile console"]

    unknown = failure(world, "--profile=nope")
    assert ("nope" in unknown, commands(unknown, "aws ")) == (True, ["aws configure list-profiles"])


def test_an_untrusted_certificate_names_the_variable_that_works(world, serve):
    authority = Authority(world.folder / "pki")
    env = {"AWS_ENDPOINT_URL": serve(world.gateway.answer, authority), "AWS_CA_BUNDLE": authority.ca}

    said = failure(world, env=env)

    assert [it for it in ("not trusted", "set SSL_CERT_FILE", "AWS_CA_BUNDLE") if it not in said] == []
    assert world.gateway.calls == []
    assert world.plan(retire(), env=env | {"SSL_CERT_FILE": authority.ca}).code == 0


def test_a_caller_without_an_access_entry_gets_the_commands_that_make_one(world, monkeypatch):
    aws, accepts, granted = AwsCli(world), world.plane.accepts_token, []
    role = world.cloud.iam.create_role(RoleName="teardown", Path="/ci/", AssumeRolePolicyDocument="{}")["Role"]["Arn"]

    # moto has no access entries.
    def create(call, _):
        granted.append((call.params["cluster"], json.loads(call.body)["principalArn"]))
        return call.ok()

    def associate(call, _):
        policy = json.loads(call.body)
        granted.append((call.params["child"], policy["policyArn"].rpartition("/")[2], policy["accessScope"]))
        return call.ok()

    monkeypatch.setattr(world.gateway.rules, "CreateAccessEntry", create, raising=False)
    monkeypatch.setattr(world.gateway.rules, "AssociateAccessPolicy", associate, raising=False)
    world.plane.accepts_token = lambda token: len(granted) == 2 and accepts(token)
    preview = ("plan", "full", "--cluster=c1", f"--role-arn={role}")

    said = shown(world, *preview, code=1)

    assert (said.count("401"), said.startswith("error: "), said.count("\nhelp: ")) == (1, True, 1), said
    assert "no access entry for arn:aws:sts::123456789012:assumed-role/teardown/lastout" in prose(said)
    for command in commands(said, "aws "):
        aws.paste(command)
    assert granted == [("c1", role), (role, "AmazonEKSClusterAdminPolicy", {"type": "cluster"})]
    assert world.run(*preview).code == 0
