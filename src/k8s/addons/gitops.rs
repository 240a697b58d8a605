//! Argo CD and Flux: whose objects they apply where, and what pauses them.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::engine::Fault;
use crate::k8s::client::read::{Kube, Query};
use crate::k8s::objects::frozen::Change;
use crate::k8s::objects::kind::Kind;
use crate::k8s::objects::object::{Meta, Object, Secret};
use crate::k8s::objects::{frozen, kind};

const APPLICATIONS: &str = "applications.argoproj.io";
const APPLICATION_SETS: &str = "applicationsets.argoproj.io";
const FLUX: [&str; 2] =
    ["kustomizations.kustomize.toolkit.fluxcd.io", "helmreleases.helm.toolkit.fluxcd.io"];
const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const IN_CLUSTER: &str = "in-cluster";
const AUTOMATED: &str = "/spec/syncPolicy/automated";

pub struct Reconciler {
    pub kind: Kind,
    pub object: Object<Value>,
    /// Where it applies, if that is not this cluster.
    pub elsewhere: Option<String>,
    pub pause: Vec<Change>,
}

/// Every Application, ApplicationSet, Kustomization and HelmRelease. `addresses` are this cluster's.
pub async fn reconcilers(kube: &Kube, addresses: &[String]) -> Result<Vec<Reconciler>, Fault> {
    let crds = try_join_all(
        [APPLICATIONS, APPLICATION_SETS].into_iter().chain(FLUX).map(|name| kube.crd(name)),
    )
    .await?;
    let lists = crds.iter().flatten().map(async |crd| {
        let kind = crd.kind();
        Ok::<Vec<_>, Fault>(
            kube.list(&kind).await?.into_iter().map(|object| (kind.clone(), object)).collect(),
        )
    });
    let objects: Vec<(Kind, Object<Value>)> = try_join_all(lists).await?.concat();
    let mut here = Here {
        servers: addresses.iter().map(|it| host(it)).collect(),
        names: [IN_CLUSTER.to_owned()].into(),
    };
    let has_other_name = |it: &Object<Value>| {
        it.field("/spec/destination/name").as_str().is_some_and(|it| it != IN_CLUSTER)
    };
    if objects.iter().any(|(_, object)| has_other_name(object)) {
        here.learn_names(kube).await?;
    }
    let assess = |(kind, object): &(Kind, Object<Value>)| {
        let mut reconciler = here.assess(kind, object, &objects);
        // An older release's CRD would drop the field, and the pause would never be seen to hold.
        let crd = crds.iter().flatten().find(|crd| crd.meta.name == kind.resource());
        reconciler.pause.retain(|(pointer, _)| crd.is_some_and(|crd| crd.has_field(pointer)));
        reconciler
    };
    Ok(objects.iter().map(assess).collect())
}

/// How Argo CD may refer to this cluster.
struct Here {
    servers: BTreeSet<String>,
    names: BTreeSet<String>,
}

impl Here {
    async fn learn_names(&mut self, kube: &Kube) -> Result<(), Fault> {
        let query =
            Query { labels: Some("argocd.argoproj.io/secret-type=cluster"), ..Query::default() };
        for secret in kube.query::<Secret>(&kind::SECRET, query).await? {
            let text = |key| String::from_utf8(STANDARD.decode(secret.data.get(key)?).ok()?).ok();
            if text("server").is_some_and(|server| self.is_server(&server)) {
                self.names.extend(text("name"));
            }
        }
        Ok(())
    }

    fn is_server(&self, server: &str) -> bool {
        let host = host(server);
        matches!(host.as_str(), "kubernetes.default.svc" | "kubernetes.default.svc.cluster.local")
            || self.servers.contains(&host)
    }

    fn elsewhere(&self, destination: &Value) -> Option<String> {
        let text =
            |key| destination.get(key).and_then(Value::as_str).filter(|text| !text.is_empty());
        match (text("server"), text("name")) {
            (Some(server), _) => (!self.is_server(server)).then(|| server.to_owned()),
            (None, Some(name)) => (!self.names.contains(name)).then(|| name.to_owned()),
            (None, None) => Some("a destination that it does not name".to_owned()),
        }
    }

    fn assess(
        &self,
        kind: &Kind,
        object: &Object<Value>,
        all: &[(Kind, Object<Value>)],
    ) -> Reconciler {
        let (elsewhere, pause) = match kind.resource().as_str() {
            APPLICATIONS => {
                (self.elsewhere(object.field("/spec/destination")), vec![(AUTOMATED, Value::Null)])
            }
            APPLICATION_SETS => self.assess_set(object, all),
            _ => {
                let is_remote = !object.field("/spec/kubeConfig").is_null();
                (
                    is_remote.then(|| "the cluster in its kubeConfig".to_owned()),
                    vec![("/spec/suspend", json!(true))],
                )
            }
        };
        // An ApplicationSet may serve both this cluster and others.
        let is_foreign = elsewhere.is_some() && kind.resource() != APPLICATION_SETS;
        Reconciler {
            kind: kind.clone(),
            object: object.clone(),
            elsewhere,
            pause: if is_foreign { Vec::new() } else { pause },
        }
    }

