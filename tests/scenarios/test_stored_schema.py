"""A reader that was written for `released/report.schema.json`, which never changes, can read today's reports."""

import json

import jsonschema

from lab.runs import ROOT, retire

STORED = json.loads((ROOT / "tests/scenarios/released/report.schema.json").read_text())


def test_todays_reports_fit_the_stored_schema(world):
    world.create_cluster({"env": "ci"})
    held = world.machine()
    world.cloud.protect(held.instance)
    world.deployment("app/web", world.machine())
    world.volume("app/kept", "Retain")

    def run(*arguments):
        return world.run(*arguments, "--format=json")

    runs = [run("validate", "full"), run("validate", "missing.toml"), world.plan("full"), world.apply(retire())]
    runs += [run("explain", "--cluster=c1", held.node), run("verify", "--cluster=c1"), run("thaw", "--cluster=c1")]
    world.cloud.protect(held.instance, False)
    runs += [world.apply("terraform"), run("reap", world.plan_file("full"), "--tag=env=ci", "--yes"), run("scan")]

    for report in (it.report for it in runs):
        jsonschema.validate(report, STORED)
    # An empty part would fit any schema.
    parts = ("target", "scanned", "plan", "steps", "clusters", "reaped", "machines", "vpc", "error", "advice")
    assert [part for part in parts if not any(it.report.get(part) for it in runs)] == []
