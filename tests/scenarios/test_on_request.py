"""What goes only if `also` asks for it, and the flags by which a caller narrows a run."""

import json

from lab.dns import Zone, install_external_dns
from lab.permissions import enforce_policy, enforce_role
from lab.plumbing import free_port
from lab.remains import EKSCTL_CLUSTER
from lab.runs import retire, with_also

EVERYTHING = ("volumes", "snapshots", "log-groups", "dns-records", "oidc-provider")


def test_also_takes_each_kind_in_its_turn_with_what_iam_policy_prints(world):
    remains, make, zone = world.remains, world.leftovers, Zone(world)
    ours, theirs = make.balancer("network", "app/web"), make.balancer("network", "app/web", "c2")
    make.controller_is_alive, txt = True, "owner-cname-{}"
    flags = ("--policy=upsert-only", "--interval=1s", "--txt-owner-id=c1", "--txt-prefix=owner-")
    install_external_dns(world, world.base, *flags)
    host = zone.publish("web", ours, txt=txt)
    goes = [
        world.stateful("app/db", world.machine()),
        remains.csi_volume(),
        remains.snapshot(),
        remains.oidc_provider(),
        *remains.log_groups(),
        host,
    ]
    capability = remains.capability()
    retained, attached = world.volume("app/ledger", "Retain", tags=remains.csi_tags()), remains.csi_volume()
    world.cloud.attach_volume(attached, world.neighbour, "f")
    # A backup tool's, which has copied its volume's tags.
    backup = remains.snapshot(tags=remains.csi_tags())
    # The owner's id is shared, so only the target tells; and one that a person made.
    strangers = [zone.publish("shop", theirs, txt=txt), zone.publish("by-hand", ours, owner=None)]
    world.bystanders |= {retained, attached, backup, *(it for name in strangers for it in zone.ids(name))}
    remains.twins(remains.csi_volume, remains.snapshot, remains.log_groups, remains.oidc_provider)
    plan = with_also("full", *EVERYTHING)
    printed = ("iam-policy", world.plan_file(plan))
    denied = enforce_policy(world, json.loads(world.run(*printed, "--cluster=c1").out))
    enforce_role(world, json.loads(world.run(*printed, "--rbac").out))
    # A last backup, made while the run is under way.
    late = []
    world.on_aws("eks:DeleteCluster", lambda _, forward: late.append(remains.snapshot(age=0)) or forward(), times=1)

    preview, run = world.plan(plan), world.apply(plan)

    assert (run.code, denied) == (0, [])
    assert list(filter(world.cloud.exists, goes + zone.ids(host))) == []
    assert set(goes) - preview.items("remaining").keys() == {*goes, capability} - run.items("done").keys() == set()
    assert {retained, attached, strangers[1], *late} - run.items("kept").keys() == set()
    gone_at = world.aws_calls("eks:DeleteCluster")[-1].time + world.cloud.deletion_seconds
    deletes = ("DeleteVolume", "DeleteSnapshot", "DeleteLogGroup", "DeleteOpenIDConnectProvider")
    assert [it.name for it in world.aws_writes() if it.action in deletes and it.time < gone_at] == []
    # A record's only proof is its balancer, which the controller deletes with the Service.
    (service,) = world.kube_writes("delete", "services")
    assert world.aws_calls("route53:ChangeResourceRecordSets")[-1].time < service.time


def test_also_waits_for_a_living_cluster_and_clears_a_long_deleted_one(world):
    remains, zone = world.remains, Zone(world)
    balancer = world.leftovers.balancer("network", "app/web", with_object=False)
    host = zone.publish("web", balancer)
    goes = [remains.csi_volume(), remains.snapshot(), *remains.log_groups(), *zone.ids(host), *balancer.ids]
    goes.append(remains.oidc_provider(tags={EKSCTL_CLUSTER: "c1"}))
    remains.twins(
        remains.csi_volume,
        remains.snapshot,
        remains.log_groups,
        lambda it: remains.oidc_provider(it, {EKSCTL_CLUSTER: it}),
        lambda it: zone.ids(zone.publish(it, world.leftovers.balancer("network", "app/web", it))),
    )
    world.bystanders |= {
        # Of a namesake in another region.
        remains.oidc_provider_at("https://oidc.eks.us-east-1.amazonaws.com/id/0", {EKSCTL_CLUSTER: "c1"}),
        remains.log_group("/aws/eks/c1/cluster-audit-copy"),
        world.ebs_volume(tags={"kubernetes.io/cluster/c1": "owned"}),
    }
    plan = with_also("orphans", *EVERYTHING)

    early = world.apply(plan)
    assert (early.code, early.writes()) == (0, [])

    world.delete_cluster()
    assert world.plan(plan).warnings("no tag", "Retain")
    run = world.apply(plan)

    assert (run.code, list(filter(world.cloud.exists, goes))) == (0, [])


def test_a_read_that_fails_is_a_warning_unless_also_asked_for_its_kind(world):
    world.bystanders.update([world.remains.snapshot(), *world.remains.log_groups()])
    world.fail_aws("ec2:Describe(Snapshots|VpcEndpoints)", "UnauthorizedOperation", 403)
    world.fail_aws("iam:.*OpenID.*|route53:.*", "AccessDenied", 403)
    # As in a VPC with no endpoint for either: one refuses the connection, and one never answers.
    env = {"AWS_ENDPOINT_URL_CLOUDWATCH_LOGS": f"http://127.0.0.1:{free_port()}"}
    silence = world.on_aws("cloudformation:.*", world.hang)

    run = world.apply("full", env=env)

    assert (run.code, world.cloud.has_cluster("c1")) == (0, False)
    assert [it for it in ("snapshots", "log groups", "stacks") if not run.warnings("did not look at", it)] == []
    waits = silence.hits
    silence.lift()
    verify = world.run("verify", f"--cluster={world.arn}", "--format=json", env=env)
    assert (verify.code, any("did not look at" in it for it in verify.report["warnings"])) == (0, True)
    # The name's only traces are among what cannot be read.
    by_name = world.run("verify", "--cluster=c1", env=env)
    assert (by_name.code in (0, 3), "log groups" in by_name.said) == (True, True)

    asked = world.apply(with_also("orphans", "snapshots"))
    assert (asked.code, "UnauthorizedOperation" in asked.said) == (1, True)
    assert waits == 1, "the run waited again for a service that it had found silent"


def test_a_required_tag_arms_a_run_and_an_external_id_reaches_sts(world):
    world.machine()
    flags = ("--require-tag=teardown=armed", "--role-arn=arn:aws:iam::123456789012:role/ci", "--external-id=team-7")
    tags = world.cloud.eks_state.clusters["c1"].tags
    tags["teardown"] = "no"

    refused = world.apply(retire(), *flags)
    assert (refused.code, refused.writes(), "teardown" in refused.report["error"]["message"]) == (3, [], True)

    tags["teardown"] = "armed"
    assert world.apply(retire(), *flags).code == 0
    assert {it.params.get("ExternalId") for it in world.aws_calls("sts:AssumeRole")} == {"team-7"}
