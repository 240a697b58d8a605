"""Dead webhooks are removed where the plan allows it. A live one is never overridden."""

import pytest

from lab.plumbing import until
from lab.runs import bare, retire, steps

CONFIGURATIONS = "ValidatingWebhookConfiguration"


@pytest.mark.flavour("v1", "v1beta1", "v1alpha5")
def test_karpenters_dead_webhook_is_removed_once_it_blocks_a_write(world):
    world.machine()
    world.dead_webhook("validation.webhook.karpenter.sh", ["*"], ["UPDATE"], groups=["karpenter.sh"])
    world.dead_webhook("vingress.elbv2.k8s.aws", ["ingresses"])

    run = world.apply(bare())

    assert run.code == 0
    assert "webhook/validation.webhook.karpenter.sh" in run.items("done")
    assert world.kube.names(CONFIGURATIONS) == ["vingress.elbv2.k8s.aws"]


def test_another_dead_webhook_goes_only_by_name_and_a_live_denial_stands(world):
    free, denied = world.machine(), world.machine()
    world.pod("kube-system/web", free)
    world.pod("kube-system/precious", denied)
    world.dead_webhook("dead.example.com", ["pods"])
    world.denying_webhook("live.example.com", ["pods"], denied="precious")
    world.keep(CONFIGURATIONS, "live.example.com")

    unasked = world.apply(retire())
    assert (unasked.code, world.aws_writes()) == (1, [])
    assert 'remove_dead_webhooks = ["dead.example.com"]' in unasked.items("blocked")[free.instance]

    asked = world.apply(retire(head='[defaults]\nremove_dead_webhooks = ["dead.example.com", "live.example.com"]'))
    assert asked.code == 1
    assert asked.items("done").keys() >= {"webhook/dead.example.com", free.instance}
    assert "not this one" in asked.items("blocked")[denied.instance]


def test_a_failing_webhook_that_has_a_backend_is_not_dead(world):
    world.machine()
    service = world.dead_webhook("validation.webhook.karpenter.sh", ["nodepools"])
    # The API server calls the Service's own address, never this one.
    labels = {"kubernetes.io/service-name": service.split("/")[1]}
    world.kube.create(
        "EndpointSlice", service, meta={"labels": labels}, addressType="IPv4", endpoints=[{"addresses": ["192.0.2.1"]}]
    )
    world.keep(CONFIGURATIONS, "validation.webhook.karpenter.sh")

    run = world.apply(retire(head="[defaults]\nretries = 2\nremove_dead_webhooks = true"))

    assert run.code == 1
    assert "failed calling webhook" in run.items("blocked")["nodepool/default"]


def test_a_live_plan_only_reports_a_dead_webhook(world):
    machine = world.machine()
    world.dead_webhook("validation.webhook.karpenter.sh", ["nodes"])
    world.keep(CONFIGURATIONS, "validation.webhook.karpenter.sh")

    run = world.apply(steps("drain-nodes", drain_nodes='select.pools = ["default"]'))

    assert "has no backend" in run.items("blocked")[machine.instance]


@pytest.mark.flavour("conversion")
@pytest.mark.parametrize("stored_as", ["v1", "v1beta1"])
def test_a_dead_conversion_webhook(world, stored_as):
    """An object that was last written before the upgrade is still stored in the old version."""
    world.machine()
    key = "/registry/karpenter.sh/nodepools/default"
    world.plane.rewrite(key, lambda pool: pool.update(apiVersion=f"karpenter.sh/{stored_as}"))
    if stored_as != "v1":
        path = world.kube.path("NodePool")
        until(lambda: not world.kube.call("GET", path, tolerate=[429, 500, 504]), "the pools to become unreadable")
        assert "more may go than is listed" in world.plan(bare()).out

    run = world.apply(bare())

    assert run.code == 0
    assert ("webhook/nodepools.karpenter.sh" in run.items("done")) == (stored_as != "v1")
    assert world.kube.names("NodePool") == world.kube.names("NodeClaim") == []
