"""Plan files as people save them, and the limits on them."""

import resource
import subprocess

import pytest

from lab.runs import BINARY

CLEAN = """version = 1

[cluster]
account = "012345678901"

[step.drain]
action = "drain-nodes"
max_grace = "90m"

[step.orphans]
action = "terminate-orphans"
after = ["drain"]
"""
INLINE = """version = 1
cluster = { account = "012345678901" }
step.drain = { action = "drain-nodes", max_grace = "90m" }
step.orphans = { action = "terminate-orphans", after = ["drain"] }
"""
DOTTED = """version = 1
cluster.account = '012345678901'
step.drain.action = 'drain-nodes'
step.drain.max_grace = '90m'
step.orphans.action = 'terminate-orphans'
step.orphans.after = ['drain',]
"""
SAME = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "tabs": CLEAN.replace(" = ", "\t=\t").replace("\naction", "\n\taction").encode(),
    "no final newline": CLEAN.rstrip().encode(),
    "inline tables": INLINE.encode(),
    "dotted keys": DOTTED.encode(),
    **{it: CLEAN.replace("90m", it).encode() for it in ("5400s", "1h30m", "1h 30m", "89m60s", "1.5h", "90 minutes")},
}
UNCLEAR = {
    "curly quotes": CLEAN.replace('"drain-nodes"', "\u201cdrain-nodes\u201d"),
    "needs a unit": CLEAN.replace('"90m"', "90"),
    "not a duration": CLEAN.replace('"90m"', '"90"'),
    "leading zero": CLEAN.replace('"012345678901"', "12345678901"),
    "leading zeros included": CLEAN.replace('"012345678901"', '"12345678901"'),
    "12 digits": CLEAN.replace('"012345678901"', "012345678901"),
    "carriage return alone": CLEAN.replace("\n", "\r"),
    "no-break space": CLEAN.replace("version =", "version\u00a0="),
    "Markdown fence": f"```toml\n{CLEAN}```\n",
    "YAML": "version: 1\nstep:\n  drain:\n    action: drain-nodes\n",
    "HCL": 'version = 1\nstep "drain" {\n  action = "drain-nodes"\n}\n',
    "JSON": '{"version": 1}',
}
STEP = '[step.s{}]\naction = "terminate-orphans"\n'
TOO_MUCH = {
    "bytes": (CLEAN + "#" * 2**20, "larger than 1 MiB"),
    "steps": ("version = 1\n" + "".join(map(STEP.format, range(1001))), "1000 is the most"),
    "values": ("a = [" + "{a=1}," * 170_000 + "]", "keys and values"),
    "one long key": (CLEAN + "a" * 10**6 + " = 1", "line 13: unknown key"),
    **{f"{depth} arrays": ("a = " + "[" * depth, "nested too deeply") for depth in (200, 40_000, 500_000)},
    **{f"{depth} tables": ("a." * depth + "a = 1", "nested too deeply") for depth in (200, 40_000, 500_000)},
}
MEMORY_CAP = 64 * 2**20


def validate(tmp_path, content, source="file"):
    (tmp_path / "plan.toml").write_bytes(content)
    return subprocess.run(
        [BINARY, "validate", "plan.toml" if source == "file" else "-"],
        input=content if source == "stdin" else b"",
        cwd=tmp_path,
        env={},
        capture_output=True,
        check=False,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
    )


def test_each_way_of_saving_gives_the_same_plan(world):
    """Through a preview, which shows the account that was pinned and the grace that was read."""
    world.pod("app/slow", world.machine(), terminationGracePeriodSeconds=7200)
    world.on_aws(
        "sts:GetCallerIdentity", lambda _, forward: (200, {}, forward()[2].replace(b"123456789012", b"012345678901"))
    )

    def preview(content):
        (world.folder / "plan.toml").write_bytes(content)
        return world.run("plan", world.folder / "plan.toml", "--cluster=c1").out

    clean = preview(CLEAN.encode())
    assert "gets `max_grace` (1h 30m)" in clean
    assert [name for name, content in SAME.items() if preview(content) != clean] == []


@pytest.mark.parametrize("cause", UNCLEAR)
def test_where_the_meaning_is_unclear_the_message_names_the_cause(tmp_path, cause):
    done = validate(tmp_path, UNCLEAR[cause].encode())
    assert (done.returncode, cause in done.stderr.decode()) == (2, True), done.stderr.decode()


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_its_mark_is_refused_with_the_way_to_save_it(tmp_path, encoding):
    done = validate(tmp_path, CLEAN.encode(encoding))
    assert done.returncode == 2
    assert all(words in done.stderr.decode() for words in ("byte-order mark", "save it as UTF-8"))


@pytest.mark.parametrize("source", ["file", "stdin"])
@pytest.mark.parametrize("excess", TOO_MUCH)
def test_a_plan_over_a_limit_is_refused_in_little_memory_and_few_words(tmp_path, excess, source):
    text, cause = TOO_MUCH[excess]
    done = validate(tmp_path, text.encode(), source)
    assert (done.returncode, len(done.stderr) < 2000) == (2, True), done.stderr[:300]
    assert cause in done.stderr.decode()


def test_a_plan_at_the_limits_is_read(tmp_path):
    chain = "".join(STEP.format(at) + (f'after = ["s{at - 1}"]\n' if at else "") for at in range(999))
    text = f'version = 1\n{chain}[step.drain]\naction = "drain-nodes"\n'
    assert validate(tmp_path, text.ljust(2**20, "#").encode()).returncode == 0
