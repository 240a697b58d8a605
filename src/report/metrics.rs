//! What `watch` tells Prometheus.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::document::{Fate, Outcome, Report};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    passes: Family<Labels, Counter>,
    last_pass: Gauge,
    terminated: Counter,
    items: Family<Labels, Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        let (passes, last_pass, terminated, items) = Default::default();
        let mut it = Self {
            registry: Registry::with_prefix("lastout"),
            passes,
            last_pass,
            terminated,
            items,
        };
        it.registry.register("passes", "Passes that have ended, by result", it.passes.clone());
        it.registry.register(
            "last_pass_timestamp_seconds",
            "When the last pass ended",
            it.last_pass.clone(),
        );
        it.registry.register(
            "terminated",
            "Instances that this process has terminated",
            it.terminated.clone(),
        );
        it.registry.register(
            "items",
            "Items that the last pass left, by step and status",
            it.items.clone(),
        );
        it
    }

    pub fn record(&self, pass: &Report, terminated: u64) {
        let has_failed =
            pass.error.is_some() || pass.steps.iter().any(|step| step.outcome == Outcome::Failed);
        self.passes
            .get_or_create(&vec![("result", if has_failed { "failed" } else { "ok" }.to_owned())])
            .inc();
        self.last_pass.set(pass.now.steady.as_second());
        self.terminated.inc_by(terminated);
        // A pass that could not look knows nothing new.
        for step in pass.steps.iter().filter(|_| pass.error.is_none()) {
            let name = step.name.replace(['\\', '"'], "_");
            for (status, fate) in [("remaining", Fate::Remaining), ("blocked", Fate::Blocked)] {
                let count = step.items.iter().filter(|item| item.status == fate).count();
                let labels = vec![("step", name.clone()), ("status", status.to_owned())];
                self.items.get_or_create(&labels).set(count.try_into().unwrap_or(i64::MAX));
            }
        }
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }
}
