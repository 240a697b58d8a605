//! `delete-karpenter`: its release's objects, Helm's record of it, and last its Deployment, which
//! is what leads a later run to the rest. Never its CRDs.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures::future::try_join;
use serde_json::Value;

use super::shared::action::{Action, Definition};
use super::shared::removal::{IfLingering, Removal};
use super::shared::stage;
use crate::engine::{Fault, Findings};
use crate::item::Status;
use crate::k8s::helm::{self, Release};
use crate::k8s::{Kind, Kube, Listed, Meta, Object, Secret, kind};
use crate::run::{Observed, PassContext, Step};

const CHART: &str = "karpenter";
const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
const SERVICE_MONITORS: &str = "servicemonitors.monitoring.coreos.com";
/// With the Deployment and a ServiceMonitor, all that any version of the chart installs.
const KINDS: [Kind; 11] = [
    kind::MUTATING_WEBHOOKS,
    kind::VALIDATING_WEBHOOKS,
    kind::BUDGET,
    kind::SERVICE,
    kind::CONFIG_MAP,
    kind::SECRET,
    kind::ROLE_BINDING,
    kind::ROLE,
    kind::CLUSTER_ROLE_BINDING,
    kind::CLUSTER_ROLE,
    kind::SERVICE_ACCOUNT,
];

pub const DEFINITION: Definition = Definition::new("delete-karpenter", stage::EMPTIED, |_, _| {
    let kinds =
        KINDS.iter().chain([&kind::DEPLOYMENT]).map(Kind::resource).collect::<Vec<_>>().join(" ");
    Action::new(|_| DeleteKarpenter::new()).needing_rbac(&[
        (&kinds, "list delete"),
        (SERVICE_MONITORS, "list delete"),
        ("secrets configmaps", "get"),
    ])
});

struct DeleteKarpenter {
    removal: Removal,
    /// The chart that each candidate release was installed from.
    charts: BTreeMap<Release, Option<String>>,
}

#[async_trait(?Send)]
impl Step for DeleteKarpenter {
    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let Some(api) = ctx.target.api() else { return Ok(Findings::default()) };
        let kinds = [kind::DEPLOYMENT];
        let deployments = Listed::of(&kinds, |kind| api.kube.list::<Object<Value>>(kind));
        let (deployments, others) = try_join(deployments, objects(&api.kube)).await?;
        let mut unlisted = deployments.unlisted();
        unlisted.include(others.unlisted());
        // The release would be left in part, and its Deployment, which leads a later run to the rest, be gone.
        if unlisted.has(Status::Unread) {
            return Ok(unlisted);
        }
        let (deployments, others) = (deployments.items, others.items);
        let controllers: Vec<_> =
            deployments.iter().filter(|it| is_labelled(&it.meta) || runs_karpenter(it)).collect();
        let labelled = others.iter().map(|(_, it)| it).filter(|it| is_labelled(it));
        let hosts: BTreeSet<_> =
            labelled.chain(controllers.iter().map(|it| &it.meta)).filter_map(Release::of).collect();
        self.read_charts(&api.kube, &others, &hosts).await?;

        let cluster = ctx.target.scope.cluster.name.as_str();
        let mut foreign = Vec::new();
        for it in &controllers {
            let other = served_cluster(&api.kube, it)
                .await?
                .filter(|name| !name.is_empty() && name != cluster);
            foreign.extend(other.map(|name| (&it.meta, name)));
        }
        let serves_other = |object: &Meta| {
            foreign.iter().find(|(it, _)| belong_together(it, object)).map(|(_, name)| name)
        };

