//! `remove-provisioners`: pools, then node classes, with what Karpenter made in AWS for those.

use std::rc::Rc;
use std::time::Duration;

use futures::future::Either;

use super::freeze::AUTO_MODE;
use crate::engine::{Failures, Fault, Findings, Pass, Step, Task, split};
use crate::inventory::Family;
use crate::k8s::karpenter::{CLASS_FINALIZER, Pool};
use crate::k8s::{Crd, opt_in};
use crate::machine::Act;
use crate::plan::Stage;
use crate::steps::permissions::{CLASSES, LAUNCH, POOLS};
use crate::steps::removal::{IfHeld, Removal, finalizers};
use crate::steps::retire::Retire;
use crate::steps::write::{self, Write};
use crate::steps::{Action, Context, Definition};

pub const DEFINITION: Definition =
    Definition::new("remove-provisioners", Stage::Emptied, |_, _| {
        Action::new(RemoveProvisioners::new)
            .needing_iam(&[LAUNCH])
            .needing_rbac(&[(POOLS, "list patch delete"), (CLASSES, "list patch delete")])
    });

struct RemoveProvisioners {
    context: Rc<Context>,
    /// Deleting a pool would hand its machines to Karpenter's own, laxer termination.
    latecomers: Retire,
    removal: Removal,
}

impl Step for RemoveProvisioners {
    type Work = Either<Act, Write>;
    const PACE: Duration = Duration::from_millis(500);

    async fn observe(&mut self, pass: &Pass) -> Result<Findings<Self::Work>, Fault> {
        let mut findings = self.latecomers.observe(pass).await?.map(Either::Left);
        if pass.preview || !findings.has_outstanding() {
            findings.include(self.provisioners().await?, Either::Right);
        }
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Self::Work>>) -> Failures {
        let (moves, writes) = split(tasks);
        [self.latecomers.act(moves).await, write::carry_out(writes, &self.context.target).await]
            .concat()
    }
}

impl RemoveProvisioners {
    fn new(context: Rc<Context>) -> Self {
        Self { latecomers: Retire::latecomers(&context), context, removal: Removal::default() }
    }

    async fn provisioners(&mut self) -> Result<Findings<Write>, Fault> {
        let target = &self.context.target;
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
        let made = self.context.inventory(&[Family::Launch]).await?;
        findings
            .then(write::list_inventory(&made), "delete, once the node classes are being deleted");
        findings.then(releases, "release, once its profiles and templates are gone");
        self.removal.watch_for_returns(&mut findings);
        Ok(findings)
    }
}
