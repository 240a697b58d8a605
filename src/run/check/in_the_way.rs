//! Which webhooks and APIServices would be in the way if they were dead, though no call of lastout's
//! has failed on them. Most deletions are finished by others: a kubelet, an operator, or Terraform.

use std::collections::BTreeSet;

use super::dead_ends::loses_its_backend;
use crate::cause::Webhook;
use crate::engine::{Fault, Findings};
use crate::item::{Item, Status, Subject};
use crate::k8s::namespace::Namespace;
use crate::k8s::{Extension, Kind, Ref, kind};
use crate::plan::PlanKind;
use crate::run::read::context::PassContext;
use crate::run::write::Write;
use crate::words::some_of;

/// What a pass answers for, beyond its own items.
#[derive(Clone, Copy)]
pub struct Duty {
    pub frees_namespaces: bool,
    /// Whether it cleans up after the run's own deletes.
    pub cleans_up: bool,
}

/// How an extension is in the way.
pub enum Obstruction {
    /// It holds up these namespaces, or is sure to.
    Namespaces(Vec<String>),
    /// Terraform may hang on it.
    Destroy,
    /// The run takes its backend away.
    Orphaned,
    /// It hears of something that the step is deleting.
    Items,
}

impl Obstruction {
    /// The reason for its removal. `why` says what shows it to be dead.
    pub fn reason(&self, why: &str) -> String {
        match self {
            Self::Namespaces(names) => {
                format!("remove: it holds up namespace {}, and {why}", some_of(names))
            }
            Self::Destroy => format!("remove: a destroy may hang on it, and {why}"),
            Self::Orphaned => format!("remove: {why}"),
            Self::Items => format!("remove: it blocks the run, and {why}"),
        }
    }
}

/// Finds each extension that is in the way of this pass.
pub async fn find<'a>(
    ctx: &'a PassContext<'_>,
    duty: Duty,
    findings: &Findings<Write>,
) -> Result<Vec<(&'a Extension, Obstruction)>, Fault> {
    let kube = ctx.target.kube()?;
    let mut going = Vec::<Namespace>::new();
    if duty.frees_namespaces {
        going = kube.list(&kind::NAMESPACE).await?;
        going.retain(|it| it.meta.is_deleting());
    }
    let prepares = duty.frees_namespaces && ctx.run.kind == PlanKind::Partial;
    let is_held = |item: &&Item| {
        if ctx.pass.preview { item.status.is_planned() } else { item.status == Status::Waiting }
    };
    let items: Vec<_> = findings.items().filter(is_held).collect();
    let outlives_backends =
        ctx.run.kind == PlanKind::Teardown && !ctx.target.scope.options.deletes_cluster;
    let cleans_up = duty.cleans_up && outlives_backends;

    // This list was made once for the run, and spares most runs a fresh one in each pass.
    let mut known = ctx.run.backends(kube).await?.called.iter();
    if going.is_empty()
        && !prepares
        && !known.any(|(it, _)| (cleans_up && it.can_block()) || hears(it, &items))
    {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    for extension in ctx.extensions().await?.iter().filter(|it| it.can_block()) {
        let blamed = Some(Webhook::Admission { name: extension.name.clone() });
        let held = going.iter().filter(|it| extension.is_an_api() || it.blamed_webhook() == blamed);
        let held: Vec<_> = held.map(|it| it.meta.name.clone()).collect();
        let obstruction = if !held.is_empty() {
            Obstruction::Namespaces(held)
        } else if prepares && extension.may_block_a_destroy() {
            Obstruction::Destroy
        } else if cleans_up && loses_its_backend(ctx, extension, &ctx.nodes().await?).await? {
            Obstruction::Orphaned
        } else if hears(extension, &items)
            && (ctx.pass.preview || holds_up(ctx, extension, &items).await?)
        {
            Obstruction::Items
        } else {
            continue;
        };
        found.push((extension, obstruction));
    }
    Ok(found)
}

/// Whether, by its rules alone, the webhook may hear of a write that one of these items needs, from
/// lastout or others.
fn hears(webhook: &Extension, items: &[&Item]) -> bool {
    items.iter().any(|Item { subject, .. }| hears_of(webhook, subject))
}

fn hears_of(webhook: &Extension, subject: &Subject) -> bool {
    let holds_pods = webhook.may_block("DELETE", &kind::POD);
    match subject.object() {
        // An operator may wait for the pods of its resource to go.
        Some(object) => {
            hears_changes(webhook, &object.kind)
                || (object.kind.is_custom && holds_pods && subject.pool.is_none())
        }
        None => {
            subject.instance_id().is_some() && (holds_pods || hears_changes(webhook, &kind::NODE))
        }
    }
}

fn hears_changes(webhook: &Extension, kind: &Kind) -> bool {
    ["UPDATE", "DELETE"].iter().any(|it| webhook.may_block(it, kind))
}

/// Whether the webhook holds up one of these items, going by its selectors as well as its rules. Most
/// webhooks leave out `kube-system`, and a drain that waits for a pod there is no reason to remove one.
async fn holds_up(
    ctx: &PassContext<'_>,
    webhook: &Extension,
    items: &[&Item],
) -> Result<bool, Fault> {
    let kube = ctx.target.kube()?;
    let namespaces = ctx.namespace_labels().await?;
    let labels_of = |name: Option<&str>| namespaces.get(name?);
    let heard = items.iter().map(|it| &it.subject).filter(|it| hears_of(webhook, it));
    let (objects, machines): (Vec<_>, Vec<_>) =
        heard.map(Subject::object).partition(Option::is_some);
    let is_selected = |it: &Ref| webhook.selects_namespace(labels_of(it.namespace.as_deref()));
    if objects.into_iter().flatten().any(is_selected) {
        return Ok(true);
    }
    if machines.is_empty() || hears_changes(webhook, &kind::NODE) {
        return Ok(!machines.is_empty());
    }
    // A kubelet's last delete of a pod that it has stopped goes through admission too.
    let (nodes, pods) = futures::try_join!(ctx.nodes(), ctx.run.pods.read(kube))?;
    let draining = nodes.all.iter().filter(|it| it.mark().is_some());
    let draining: BTreeSet<_> = draining.map(|it| &it.meta.name).collect();
    let mut stopping =
        pods.iter().flatten().filter(|it| it.is_deleting() && draining.contains(&*it.node_name));
    Ok(stopping.any(|pod| webhook.selects(&pod.labels, labels_of(pod.namespace()))))
}
