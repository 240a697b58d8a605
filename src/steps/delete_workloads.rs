//! `delete-workloads`. It does not wait for pods: the drain does.

use std::rc::Rc;

use futures::future::try_join_all;
use serde::Deserialize;

use super::Context;
use super::data::{AFTER_SAVING, save_volumes};
use super::removal::{IfHeld, Removal};
use super::write::{self, Write};
use crate::engine::{Failures, Fault, Findings, Pass, Step, Task};
use crate::k8s::{Controllers, Kind, Labels, Meta, Object, Pod, PodSpec, gitops, kind};

static KINDS: [Kind; 4] = [kind::DEPLOYMENT, kind::STATEFUL_SET, kind::CRON_JOB, kind::JOB];

pub struct DeleteWorkloads {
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
                self.list(
                    &mut deletes,
                    kind,
                    meta,
                    self.spared(controllers, meta, &metadata.labels, spec),
                );
            }
        }
        let is_bare = |pod: &Pod| {
            pod.meta.owner_references.is_empty() && !pod.is_static() && !pod.meta.is_deleting()
        };
        for pod in pods.iter().filter(|pod| is_bare(pod)) {
            self.list(
                &mut deletes,
                &kind::POD,
                &pod.meta,
                self.spared(controllers, &pod.meta, &pod.meta.labels, &pod.spec),
            );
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
    pub fn new(context: Rc<Context>, keep_namespaces: Vec<String>) -> Self {
        Self { context, keep_namespaces, removal: Removal::default(), has_met_gitops: false }
    }

    fn spared(
        &self,
        controllers: &Controllers,
        object: &Meta,
        labels: &Labels,
        spec: &PodSpec,
    ) -> Option<String> {
        let myself = &self.context.target.myself;
        if myself.is_pod(object) || myself.may_belong_to(object) {
            return Some("lastout itself runs in it".to_owned());
        }
        let controller = controllers.recognise(object, labels, spec)?;
        Some(format!("it is {}, which the teardown still needs", controller.name()))
    }

    fn list(
        &mut self,
        findings: &mut Findings<Write>,
        kind: &Kind,
        object: &Meta,
        spared: Option<String>,
    ) {
        if object.namespace.as_ref().is_some_and(|it| self.keep_namespaces.contains(it)) {
            return;
        }
        let has_returned = self.removal.lives(kind, object) > 1;
        let operator = object.owner_references.first().filter(|_| has_returned);
        // Its owner is a custom resource, which only `delete-resources` may delete.
        let owned = operator
            .map(|it| format!("{} {} puts it back; the drain stops its pods", it.kind, it.name));
        if let Some(reason) = spared.or(owned) {
            return findings.kept(kind.of(object).subject(), reason);
        }
        self.has_met_gitops |= gitops::is_applied(object);
        self.removal.list(findings, kind, object, IfHeld::GiveUp);
    }
}