    /// A set has no pause of its own. It is told to leave the pause of its local children alone.
    fn assess_set(
        &self,
        set: &Object<Value>,
        all: &[(Kind, Object<Value>)],
    ) -> (Option<String>, Vec<Change>) {
        const IGNORED: &str = "/spec/ignoreApplicationDifferences";
        const PRESERVED: &str = "/spec/preservedFields/annotations";
        let is_child = |app: &&Object<Value>| {
            app.meta.owner_references.iter().any(|owner| owner.uid == set.meta.uid)
        };
        let children = all.iter().map(|(_, object)| object).filter(is_child);
        let (local, foreign): (Vec<_>, Vec<_>) = children
            .map(|app| (app, self.elsewhere(app.field("/spec/destination"))))
            .partition(|(_, it)| it.is_none());
        let with = |pointer, additions: Vec<Value>| {
            let mut list = set.field(pointer).as_array().cloned().unwrap_or_default();
            let missing: Vec<_> = additions.into_iter().filter(|it| !list.contains(it)).collect();
            list.extend(missing);
            (pointer, Value::from(list))
        };
        let mut pause = Vec::new();
        if !local.is_empty() {
            let ignore = |app: &Object<Value>| json!({"name": app.meta.name, "jsonPointers": ["/spec/syncPolicy"]});
            pause.push(with(IGNORED, local.iter().map(|(app, _)| ignore(app)).collect()));
            pause.push(with(PRESERVED, vec![json!(frozen::ANNOTATION)]));
        }
        // Applications that it has yet to make are then born paused.
        if foreign.is_empty()
            && self.elsewhere(set.field("/spec/template/spec/destination")).is_none()
        {
            pause.push(("/spec/template/spec/syncPolicy/automated", Value::Null));
        }
        (foreign.into_iter().find_map(|(_, elsewhere)| elsewhere), pause)
    }
}

fn host(server: &str) -> String {
    let server = server.trim_start_matches("https://").trim_end_matches('/');
    server.trim_end_matches(":443").to_lowercase()
}

impl Reconciler {
    /// Whether deleting it would delete what it has applied. Flux is taken at its worst, since it
    /// prunes again once it is resumed.
    pub fn prunes(&self) -> bool {
        let is_cascade = |name: &String| name.starts_with("resources-finalizer.argocd.argoproj.io");
        match self.kind.resource().as_str() {
            APPLICATIONS => self.object.meta.finalizers.iter().any(is_cascade),
            _ => self.object.field("/spec/prune") != false,
        }
    }

    pub fn applies(&self, object: &Meta) -> bool {
        let Meta { name, namespace, uid, .. } = &self.object.meta;
        let flux_label = |key| object.label(&format!("{}/{key}", self.kind.group));
        *uid != object.uid
            && (object.owner_references.iter().any(|owner| owner.uid == *uid)
                || (flux_label("name") == Some(name)
                    && flux_label("namespace") == namespace.as_deref())
                || (self.kind.resource() == APPLICATIONS && argo_application(object) == Some(name)))
    }
}

/// The Application that tracks an object, by annotation or by label.
fn argo_application(object: &Meta) -> Option<&str> {
    let tracked = object.annotation(TRACKING_ID).and_then(|id| id.split(':').next());
    let name = tracked
        .or(object.label("argocd.argoproj.io/instance"))
        .or(object.label("app.kubernetes.io/instance"))?;
    // One outside Argo CD's own namespace has that namespace in front.
    name.rsplit(['_', '/']).next()
}

/// Whether a GitOps tool, here or in another cluster, may put this object back.
pub fn is_applied(object: &Meta) -> bool {
    let is_tool = |text: &str| {
        ["argocd", "fluxcd", "kustomize-controller", "helm-controller"]
            .iter()
            .any(|it| text.contains(it))
    };
    let managers = object.managed_fields.iter().map(|entry| entry.manager.as_str());
    let keys = object.labels.keys().chain(object.annotations.keys());
    keys.chain(managers).any(is_tool)
}

/// For each reconciler, how long the chain of those that apply it is. A loop of them ranks alike.
pub fn depths(all: &[Reconciler]) -> Vec<usize> {
    let parent =
        |child: &Reconciler| all.iter().position(|parent| parent.applies(&child.object.meta));
    let parents: Vec<_> = all.iter().map(parent).collect();
    let depth = |start: usize| {
        let mut seen = BTreeSet::new();
        std::iter::successors(Some(start), |at| *parents.get(*at)?)
            .take_while(|at| seen.insert(*at))
            .count()
    };
    (0..all.len()).map(depth).collect()
}
