//! What `watch` tells Prometheus.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::document::{Fate, Outcome, Report};

type Labels = Vec<(&'static str, String)>;

/// The counters and gauges that `watch` serves to Prometheus.
#[derive(Clone, Default)]
pub struct Metrics {
    passes: Family<Labels, Counter>,
    last_pass: Gauge,
    terminated: Counter,
    items: Family<Labels, Gauge>,
}

impl Metrics {
    /// Takes in a pass that has ended, and the number of instances that it has terminated.
    pub fn record(&self, pass: &Report, terminated: u64) {
        let has_failed =
            pass.error.is_some() || pass.steps.iter().any(|step| step.outcome == Outcome::Failed);
        let result = if has_failed { "failed" } else { "ok" };
        self.passes.get_or_create(&vec![("result", result.to_owned())]).inc();
        self.last_pass.set(pass.now.steady.as_second());
        self.terminated.inc_by(terminated);
        // A pass that could not read knows nothing new.
        for step in pass.steps.iter().filter(|_| pass.error.is_none()) {
            let name = step.name.replace(['\\', '"'], "_");
            for (status, fate) in [("remaining", Fate::Remaining), ("blocked", Fate::Blocked)] {
                let count = step.items_with(fate).count();
                let labels = vec![("step", name.clone()), ("status", status.to_owned())];
                self.items.get_or_create(&labels).set(count.try_into().unwrap_or(i64::MAX));
            }
        }
    }

    pub fn render(&self) -> String {
        let Self { passes, last_pass, terminated, items } = self.clone();
        let mut registry = Registry::with_prefix("lastout");
        registry.register("passes", "Passes that have ended, by result", passes);
        registry.register("last_pass_timestamp_seconds", "When the last pass ended", last_pass);
        registry.register("terminated", "Instances that this process has terminated", terminated);
        registry.register("items", "Items that the last pass left, by step and status", items);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &registry);
        text
    }
}
