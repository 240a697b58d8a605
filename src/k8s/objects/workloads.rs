//! Workloads: Deployments, StatefulSets, CronJobs and Jobs.

use serde::Deserialize;

use super::kind::{self, Kind};
use super::object::{Meta, Object};
use super::pod_spec::PodSpec;
use crate::engine::Fault;
use crate::k8s::addons::controller::Controller;
use crate::k8s::addons::detect::Controllers;
use crate::k8s::client::listed::Listed;
use crate::k8s::client::read::Kube;

pub static KINDS: [Kind; 4] = [kind::DEPLOYMENT, kind::STATEFUL_SET, kind::CRON_JOB, kind::JOB];

/// A Deployment, StatefulSet, CronJob or Job.
pub struct Workload {
    pub kind: &'static Kind,
    pub meta: Meta,
    /// The controller that the workload runs, if a teardown depends on it.
    pub controller: Option<Controller>,
    /// The spec in the workload's pod template.
    pub spec: PodSpec,
    pub is_scaled_to_zero: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpec {
    replicas: Option<u32>,
    template: Template<PodSpec>,
    job_template: Option<Box<Template<WorkloadSpec>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template<Spec: Default> {
    metadata: Meta,
    spec: Spec,
}

pub async fn list(kube: &Kube, controllers: &Controllers) -> Result<Listed<Workload>, Fault> {
    let workload = |kind, Object { meta, spec, .. }: Object<WorkloadSpec>| {
        let is_scaled_to_zero = spec.replicas == Some(0);
        let Template { metadata, spec } =
            spec.job_template.map_or(spec.template, |job| job.spec.template);
        let controller = controllers.of_workload(&meta, &metadata.labels, &spec);
        Workload { kind, meta, controller, spec, is_scaled_to_zero }
    };
    let list = async |kind| {
        let objects = kube.list::<Object<WorkloadSpec>>(kind).await?;
        Ok(objects.into_iter().map(|object| workload(kind, object)).collect())
    };
    Listed::of(&KINDS, list).await
}

impl Workload {
    /// The name of Karpenter's SQS interruption queue, if this workload is Karpenter.
    pub fn interruption_queue(&self) -> Option<String> {
        if self.controller != Some(Controller::Karpenter) {
            return None;
        }
        let mut containers = self.spec.containers.iter();
        containers.find_map(|it| it.setting("interruption-queue", "INTERRUPTION_QUEUE"))
    }
}
