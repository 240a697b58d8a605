//! Scenarios for what a preview shows to a reviewer.

use lastout::{Format, Style};

use super::*;

/// Adds 100 nodes and 200 workloads. Returns the database's volume, and a protected instance.
fn large(world: &mut World) -> (String, String) {
    world.pool("batch");
    let machines: Vec<_> =
        (0..100).map(|at| world.machine_in(["default", "batch"][at % 2])).collect();
    for at in 0..199 {
        world.workload(
            "Deployment",
            &format!("team-{}/web-{at}", at % 25),
            &machines[at % 100],
            &[],
        );
    }
    world.install_karpenter(&base(), false);
    world.launch_resources("c1");
    world.exposed("Service", "app/web");
    world.node_group("system");
    world.thing(&machines[7].instance).is_protected = true;
    (
        world.with_volume("StatefulSet", "app/db", &machines[0], "Delete"),
        machines[7].instance.clone(),
    )
}

#[test]
fn a_large_preview_fits_a_page_with_lost_data_and_blockers_first() {
    let (it, (volume, protected)) = given(large);
    let report = it.preview("ephemeral").report.unwrap();
    for format in [Format::Text, Format::Markdown] {
        assert!(
            report.render(format, Style { lists_all: true, ..Style::default() }).lines().count()
                > 300
        );
        let text = report.render(format, Style::default());
        let place =
            |words: &str| text.find(words).unwrap_or_else(|| panic!("{words} is not in\n{text}"));
        let order = [
            "cluster c1",
            &volume,
            "10 GiB, claim app/db",
            &protected,
            "statefulset/app/db",
            "50 instances",
        ];
        assert!(text.lines().count() <= 60 && order.map(place).is_sorted(), "{text}");
    }
    assert!(report.items().count() > 300);
}

#[test]
fn a_preview_says_where_it_has_not_looked_for_termination_protection() {
    let (it, _) = given(|world| (0..400).map(|_| world.orphan()).count());
    assert!(
        it.preview("orphans")
            .exits(0)
            .warns(&["did not look at termination protection for", "instances"])
    );
    it.world().refuse("ec2:DescribeInstanceAttribute", 403, "UnauthorizedOperation");
    assert!(it.preview("orphans").exits(0).warns(&["did not look at termination protection: "]));
}

#[test]
fn a_volume_that_a_live_drain_takes_along_is_shown_as_lost() {
    let (it, volume) = given(|world| {
        let machine = world.machine();
        let volume = world.with_volume("Pod", "app/data", &machine, "Delete");
        world.set_owner(("PersistentVolumeClaim", "app/data"), ("Pod", "app/data"));
        volume
    });
    let preview = it.preview(&drain("pools = ['default']", ""));
    assert!(preview.items().any(|it| it.id == volume && it.data && it.status == Remaining));
}
