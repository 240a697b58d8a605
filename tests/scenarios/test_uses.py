"""What a neighbour uses, and what a group holds, as AWS's own answers show it."""


def test_a_teardown_leaves_a_balancer_of_its_name_that_serves_a_neighbour(world):
    balancer = world.leftovers.balancer("network", "shop/web", with_object=False)
    world.cloud.elbv2.register_targets(TargetGroupArn=balancer.target_group, Targets=[{"Id": world.neighbour}])
    world.bystanders.update(balancer.ids)

    run = world.apply("full")

    assert (run.code, world.cloud.has_cluster("c1")) == (0, False)
    assert [it for it in balancer.ids if world.neighbour not in run.items("kept").get(it, "")] == []


def test_a_group_with_a_protected_member_is_blocked(world):
    group, protected, other = world.leftovers.scaling_group(members=2)
    world.cloud.protect(protected)

    run = world.apply("full")

    assert (run.code, protected in run.items("blocked")[group]) == (1, True)
    assert all(map(world.cloud.exists, [group, protected, other]))
