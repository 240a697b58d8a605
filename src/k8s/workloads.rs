//! Deployments, StatefulSets, CronJobs and Jobs.

use futures::future::try_join_all;
use serde::Deserialize;

use super::client::Kube;
use super::controller::Controller;
use super::controllers::Controllers;
use super::kind::{self, Kind};
use super::object::{Meta, Object};
use super::pod_spec::PodSpec;
use crate::engine::Fault;

pub static KINDS: [Kind; 4] = [kind::DEPLOYMENT, kind::STATEFUL_SET, kind::CRON_JOB, kind::JOB];

pub struct Workload {
    pub kind: &'static Kind,
    pub meta: Meta,
    pub controller: Option<Controller>,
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

pub async fn list(kube: &Kube, controllers: &Controllers) -> Result<Vec<Workload>, Fault> {
    let lists =
        try_join_all(KINDS.iter().map(|kind| kube.list::<Object<WorkloadSpec>>(kind))).await?;
    let workload = |kind, Object { meta, spec, .. }: Object<WorkloadSpec>| {
        let Template { metadata, spec } =
            spec.job_template.as_ref().map_or(&spec.template, |job| &job.spec.template);
        Workload { kind, controller: controllers.of_workload(&meta, &metadata.labels, spec), meta }
    };
    let all =
        KINDS.iter().zip(lists).flat_map(|(kind, list)| list.into_iter().map(move |it| (kind, it)));
    Ok(all.map(|(kind, object)| workload(kind, object)).collect())
}
