"""A plan's programs reach no other cluster, show no secret, do not outlive lastout, and cannot exhaust it."""

import base64
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from test_programs import PATH, ROLE, cause, extending, is_running, step

from lab.manual import DOCS, fenced
from lab.plumbing import Server, stamp, until
from lab.runs import retire

# Prints the secrets that it can find, in every way that a careless program might, and records them.
BLABBER = r"""
import base64, json, os, pathlib, sys, textwrap, time, urllib.parse
config = json.loads(pathlib.Path(os.environ["KUBECONFIG"]).read_text())
user = config["users"][0]["user"]
secrets = [os.environ.get(f"AWS_{it}") for it in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")]
secrets += [user.get("token"), user.get("client-key-data")]
secrets += [it["value"] for it in user.get("exec", {}).get("env", [])]
if "client-key-data" in user:
    secrets.append(base64.b64decode(user["client-key-data"]).decode())
if "HTTPS_PROXY" in os.environ:
    password = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"]).password
    secrets += [password, urllib.parse.unquote(password)]
if "tokenFile" in user:
    file = pathlib.Path(user["tokenFile"])
    secrets.append(file.read_text())
    pathlib.Path(sys.argv[1]).touch()
    while file.read_text() == secrets[-1]:
        time.sleep(0.2)
    secrets.append(file.read_text())
secrets = list(filter(None, secrets))
pathlib.Path(sys.argv[1]).write_text(json.dumps(secrets))
for secret in secrets:
    print(secret, json.dumps(secret), urllib.parse.quote(secret, safe=""), secret[:-3] * (len(secret) > 20))
    print(base64.b64encode(f"user:{secret}".encode()).decode() * (len(secret) > 20))
    print(*textwrap.wrap(secret, 30), sep="\n")
    for room in (1, 6, 11, 12, 20):
        print("." * (4096 - room) + secret)
    for half in (secret[:5], secret[5:] + "\n"):
        print(half, end="", flush=True)
        time.sleep(0.05)
for secret in secrets[-4:]:
    print("." * 184 + secret.replace("\n", ""))
sys.exit("the end is plain")
"""
# One child ignores SIGTERM, and one has left the group. The bounded sleeps let all end even if lastout fails to.
SCATTERED = """
(trap '' TERM; exec sleep 200) &
stubborn=$!
stray=$(setsid sleep 200 >/dev/null 2>&1 & echo $!)
echo "$$ $stubborn $stray $PPID $KUBECONFIG" >"$0.part" && mv "$0.part" "$0"
"""
# As the real one does, it exits 0 however the backup has ended.
VELERO = """#!/bin/sh
case $2 in
create) [ ! -e "$HOME/$3" ] && echo "$PHASE" >"$HOME/$3" && echo "Backup completed with status: $PHASE." ;;
get) [ -e "$HOME/$3" ] && printf 'kind: Backup\\nstatus:\\n  phase: %s\\n' "$(cat "$HOME/$3")" ;;
esac
"""


def only(*steps):
    return "version = 1\n" + "".join(steps)


@pytest.mark.parametrize("cluster", ["active", "gone"])
def test_a_program_reaches_no_other_cluster(world, cluster):
    world.helm_install("karpenter/karpenter")
    calls, seen = [], world.folder / "seen"
    runners = Server(lambda request: calls.append(request.path) or (404, {}, b"{}"))
    world.closers.append(runners.close)
    config = world.folder / ".kube/config"
    config.parent.mkdir(exist_ok=True)
    config.write_text(world.plane.kubeconfig("runners", runners.url).read_text())
    ways = dict.fromkeys(("KUBERNETES_MASTER", "HELM_KUBEAPISERVER", "KUBE_HOST", "K8S_AUTH_HOST"), runners.url)
    ways |= dict.fromkeys(("KUBE_CONFIG_PATH", "KAPP_KUBECONFIG"), config)
    ways |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": runners.server_port}
    script = 'env >"$0.env"; cp "$KUBECONFIG" "$0.config"; helm list --all-namespaces --short >"$0"'
    if cluster == "gone":
        world.orphan()
        world.delete_cluster()

    run = world.apply(extending("orphans", step("helm", ["sh", "-c", script, seen], retries=0)), env=PATH | ways)

    assert calls == []
    assert (run.outcome("helm"), seen.read_text()) == (("failed", "") if cluster == "gone" else ("done", "karpenter\n"))
    given = dict(line.partition("=")[::2] for line in seen.with_suffix(".env").read_text().splitlines())
    assert (given.keys() & ways.keys(), given["KUBERC"]) == (set(), "off")
    # Only where a kubeconfig has no context does a client turn to the service account of its pod.
    assert yaml.safe_load(seen.with_suffix(".config").read_text())["current-context"] == "c1"


