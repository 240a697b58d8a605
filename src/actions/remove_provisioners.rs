//! `remove-provisioners`: deletes Karpenter's pools, then its node classes, with the launch
//! templates and instance profiles that it made for those.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;

use super::freeze::{AUTO_MODE, named_pools};
use super::remove_pools;
use super::shared::action::{Action, Definition};
use super::shared::permissions::{CLASSES, POOLS};
use super::shared::removal::{IfLingering, Removal, finalizers};
use super::shared::{resources, stage};
use crate::aws::Scope;
use crate::aws::tag::CLASS_TAG;
use crate::drain::Drain;
use crate::engine::{Fault, Findings};
use crate::item::{Item, Reason, Status, Veto};
use crate::k8s::karpenter::{CLASS_FINALIZER, Pool};
use crate::k8s::{Controller, Crd, Meta, opt_in};
use crate::leftovers::{Family, Inventory, Readiness, instance_profile, launch_template};
use crate::needs::Health;
use crate::plan::key;
use crate::run::{Observed, PassContext, Receipt, Run, Step};

const MADE_FOR_CLASSES: &[Family] = &[launch_template::FAMILY, instance_profile::FAMILY];

pub const DEFINITION: Definition =
    Definition::new(stage::REMOVE_PROVISIONERS, stage::EMPTIED, |keys, kind| {
        let pools = named_pools(keys, kind);
        if !pools.is_empty() {
            return remove_pools::action(pools);
        }
        let step = keys.name.clone();
        let new = move |drains: &_| RemoveProvisioners {
            latecomers: Drain::latecomers(drains, &step),
            removal: Removal::privileged(),
        };
        Action::new(new)
            .removing(MADE_FOR_CLASSES)
            .needing_rbac(&[(POOLS, "list patch delete"), (CLASSES, "list patch delete")])
    })
    .live_if(|keys| keys.has("pools"))
    .with_keys(|| {
        let about =
            "Only these pools, in a live plan, once they are frozen and empty. Node classes stay.";
        json!({"properties": {"pools": key::names(1, about)}})
    });

struct RemoveProvisioners {
    /// Retires late machines first: deleting a pool would hand them to Karpenter's laxer
    /// termination.
    latecomers: Drain,
    removal: Removal,
}

#[async_trait(?Send)]
impl Step for RemoveProvisioners {
    fn pace(&self) -> Duration {
        Duration::from_millis(500)
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let mut findings = self.latecomers.observe(ctx).await?;
        if ctx.pass.preview || !findings.has_outstanding() {
            findings.include(self.provisioners(ctx).await?);
        }
        Ok(findings)
    }

    async fn note_sent(&mut self, run: &Run, receipt: &Receipt) {
        self.latecomers.note_sent(run, receipt).await;
    }

    /// Lists pools and classes only while no instance is alive. `finish` sees a live one for
    /// itself.
    async fn observe_again(&mut self, ctx: &PassContext<'_>) -> Observed {
        let has_instances = !ctx.target.owned_instances().await?.is_empty();
        if has_instances { Ok(Findings::default()) } else { self.provisioners(ctx).await }
    }
}

impl RemoveProvisioners {
    async fn provisioners(&mut self, ctx: &PassContext<'_>) -> Observed {
        let target = ctx.target;
        let [mut findings, mut classes, mut finalizing] = <[Findings<_>; 3]>::default();
        let mut node_classes = Vec::new();
        for installed in target.api().iter().flat_map(|api| &api.karpenter) {
            if let Some(kind) = installed.pools.as_ref().map(Crd::kind) {
                for pool in target.kube()?.list::<Pool>(&kind).await? {
                    if pool.is_auto_mode() {
                        findings.kept(kind.subject(&pool.meta), AUTO_MODE);
                    } else {
                        // No machine is left for the finalizer of `watch` to guard.
                        let ours = finalizers(&pool.meta, |it| it == opt_in::FINALIZER);
                        let if_lingering = IfLingering::RemoveFinalizers(ours);
                        self.removal.list(&mut findings, &kind, &pool.meta, if_lingering);
                    }
                }
            }
            if let Some(kind) = installed.classes.as_ref().map(Crd::kind) {
                let listed = target.kube()?.list_metadata(&kind).await?;
                node_classes.extend(listed.into_iter().map(|class| (kind.clone(), class)));
            }
        }
        let made = ctx.inventory(MADE_FOR_CLASSES).await?;
        let doubt = doubt(ctx, &made).await?;
        for (kind, class) in &node_classes {
            // A kept class is recorded, since a later listing may fail, and would then show no
            // reason.
            let subject = kind.subject(class);
            if let Some(why) = would_take_along(class, &made, &target.scope) {
                ctx.run.kept.keep(&subject, why);
            }
            if let Some(kept) = ctx.run.kept.recall(&subject).filter(|_| !class.is_deleting()) {
                findings.add(kept);
                continue;
            }
            if let Some(reason) = doubt.clone().filter(|_| is_cleaned_up_after(class)) {
                findings.add(Item { subject, status: Status::Unread, reason });
                continue;
            }
            let stage = if class.is_deleting() { &mut finalizing } else { &mut classes };
            let karpenters = finalizers(class, |it| it == CLASS_FINALIZER);
            self.removal.list(stage, kind, class, IfLingering::RemoveFinalizers(karpenters));
        }
        // A live Karpenter makes a new profile for any class that is not being deleted.
        findings.then(classes, "delete, after the pools");
        findings.then(resources::all(&made), "delete, once the node classes are being deleted");
        findings.then(finalizing, "release, once its profiles and templates are gone");
        self.removal.await_recreation(ctx, &mut findings);
        Ok(findings)
    }
}

/// Whether deleting this class would have a living Karpenter delete its profiles and templates.
fn is_cleaned_up_after(class: &Meta) -> bool {
    !class.is_deleting() && class.has_finalizer(CLASS_FINALIZER)
}

/// Why no class may be deleted yet, if Karpenter may be alive and a failed read hides who uses what
/// it would delete.
async fn doubt(ctx: &PassContext<'_>, made: &Inventory) -> Result<Option<Reason>, Fault> {
    let unexamined = made.owned.iter().find_map(|it| match made.readiness(it) {
        Readiness::Stays(Status::Unread, _) => Some(it.kind().family),
        _ => None,
    });
    let unknown = made.unknown.first().map(|(family, _)| *family).or(unexamined);
    let Some(Family(what)) = unknown.filter(|_| ctx.target.api().is_some()) else {
        return Ok(None);
    };
    let is_dead = ctx.health_of(Controller::Karpenter).await?.is_some_and(Health::is_dead);
    let reason =
        format!("Karpenter would delete its {what} with it, and who uses those is unknown");
    Ok((!is_dead).then(|| reason.into()))
}

/// Why `class` stays, if Karpenter's clean-up after it would delete something that must stay.
fn would_take_along(class: &Meta, made: &Inventory, scope: &Scope) -> Option<String> {
    if !is_cleaned_up_after(class) {
        return None;
    }
    let (resource, veto) = made.near_misses.iter().find(|(resource, veto)| {
        matches!(veto, Veto::InUse(_) | Veto::Retained { .. })
            && resource.tag(CLASS_TAG) == Some(&class.name)
            && resource.names(scope)
    })?;
    Some(format!("Karpenter would delete {} with it, and {veto}", resource.id))
}
