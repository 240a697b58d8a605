//! Feeds each input to the plan compiler, and each of its lines to the small parsers.
#![no_main]
#![allow(unused)]

#[path = "../../src/cause.rs"]
mod cause;
#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/item/mod.rs"]
mod item;
#[path = "../../src/labels.rs"]
mod labels;
#[path = "../../src/plan/mod.rs"]
mod plan;
#[path = "../../src/k8s/objects/provider_id.rs"]
mod provider_id;
#[path = "../../src/drain/select.rs"]
mod select;
#[path = "../../src/actions/shared/stage.rs"]
mod stage;
#[path = "../../src/words.rs"]
mod words;

/// All that `stage` needs of it.
mod leftovers {
    pub const SWEEP: &str = "sweep-leftovers";
}

use plan::{Catalogue, Definition, PlanKind, Requirement, Table};

/// The real actions' names and places, without the AWS SDK behind them.
#[derive(Clone)]
struct Sample;

const fn action(name: &'static str, stage: plan::Stage) -> Definition<Sample> {
    Definition::new(name, stage, |_, _| Sample)
}

impl Catalogue for Sample {
    type Common = ();

    const ACTIONS: &[&Definition<Self>] = &[
        &action("freeze", stage::OPEN),
        &action("delete-load-balancers", stage::OPEN),
        &action("delete-workloads", stage::OPEN),
        &action(stage::DRAIN_NODES, stage::OPEN)
            .live_if(|keys| keys.has("select"))
            .required(Requirement { leaves: "nodes", unless: Some("select") }),
        &action(stage::TERMINATE_ORPHANS, stage::OPEN)
            .live_if(|_| true)
            .required(Requirement { leaves: "orphans", unless: None }),
        &action("delete-volumes", stage::DRAINED),
        &action("remove-provisioners", stage::EMPTIED),
        &action("delete-karpenter", stage::EMPTIED),
        &action("delete-node-groups", stage::FINAL),
        &action("sweep-leftovers", stage::SWEEP).live_if(|_| true),
        &action("delete-cluster", stage::FINAL),
    ];
    const OPENING: &str = "freeze";
    const CLOSING: &str = "closing-check";
    const WHAT_TEARS_DOWN: &str = "a full drain";
    const WHAT_IS_LIVE: &str = "a selected drain";

    fn opening() -> Self {
        Self
    }

    fn closing(_: std::time::Duration) -> Self {
        Self
    }

    fn common_default(_: PlanKind) {}

    fn read_common((): &(), _: &mut Table<'_>, _: PlanKind) {}

    fn with_common(self, (): &()) -> Self {
        self
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(source) = plan::Source::read("fuzz", Ok(bytes)) else { return };
    // Its last line serves as a `--set` too.
    let sets: Vec<_> = source
        .text
        .lines()
        .last()
        .filter(|_| bytes.len() % 2 == 0)
        .map(str::to_owned)
        .into_iter()
        .collect();
    match plan::compile::<Sample>(&source, &sets) {
        Ok(plan) => {
            assert_eq!(plan.steps().count(), plan.graph.node_count(), "a cycle got through")
        }
        Err(invalid) => {
            let handler =
                miette::GraphicalReportHandler::new_themed(miette::GraphicalTheme::none());
            handler
                .render_report(&mut String::new(), &*invalid)
                .expect("a span lies outside the text");
        }
    }
    for line in source.text.lines() {
        let name = line.parse::<plan::ClusterRef>().map(|it| it.name.to_string());
        for filter in name.as_deref().into_iter().chain(provider_id::instance_id(line)) {
            assert!(!filter.is_empty() && !filter.contains(['*', '?']), "a pattern got through");
        }
        let _ = (line.parse::<select::Condition>(), line.parse::<plan::LabelSelector>());
    }
});
