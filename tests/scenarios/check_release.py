"""What `scripts/release` has put in `dist`. It takes a release build, so only `tests/check-release` runs it."""

import os
import subprocess

from test_action import ARCHIVE, Rehearsal, releases  # noqa: F401

from lab.runs import ROOT, Run


def test_the_action_installs_a_static_binary_that_tears_down_a_cluster(world, tmp_path, releases):  # noqa: F811
    # The action asks for the musl build, so this one goes by that name.
    built = f"lastout-{os.environ['RELEASE_TARGET']}.tar.gz"
    sums = (ROOT / "dist/SHA256SUMS").read_text().replace(ARCHIVE, "another").replace(built, ARCHIVE)
    releases.files = {ARCHIVE: (ROOT / "dist" / built).read_bytes(), "SHA256SUMS": sums.encode()}
    step = Rehearsal(tmp_path, releases.site.url, command="install", binary="")
    assert step.code == 0, step.said
    binary = step.outputs["binary"]

    headers = subprocess.check_output(["readelf", "--program-headers", "--dynamic", binary], text=True)
    assert "LOAD" in headers
    assert "INTERP" not in headers
    assert "NEEDED" not in headers

    world.stateful("app/db", world.machine())
    world.orphan()
    world.install_karpenter("alive")
    world.await_pods()
    # By name, since looking one up is what a static glibc may want a shared library for.
    env = {"AWS_ENDPOINT_URL": world.gateway.url.replace("127.0.0.1", "localhost")}
    arguments = [binary, "apply", "full", "--cluster=c1", "--yes", "--format=json"]
    run = Run(world, arguments, command="apply", env=env).wait()
    assert (run.code, run.report["totals"]["terminated"], world.cloud.has_cluster("c1")) == (0, 2, False)
