//! Holds lastout to rule 12: what is still needed stays alive.

use std::collections::BTreeSet;

use lastout::Report;
use serde_json::Value;

use super::record::Promise;
use crate::model::{Actor, OPERATORS, Object, RETAIN, World, each, text};

impl World {
    /// The names of the workloads that run now, on a node that can be heard.
    pub fn running(&self) -> BTreeSet<String> {
        let heard = self.processes.values().filter(|it| self.kubelets[it.pod.node_name()].reports);
        let names = heard.map(|it| it.pod.label("app"));
        names.filter(|name| self.runs(name)).map(str::to_owned).collect()
    }

    /// Checks the destruction of something outside the cluster, by its operator.
    pub fn judge_loss_outside(&mut self, what: &str) {
        if let Actor::Lastout { run, .. } = self.actor
            && !self.judge.runs[run].terms.chooses("delete")
            && !self.judge.runs[run].terms.has("delete-resources")
        {
            self.rule(Promise::NeededStaysAlive, format!("{what} was destroyed unasked"));
        }
    }

    /// Checks a patch by which lastout may have cut a database loose from its object.
    pub(super) fn judge_abandoning(&mut self, run: usize, old: &Object, new: &Value) {
        let terms = &self.judge.runs[run].terms;
        let has_lost_its_finalizer = each(&old["metadata"]["finalizers"]).count()
            > each(&new["metadata"]["finalizers"]).count();
        let is_retained_now =
            old.annotation(RETAIN) != text(&new["metadata"]["annotations"][RETAIN]);
        // Under `destroy` the cluster goes in the same run, and the operator's node with it.
        let is_excused = terms.is_thaw
            || terms.is_a_destroy
            || terms.chooses("keep")
            || terms.forces_finalizers()
            || !self.ran_at_start(run, "ack");
        if old.kind == "DBInstance" && (has_lost_its_finalizer || is_retained_now) && !is_excused {
            self.rule(
                Promise::NeededStaysAlive,
                format!("{} was abandoned beside a living operator", old.id()),
            );
        }
    }

    /// Checks that a run which has ended well leaves nothing that a destroy would hang on by its
    /// doing, and names each database that stays.
    pub fn judge_needs(&mut self, run: usize, report: &Report) {
        let record = &self.judge.runs[run];
        let (terms, mut broken) = (&record.terms, Vec::new());
        if !record.had_api || terms.leaves_kubernetes_out || record.has_company {
            return;
        }
        let databases = self.databases.iter().filter(|_| terms.is_teardown);
        let is_known = |arn: &&String| {
            self.list("DBInstance")
                .iter()
                .any(|it| it["status"]["ackResourceMetadata"]["arn"] == **arn)
        };
        let was_listable = !report.summary.contains("custom resource")
            && (self.has_api() || terms.has("delete-cluster"));
        let unnamed = databases
            .filter(is_known)
            .filter(|arn| was_listable && !report.json_line().contains(*arn));
        broken.extend(unnamed.map(|arn| format!("{arn} stays, and is not named")));

        let was_stopped =
            |name: &str| self.has_api() && self.ran_at_start(run, name) && !self.can_run(name);
        for operator in OPERATORS.iter().filter(|it| was_stopped(it.name)) {
            // A plan without the step answers only for what a destroy is known to delete.
            let matters = |it: &Object| terms.has("finalize-resources") || it.kind == "DBInstance";
            let held = self
                .list(operator.kind)
                .into_iter()
                .filter(|it| it.has_finalizer(operator.finalizer) && matters(it));
            broken.extend(held.map(|it| {
                format!("{} would hang on an operator that the run has stopped", it.id())
            }));
        }
        let webhooks = self
            .list("ValidatingWebhookConfiguration")
            .into_iter()
            .map(|it| (it["webhooks"][0]["clientConfig"]["service"].clone(), it));
        let apis =
            self.list("APIService").into_iter().map(|it| (it["spec"]["service"].clone(), it));
        let dead =
            webhooks.chain(apis).filter(|(service, _)| was_stopped(&self.backend_of(service)));
        broken.extend(
            dead.filter(|_| terms.may_remove_webhooks())
                .map(|(_, it)| format!("{} has lost its backend to the run", it.id())),
        );
        for what in broken {
            self.rule(Promise::NeededStaysAlive, what);
        }
    }

    fn ran_at_start(&self, run: usize, name: &str) -> bool {
        self.judge.runs[run].running.contains(name) && !self.crashed.contains(name)
    }

    /// Whether the workload `app/NAME` runs, or has a node to start on.
    fn can_run(&self, name: &str) -> bool {
        self.get("Deployment", &format!("app/{name}")).is_some_and(|workload| {
            let pod = Object {
                kind: "Pod",
                path: String::new(),
                value: workload["spec"]["template"].clone(),
                text: std::sync::OnceLock::new(),
            };
            self.runs(name) || self.list("Node").iter().any(|node| Self::fits(&pod, node))
        })
    }
}
