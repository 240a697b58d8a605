//! `remove-provisioners`: pools, then node classes, with what Karpenter made in AWS for those.

use std::time::Duration;

use super::freeze::AUTO_MODE;
use crate::engine::Findings;
use crate::inventory::Family;
use crate::k8s::karpenter::{CLASS_FINALIZER, Pool};
use crate::k8s::{Crd, opt_in};
use crate::plan::Stage;
use crate::run::{Look, Observed, Observer, Receipt};
use crate::steps::action::{Action, Definition};
use crate::steps::permissions::{CLASSES, LAUNCH, POOLS};
use crate::steps::removal::{IfHeld, Removal, finalizers};
use crate::steps::retire::Retire;
use crate::steps::{Context, resources};
use std::rc::Rc;

pub const DEFINITION: Definition =
    Definition::new("remove-provisioners", Stage::Emptied, |_, _| {
        Action::new(|context| RemoveProvisioners::new(&context))
            .needing_iam(&[LAUNCH])
            .needing_rbac(&[(POOLS, "list patch delete"), (CLASSES, "list patch delete")])
    });

struct RemoveProvisioners {
    /// Deleting a pool would hand its machines to Karpenter's own, laxer termination.
    latecomers: Retire,
    removal: Removal,
}

impl Observer for RemoveProvisioners {
    const PACE: Duration = Duration::from_millis(500);

    async fn observe(&mut self, look: &Look<'_>) -> Observed {
        let mut findings = self.latecomers.observe(look).await?;
        if look.pass.preview || !findings.has_outstanding() {
            findings.include(self.provisioners(look).await?);
        }
        Ok(findings)
    }

    async fn note_sent(&mut self, receipt: &Receipt) {
        self.latecomers.note_sent(receipt).await;
    }

    /// Only while no instance is alive, which the verdict then sees for itself.
    async fn observe_again(&mut self, look: &Look<'_>) -> Observed {
        let has_instances = !look.target.owned_instances().await?.is_empty();
        if has_instances { Ok(Findings::default()) } else { self.provisioners(look).await }
    }
}

impl RemoveProvisioners {
    fn new(context: &Rc<Context>) -> Self {
        Self { latecomers: Retire::latecomers(context), removal: Removal::dismantling() }
    }

    async fn provisioners(&mut self, look: &Look<'_>) -> Observed {
        let target = look.target;
        let [mut findings, mut classes, mut releases] =
            std::array::from_fn(|_| Findings::default());
        for installed in target.api().iter().flat_map(|api| &api.karpenter) {
            if let Some(kind) = installed.pools.as_ref().map(Crd::kind) {
                for pool in target.kube()?.list::<Pool>(&kind).await? {
                    if pool.is_auto_mode() {
                        findings.kept(kind.of(&pool.meta).subject(), AUTO_MODE);
                    } else {
                        // No machine is left for the finalizer of `watch` to guard.
                        let ours = finalizers(&pool.meta, |it| it == opt_in::FINALIZER);
                        self.removal.list(&mut findings, &kind, &pool.meta, IfHeld::Release(ours));
                    }
                }
            }
            if let Some(kind) = installed.classes.as_ref().map(Crd::kind) {
                for class in target.kube()?.list_metadata(&kind).await? {
                    let stage = if class.is_deleting() { &mut releases } else { &mut classes };
                    self.removal.list(
                        stage,
                        &kind,
                        &class,
                        IfHeld::Release(finalizers(&class, |it| it == CLASS_FINALIZER)),
                    );
                }
            }
        }
        // A live Karpenter makes a new profile for any class that is not being deleted.
        findings.then(classes, "delete, after the pools");
        let made = look.inventory(&[Family::LaunchTemplates, Family::InstanceProfiles]).await?;
        findings.then(resources::all(&made), "delete, once the node classes are being deleted");
        findings.then(releases, "release, once its profiles and templates are gone");
        self.removal.watch_for_returns(&mut findings);
        Ok(findings)
    }
}
