//! `delete-workloads`. It does not wait for pods: the drain does.

use std::rc::Rc;

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::json;

use crate::engine::{Failures, Fault, Findings, Pass, Step, Task};
use crate::k8s::{Controller, Kind, Meta, Object, Pod, PodSpec, gitops, kind};
use crate::plan::{Stage, key};
use crate::steps::data::{AFTER_SAVING, save_volumes};
use crate::steps::permissions::SAVING;
use crate::steps::removal::{IfHeld, Removal};
use crate::steps::write::{self, Write};
use crate::steps::{Action, Context, Definition};

static KINDS: [Kind; 4] = [kind::DEPLOYMENT, kind::STATEFUL_SET, kind::CRON_JOB, kind::JOB];

pub const DEFINITION: Definition = Definition::new("delete-workloads", Stage::Open, |keys, _| {
    let kept: Vec<_> =
        keys.get("keep_namespaces").unwrap_or_else(|| vec!["kube-system".to_owned()]);
    let workloads = "deployments.apps statefulsets.apps jobs.batch cronjobs.batch";
    Action::new(move |context| DeleteWorkloads::new(context, kept.clone()))
        .needing_rbac(&[
            (workloads, "list delete"),
            ("pods", "list watch delete"),
            ("services", "list"),
        ])
        .needing_rbac(SAVING)
})
.with_keys(|| {
    let about = "Namespaces whose workloads are not deleted. Default [\"kube-system\"].";
    json!({"properties": {"keep_namespaces": key::names(0, about)}})
});

struct DeleteWorkloads {
    context: Rc<Context>,
    keep_namespaces: Vec<String>,
    removal: Removal,
    has_met_gitops: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpec {
    template: Template<PodSpec>,
    job_template: Option<Box<Template<WorkloadSpec>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template<Spec: Default> {
    metadata: Meta,
    spec: Spec,
}

impl Step for DeleteWorkloads {
    type Work = Write;

    async fn observe(&mut self, _: &Pass) -> Result<Findings<Write>, Fault> {
        let context = Rc::clone(&self.context);
        let Some(api) = context.target.api() else { return Ok(Findings::default()) };
        let (mut findings, controllers, workloads, pods) = futures::try_join!(
            // A claim with an owner goes when that owner does: a StatefulSet, a Job, a pod.
            save_volumes(&api.kube, |claim| !claim.owner_references.is_empty()),
            context.fleet.controllers(&api.kube),
            try_join_all(KINDS.iter().map(|kind| api.kube.list::<Object<WorkloadSpec>>(kind))),
            context.fleet.pods(&api.kube),
        )?;
        let mut deletes = Findings::default();
        for (kind, workloads) in KINDS.iter().zip(workloads) {
            // A CronJob's Jobs go with it.
            for Object { meta, spec, .. } in
                workloads.iter().filter(|it| !it.meta.is_owned_by("CronJob"))
            {
                let Template { metadata, spec } =
                    spec.job_template.as_ref().map_or(&spec.template, |job| &job.spec.template);
                let controller = controllers.of_workload(meta, &metadata.labels, spec);
                self.has_met_gitops |=
                    self.list(&mut deletes, kind, meta, controller) && gitops::is_applied(meta);
            }
        }
        let is_bare =
            |pod: &Pod| pod.traits.owner.is_none() && !pod.traits.is_static && !pod.is_deleting();
        for pod in pods.iter().filter(|pod| is_bare(pod)) {
            let goes = self.list(&mut deletes, &kind::POD, &pod.meta(), controllers.of_pod(pod));
            self.has_met_gitops |= goes && pod.traits.is_applied_by_gitops;
        }
        findings.then(deletes, AFTER_SAVING);
        if self.has_met_gitops {
            self.removal.watch_for_returns(&mut findings);
        }
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Write>>) -> Failures {
        write::carry_out(tasks, &self.context.target).await
    }
}

impl DeleteWorkloads {
    fn new(context: Rc<Context>, keep_namespaces: Vec<String>) -> Self {
        Self { context, keep_namespaces, removal: Removal::default(), has_met_gitops: false }
    }

    fn spared(&self, object: &Meta, controller: Option<Controller>) -> Option<String> {
        let myself = &self.context.target.myself;
        if myself.is_pod(object.namespace.as_deref(), &object.name) || myself.may_belong_to(object)
        {
            return Some("lastout itself runs in it".to_owned());
        }
        Some(format!("it is {}, which the teardown still needs", controller?.name()))
    }

    /// Returns whether it is to go.
    fn list(
        &mut self,
        findings: &mut Findings<Write>,
        kind: &Kind,
        object: &Meta,
        controller: Option<Controller>,
    ) -> bool {
        if object.namespace.as_ref().is_some_and(|it| self.keep_namespaces.contains(it)) {
            return false;
        }
        let has_returned = self.removal.lives(kind, object) > 1;
        let operator = object.owner_references.first().filter(|_| has_returned);
        // Its owner is a custom resource, which only `delete-resources` may delete.
        let owned = operator
            .map(|it| format!("{} {} puts it back; the drain stops its pods", it.kind, it.name));
        if let Some(reason) = self.spared(object, controller).or(owned) {
            findings.kept(kind.of(object).subject(), reason);
            return false;
        }
        self.removal.list(findings, kind, object, IfHeld::GiveUp);
        true
    }
}
