"""What a run leaves behind for the next one, and for whoever follows its advice."""

import json
import re
import shlex
import signal

from lab.dns import Zone, install_external_dns
from lab.permissions import enforce_policy, enforce_role
from lab.runs import retire, with_also


def test_a_retained_volume_outlasts_the_printed_rerun_and_goes_only_on_request(world):
    remains = world.remains
    retained = world.volume("app/ledger", "Retain", tags=remains.csi_tags())
    snapshot = remains.snapshot()
    world.cloud.tag(snapshot, {"lastout.sh/keep": "audit"})
    world.bystanders |= {retained, snapshot}
    plan = with_also("ephemeral", "volumes", "snapshots")
    printed = ("iam-policy", world.plan_file(plan))
    denied = enforce_policy(world, json.loads(world.run(*printed, "--cluster=c1").out))
    enforce_role(world, json.loads(world.run(*printed, "--rbac").out))
    first = world.start("apply", world.plan_file(plan), "--cluster=c1", "--yes")

    def cancel(_, forward):
        first.process.send_signal(signal.SIGTERM)
        return forward()

    world.on_aws("eks:DeleteCluster", cancel, times=1)
    _, *rerun = shlex.split(re.search("To go on: (.*)", first.wait().said)[1])
    second = world.run(*rerun, "--format=json")

    assert (second.code, denied, world.arn in " ".join(rerun)) == (0, [], True)
    assert {retained, snapshot} <= second.items("kept").keys()
    assert all(map(world.cloud.exists, [retained, snapshot]))

    world.bystanders -= {retained, snapshot}
    assert world.apply(with_also("ephemeral", "volumes", "snapshots", "retained")).code == 0
    assert not any(map(world.cloud.exists, [retained, snapshot]))


def test_the_command_for_a_record_that_stays_removes_it(world):
    zone, balancer = Zone(world), world.leftovers.balancer("network", "app/web")
    install_external_dns(world, world.base, "--policy=upsert-only", "--txt-owner-id=c1")
    host = zone.publish("web", balancer)
    world.may_stay.update(zone.ids(host))

    run = world.apply("full")

    *_, zone_id, _, batch = shlex.split(re.search("`(aws route53 .*)`", run.items("kept")[host])[1])
    world.cloud.route53.change_resource_record_sets(HostedZoneId=zone_id, ChangeBatch=json.loads(batch))
    assert (run.code, list(filter(world.cloud.exists, zone.ids(host)))) == (0, [])


def test_after_a_thaw_a_server_side_apply_may_change_the_limit(world):
    def apply_as_helm(cpu):
        pool = world.kube.get("NodePool", "default")
        body = {key: pool[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": {"name": "default"}}
        body["spec"]["limits"] = {"cpu": cpu}
        body["spec"].setdefault("disruption", {})["budgets"] = [{"nodes": cpu}]
        path = world.kube.path("NodePool", "default") + "?fieldManager=helm" + ("&force=true" if cpu == "10" else "")
        world.kube.call("PATCH", path, body, content_type="application/apply-patch+yaml")

    apply_as_helm("10")
    assert [world.apply(retire()).code, world.run("thaw", "--cluster=c1").code] == [0, 0]

    apply_as_helm("20")

    assert world.kube.get("NodePool", "default")["spec"]["limits"] == {"cpu": "20"}
