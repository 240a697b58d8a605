//! `delete-resources`: custom resources that must go while their operator still runs.

use serde_json::json;

use crate::engine::{Fault, Findings};
use crate::k8s::{Crd, Kind, Kube, Meta};
use crate::plan::{Resources, Stage, key};
use crate::run::{Look, Observed, Observer, Write};
use crate::steps::action::{Action, Definition};
use crate::steps::removal::{IfHeld, Removal, finalizers};

/// Operators whose objects stand for things in a cloud: ACK, Crossplane, Config Connector and others.
const CLOUD_GROUPS: [&str; 7] = [
    ".services.k8s.aws",
    ".crossplane.io",
    ".upbound.io",
    ".cnrm.cloud.google.com",
    ".azure.com",
    ".cluster.x-k8s.io",
    ".terraform.io",
];

pub const DEFINITION: Definition =
    Definition::new("delete-resources", Stage::Open, |keys, _| action(Resources::read(keys))).with_keys(|| {
    json!({"required": ["kinds"], "properties": {
        "kinds": key::names(1, "Custom resources, as PLURAL.GROUP or KIND.GROUP."),
        "namespaces": key::names(1, "Only in these namespaces."),
        "labels": key::labels(),
        "force_finalizers": key::names(0, "Finalizers that lastout may remove."),
        "force_after": key::duration("How long the operator gets before those are removed. Default 30s."),
    }})
});

fn action(options: Resources) -> Action {
    let resources = options.kinds.iter().map(|kind| {
        // RBAC knows only plurals, and that of a Kind cannot be told without the cluster.
        let plural = if kind.name.contains(char::is_uppercase) { "*" } else { &kind.name };
        format!("{plural}.{}", kind.group)
    });
    let resources = resources.collect::<Vec<_>>().join(" ");
    let verbs =
        if options.force_finalizers.is_empty() { "list delete" } else { "list delete patch" };
    Action::new(move |_| DeleteResources { options: options.clone(), removal: Removal::default() })
        .needing_rbac(&[(&resources, verbs)])
}

struct DeleteResources {
    options: Resources,
    removal: Removal,
}

impl Observer for DeleteResources {
    async fn observe(&mut self, look: &Look<'_>) -> Observed {
        let Some(api) = look.target.api() else { return Ok(Findings::default()) };
        let mut findings = Findings::default();
        for kind in self.kinds(&api.kube, &mut findings).await? {
            for object in api.kube.list_metadata(&kind).await? {
                if self.selects(&object) {
                    self.list(&mut findings, &kind, &object);
                }
            }
        }
        self.removal.watch_for_returns(&mut findings);
        Ok(findings)
    }
}

impl DeleteResources {
    async fn kinds(&self, kube: &Kube, findings: &mut Findings<Write>) -> Result<Vec<Kind>, Fault> {
        let mut kinds = Vec::new();
        for wanted in &self.options.kinds {
            let is_named = |kind: &Kind| {
                [&kind.name, &kind.plural].iter().any(|it| it.eq_ignore_ascii_case(&wanted.name))
            };
            match kube.crds_in(&wanted.group).await?.iter().map(Crd::kind).find(is_named) {
                Some(kind) if kinds.contains(&kind) => {}
                Some(kind) => kinds.push(kind),
                None => findings.warn(format!(
                    "this cluster defines no custom resource {}.{}",
                    wanted.name, wanted.group
                )),
            }
        }
        Ok(kinds)
    }

    fn selects(&self, object: &Meta) -> bool {
        let Resources { namespaces, labels, .. } = &self.options;
        (namespaces.is_empty()
            || object.namespace.as_ref().is_some_and(|it| namespaces.contains(it)))
            && labels.as_ref().is_none_or(|selector| selector.matches(|key| object.label(key)))
    }

    fn list(&mut self, findings: &mut Findings<Write>, kind: &Kind, object: &Meta) {
        let Resources { force_finalizers, force_after, .. } = &self.options;
        let (name, held_by) = (kind.of(object), object.finalizers.join(", "));
        if CLOUD_GROUPS.iter().any(|domain| format!(".{}", kind.group).ends_with(domain)) {
            findings.warn(format!("{name} reaches outside the cluster: its operator may delete the real thing, data and all"));
        } else if !object.lasting_finalizers().is_empty() {
            findings.warn(format!(
                "{name} has the finalizer {held_by}, whose clean-up may reach outside the cluster"
            ));
        }
        let forced = finalizers(object, |name| force_finalizers.iter().any(|it| it == name));
        let if_held = if !forced.is_empty() && self.removal.held_for(object) >= *force_after {
            IfHeld::Release(forced)
        } else {
            // Deleting a database takes long, and a dead operator looks just like a busy one.
            IfHeld::Wait(format!(
                "waiting for the finalizer {held_by}; if its operator is dead, see `force_finalizers`"
            ))
        };
        self.removal.list(findings, kind, object, if_held);
    }
}