        let [mut findings, mut records, mut last] = std::array::from_fn(|_| Findings::default());
        let controllers = controllers.iter().map(|it| (kind::DEPLOYMENT, it.meta.clone()));
        for (kind, object) in &others.into_iter().chain(controllers).collect::<Vec<_>>() {
            let (recorded, is_controller) =
                (Release::recorded_in(object), *kind == kind::DEPLOYMENT);
            let stage = if is_controller {
                &mut last
            } else if recorded.is_some() {
                &mut records
            } else {
                &mut findings
            };
            let release = recorded.clone().or_else(|| Release::of(object));
            let is_of_chart = release.is_some_and(|it| {
                self.charts.get(&it).is_some_and(|chart| chart.as_deref() == Some(CHART))
            });
            if !is_controller && !is_of_chart && !is_labelled(object) {
                if recorded.is_some_and(|release| hosts.contains(&release)) {
                    stage.kept(
                        kind.of(object).subject(),
                        "its release holds more than Karpenter's own chart",
                    );
                }
            } else if let Some(other) = serves_other(object) {
                stage.kept(
                    kind.of(object).subject(),
                    format!("it belongs to a Karpenter that serves the cluster {other}"),
                );
            } else {
                self.removal.list(stage, kind, object, IfLingering::GiveUp);
            }
        }
        findings.then(records, "delete, after the release's objects");
        findings.then(last, "delete last");
        self.removal.await_recreation(ctx, &mut findings);
        Ok(findings)
    }
}

impl DeleteKarpenter {
    fn new() -> Self {
        Self { removal: Removal::privileged(), charts: BTreeMap::new() }
    }

    /// Only for releases that may be Karpenter's: other records hold other people's secrets.
    async fn read_charts(
        &mut self,
        kube: &Kube,
        objects: &[(Kind, Meta)],
        hosts: &BTreeSet<Release>,
    ) -> Result<(), Fault> {
        for (kind, record) in objects {
            let release = Release::recorded_in(record)
                .filter(|it| hosts.contains(it) || it.name.contains(CHART));
            if let Some(release) =
                release.filter(|it| self.charts.get(it).is_none_or(Option::is_none))
            {
                self.charts.insert(release, helm::chart_name(kube, kind, record).await?);
            }
        }
        Ok(())
    }
}

async fn objects(kube: &Kube) -> Result<Listed<(Kind, Meta)>, Fault> {
    let monitors = kube.crd(SERVICE_MONITORS).await?.map(|crd| crd.kind());
    let kinds: Vec<_> = KINDS.into_iter().chain(monitors).collect();
    let list = async |kind: &Kind| {
        Ok(kube.list_metadata(kind).await?.into_iter().map(|it| (kind.clone(), it)).collect())
    };
    Listed::of(&kinds, list).await
}

/// By the chart's label where there is one, since `nameOverride` changes the name.
fn is_labelled(object: &Meta) -> bool {
    match object.label("helm.sh/chart") {
        Some(chart) => chart
            .strip_prefix("karpenter-")
            .is_some_and(|it| it.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit())),
        None => object.label("app.kubernetes.io/name") == Some(CHART),
    }
}

fn containers(deployment: &Object<Value>) -> impl Iterator<Item = &Value> {
    deployment.field("/spec/template/spec/containers").as_array().into_iter().flatten()
}

fn runs_karpenter(deployment: &Object<Value>) -> bool {
    containers(deployment).any(|it| {
        it.get("image")
            .and_then(Value::as_str)
            .is_some_and(|it| it.contains("karpenter/controller"))
    })
}

/// Releases 0.19 to 0.31 keep it in a ConfigMap.
async fn served_cluster(kube: &Kube, deployment: &Object<Value>) -> Result<Option<String>, Fault> {
    let mut variables = containers(deployment).filter_map(|it| it.get("env")?.as_array()).flatten();
    let variable = variables.find(|it| it.get("name").is_some_and(|name| name == "CLUSTER_NAME"));
    if let Some(name) = variable.and_then(|it| it.get("value")?.as_str()) {
        return Ok(Some(name.to_owned()));
    }
    let namespace = deployment.meta.namespace.as_deref();
    let settings =
        kube.get::<Secret>(&kind::CONFIG_MAP, namespace, "karpenter-global-settings").await?;
    Ok(settings.and_then(|mut it| it.data.remove("aws.clusterName")))
}

fn belong_together(deployment: &Meta, object: &Meta) -> bool {
    match (Release::of(deployment), Release::recorded_in(object).or_else(|| Release::of(object))) {
        (Some(one), Some(other)) => one == other,
        _ => deployment.label(INSTANCE_LABEL) == object.label(INSTANCE_LABEL),
    }
}
