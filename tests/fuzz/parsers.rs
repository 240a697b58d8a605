//! Feeds each input to the plan compiler, and each of its lines to the small parsers.
#![no_main]
#![allow(unused)]

#[path = "../../src/cause.rs"]
mod cause;
#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/plan/mod.rs"]
mod plan;
#[path = "../../src/k8s/provider_id.rs"]
mod provider_id;
#[path = "../../src/words.rs"]
mod words;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(source) = plan::Source::read("fuzz", Ok(bytes)) else { return };
    match plan::compile::<plan::sample::Sample>(&source) {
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
        let _ = (line.parse::<plan::Condition>(), line.parse::<plan::LabelSelector>());
    }
});