def blab(world, *flags, env=None, meanwhile=lambda _: None):
    """Runs BLABBER, checks that no output holds twelve characters in a row of a secret, and returns the secrets."""
    script, record, journal, summary = (world.folder / it for it in ("blab.py", "record", "journal", "summary"))
    script.write_text(BLABBER)
    github = {"GITHUB_ACTIONS": "true", "RUNNER_TEMP": world.folder, "GITHUB_STEP_SUMMARY": summary}
    plan = only(step("blab", [sys.executable, "-u", script, record], retries=0, timeout="2m"))
    run = world.start_apply(plan, f"--events={journal}", "-vv", *flags, env=github | (env or {}))
    meanwhile(record)

    assert run.wait().code == 1
    secrets = json.loads(record.read_text())
    for text in (run.out, run.err, journal.read_text(), summary.read_text()):
        assert "the end is plain" in text
        for secret in secrets:
            encoded = base64.b64encode(f"user:{secret}".encode()).decode()[8:-4]
            for form in (secret, encoded) if len(secret) > 20 else (secret,):
                stretches = {form[at : at + 12] for at in range(max(len(form) - 11, 1))}
                assert [it for it in stretches if it in text] == []
    # Where a line is cut, not even the first characters of a secret show.
    assert set(re.findall(r"\| \.{4000,}(.)", run.err)) <= {"*", "."}
    return secrets


def test_no_output_holds_the_keys_a_renewed_token_or_a_proxys_password(world):
    def short_lived(_, forward):
        status, headers, body = forward()
        return status, headers, re.sub(rb"(?<=<Expiration>)[^<]*", stamp(-70).encode(), body)

    world.on_aws("sts:AssumeRole", short_lived)
    proxy = Server(lambda _: (502, {}, b""))
    world.closers.append(proxy.close)
    env = {"HTTPS_PROXY": proxy.url.replace("//", "//ci:s3%2Fcr3t@"), "NO_PROXY": "127.0.0.1"}

    assert len(set(blab(world, f"--role-arn={ROLE}", env=env))) == 7


@pytest.mark.parametrize("way", ["token", "key", "file", "plugin"])
def test_no_output_holds_the_credentials_of_a_kubeconfig(world, way):
    token, file, authority = "impostor", world.folder / "token", world.plane.authority
    file.write_text(token)
    credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}}
    plugin = {"apiVersion": credential["apiVersion"], "command": "/bin/echo", "args": [json.dumps(credential)]}
    pems = {"client-certificate-data": authority.cert, "client-key-data": authority.key}
    user = {
        "token": {"token": token},
        "key": {"token": token} | {key: base64.b64encode(it.read_bytes()).decode() for key, it in pems.items()},
        "file": {"tokenFile": str(file)},
        "plugin": {"exec": plugin | {"env": [{"name": "VAULT_TOKEN", "value": "hvs.0123456789abcdefXYZ"}]}},
    }[way]

    def rotate(record):
        if way == "file":
            until(record.exists, "the program to read the token")
            file.with_suffix(".new").write_text("Zq81-a-rotated-token-77Xw")
            file.with_suffix(".new").rename(file)

    secrets = blab(world, "--kubeconfig", world.plane.kubeconfig("tunnel", user=user), meanwhile=rotate)

    assert len(secrets) == {"token": 3, "key": 5, "file": 4, "plugin": 3}[way]


def test_a_program_cannot_show_the_keys_that_an_earlier_one_has_logged(world):
    log = world.folder / "log"
    first = step("first", ["sh", "-c", 'echo "key=$AWS_SECRET_ACCESS_KEY" >"$0"', log])
    second = step("second", ["cat", log], after=["first"])

    run = world.apply(only(first, second), f"--role-arn={ROLE}", env=PATH)

    assert (run.code, "| key=***\n" in run.err, log.read_text().strip() in run.said) == (0, True, False)


@pytest.mark.parametrize("ending", ["lastout is killed", "its group is killed", "the program exits"])
def test_nothing_of_a_program_outlives_lastout(world, ending):
    record = world.folder / "record"
    script = f"PATH={os.defpath}\n{SCATTERED}" + "wait" * (ending != "the program exits")
    run = world.start_apply(only(step("backup", ["/bin/sh", "-c", script, record])), start_new_session=True)
    *pids, config = until(lambda: record.exists() and record.read_text(), "the program").split()
    try:
        if ending != "the program exits":
            assert all(map(is_running, pids)) and Path(config).with_name("token").exists()
            (os.kill if ending == "lastout is killed" else os.killpg)(run.process.pid, signal.SIGKILL)

        assert run.wait().code == (0 if ending == "the program exits" else -signal.SIGKILL)
        until(lambda: not any(map(is_running, pids)), "the program, its children and its watchdog to end", 20)
        assert not Path(config).parent.exists()
    finally:
        for pid in filter(is_running, pids):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)


