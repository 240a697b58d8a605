//! `delete-resources`: custom resources that must go while their operator still runs.

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::json;

use crate::engine::{Failures, Fault, Findings, Pass, Step, Task};
use crate::k8s::{Crd, Kind, Kube, Meta, gitops};
use crate::plan::{Resources, Stage, key};
use crate::steps::data::{AFTER_SAVING, save_volumes};
use crate::steps::permissions::{SAVING, SEEING_GITOPS};
use crate::steps::removal::{IfHeld, Removal, finalizers};
use crate::steps::write::{self, Write};
use crate::steps::{Action, Context, Definition};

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
    Action::new(move |context| DeleteResources::new(context, options.clone()))
        .needing_rbac(&[(&resources, verbs)])
        .needing_rbac(SAVING)
        .needing_rbac(SEEING_GITOPS)
}

struct DeleteResources {
    context: Rc<Context>,
    options: Resources,
    removal: Removal,
}

impl Step for DeleteResources {
    type Work = Write;

    async fn observe(&mut self, _: &Pass) -> Result<Findings<Write>, Fault> {
        let context = Rc::clone(&self.context);
        let Some(api) = context.target.api() else { return Ok(Findings::default()) };
        let mut deletes = Findings::default();
        let reconcilers = gitops::reconcilers(&api.kube, &api.addresses).await?;
        let elsewhere: HashMap<_, _> = reconcilers
            .into_iter()
            .filter_map(|it| Some((it.object.meta.uid, it.elsewhere?)))
            .collect();
        for kind in self.kinds(&api.kube, &mut deletes).await? {
            for object in api.kube.list_metadata(&kind).await? {
                match elsewhere.get(&object.uid) {
                    _ if !self.selects(&object) => {}
                    Some(place) => {
                        let reason = format!(
                            "it reaches outside this cluster: deleting it could remove what it applied to {place}"
                        );
                        deletes.kept(kind.of(&object).subject(), reason);
                    }
                    None => self.list(&mut deletes, &kind, &object),
                }
            }
        }
        // An operator may delete any claim, whether it owns that or not.
        let mut findings = if deletes.has_outstanding() {
            save_volumes(&api.kube, |_| true).await?
        } else {
            Findings::default()
        };
        findings.then(deletes, AFTER_SAVING);
        self.removal.watch_for_returns(&mut findings);
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Write>>) -> Failures {
        write::carry_out(tasks, &self.context.target).await
    }
}

impl DeleteResources {
    fn new(context: Rc<Context>, options: Resources) -> Self {
        Self { context, options, removal: Removal::default() }
    }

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