def test_lastout_does_the_work_of_a_watchdog_that_is_killed(world):
    record = world.folder / "record"
    script = 'echo "$$ $PPID $KUBECONFIG" >"$0.part" && mv "$0.part" "$0"; exec sleep 200'
    run = world.start_apply(only(step("backup", ["sh", "-c", script, record])), env=PATH)
    program, watchdog, config = until(lambda: record.exists() and record.read_text(), "the program").split()

    os.kill(int(watchdog), signal.SIGKILL)

    assert (run.wait().code, Path(config).parent.exists()) == (1, False)
    assert "watchdog" in cause(run, "backup")
    until(lambda: not is_running(program), "the program to end", 20)


@pytest.mark.parametrize("phase", ["Failed", "PartiallyFailed", "Completed"])
def test_the_manuals_backup_holds_the_teardown_unless_it_has_completed(world, phase):
    machine, tools = world.machine(), world.folder / "tools"
    world.cloud.eks_state.clusters["c1"].tags["env"] = "ci"
    tools.mkdir()
    (tools / "velero").write_text(VELERO)
    (tools / "velero").chmod(0o755)
    _, plan = fenced(DOCS / "reference/plans.md")[0]
    env = {"PATH": f"{tools}:{os.defpath}", "PHASE": phase}

    run = world.apply(plan, env=env)

    is_held = phase != "Completed"
    assert (run.code, world.cloud.exists(machine.instance), world.cloud.has_cluster("c1")) == (is_held,) * 3
    if is_held:
        # The backup exists now, which must not pass for its success.
        assert (world.apply(plan, env=env).code, world.aws_writes()) == (1, [])


@pytest.mark.parametrize("flood", ["lines", "one line"])
def test_a_flood_of_output_does_not_pile_up_behind_a_stopped_terminal(world, flood):
    record = world.folder / "record"
    source = "yes " + "x" * 2000 if flood == "lines" else "tr '\\0' x </dev/zero"
    script = f'{source} | head -c 60000000; touch "$0"; exec sleep 200'
    plan = only(step("flood", ["sh", "-c", script, record], timeout="10m"))
    master, slave = os.openpty()
    world.closers += [lambda: os.close(master), lambda: os.close(slave)]
    run = world.start_apply(plan, env=PATH | {"TERM": "xterm"}, stderr=slave)

    until(record.exists, "60 MB of output", 300)

    status = Path("/proc", str(run.process.pid), "status").read_text()
    run.process.send_signal(signal.SIGTERM)
    assert run.wait().code == 143
    assert int(re.search(r"RssAnon:\s*(\d+) kB", status)[1]) < 50_000


def test_a_file_that_is_too_large_is_refused_by_name(world):
    world.spare(world.machine())
    large, pipe = world.folder / "large", world.folder / "pipe"
    with large.open("w") as file:
        file.truncate(9 << 20)
    os.mkfifo(pipe)

    def naming(name, file):
        return ["--kubeconfig", world.plane.kubeconfig(name, user={"tokenFile": str(file)})]

    for flags, env, said in [
        (["--kubeconfig", large], {}, "larger than 8 MiB"),
        (naming("large", large), {}, "larger than 1 MiB"),
        (naming("pipe", pipe), {}, "not a regular file"),
        ([], {"AWS_CONFIG_FILE": large}, "larger than 8 MiB"),
        ([], {"AWS_WEB_IDENTITY_TOKEN_FILE": large}, "larger than 1 MiB"),
    ]:
        run = world.apply(retire(), *flags, env=env)
        assert (run.code, said in run.report["error"]["message"]) == (2, True), run.err
        assert str(world.folder) in run.report["error"]["message"]


@pytest.mark.parametrize(("padding", "code"), [(0, 0), (8 << 20, 2)])
def test_a_kubeconfig_may_come_through_a_pipe_up_to_its_limit(world, padding, code):
    text = world.plane.kubeconfig("tunnel", user={}).read_bytes() + b"\n" * padding
    run = world.start_apply(retire(), "--kubeconfig=/dev/stdin", stdin=subprocess.PIPE)
    with contextlib.suppress(BrokenPipeError), run.process.stdin as pipe:
        pipe.write(text)
    assert (run.wait().code, "larger than 8 MiB" in run.said) == (code, bool(padding))
