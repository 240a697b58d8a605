//! `freeze`: pauses GitOps from the top down, then stops every pool from launching.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;

use crate::engine::{Failures, Fault, Findings, Pass, Step, Task};
use crate::k8s::frozen::Change;
use crate::k8s::karpenter::Pool;
use crate::k8s::{Kind, Object, gitops};
use crate::plan::{FREEZE, Stage};
use crate::steps::permissions::{CLAIMS, CLASSES, GITOPS, POOLS, SEEING_GITOPS};
use crate::steps::write::{self, Write};
use crate::steps::{Action, Context, Definition};
use crate::target::Api;

const MOST_REVERTS: u32 = 3;
pub const AUTO_MODE: &str = "it belongs to EKS Auto Mode, and AWS removes it with the cluster";

pub const DEFINITION: Definition = Definition::new(FREEZE, Stage::Open, |_, _| action());

pub fn action() -> Action {
    let rules = [(POOLS, "list patch"), (GITOPS, "patch"), (CLAIMS, "list"), (CLASSES, "list")];
    Action::new(Freeze::everything).needing_rbac(&rules).needing_rbac(SEEING_GITOPS)
}

pub struct Freeze {
    context: Rc<Context>,
    pauses_gitops: bool,
    has_listed_all: bool,
    /// The objects that were frozen at the last look.
    frozen: HashSet<String>,
    reverts: HashMap<String, u32>,
}

impl Step for Freeze {
    type Work = Write;

    async fn observe(&mut self, _: &Pass) -> Result<Findings<Write>, Fault> {
        let context = Rc::clone(&self.context);
        let Some(api) = context.target.api() else { return Ok(Findings::default()) };
        let mut findings =
            if self.pauses_gitops { self.gitops(api).await? } else { Findings::default() };
        findings
            .then(self.pools(api).await?, "stop launches and consolidation, once GitOps is paused");
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Write>>) -> Failures {
        write::carry_out(tasks, &self.context.target).await
    }
}

impl Freeze {
    fn everything(context: Rc<Context>) -> Self {
        Self {
            context,
            pauses_gitops: true,
            has_listed_all: false,
            frozen: HashSet::new(),
            reverts: HashMap::new(),
        }
    }

    pub fn pools_only(context: Rc<Context>) -> Self {
        Self { pauses_gitops: false, ..Self::everything(context) }
    }

    async fn gitops(&mut self, api: &Api) -> Result<Findings<Write>, Fault> {
        let reconcilers = gitops::reconcilers(&api.kube, &api.addresses).await?;
        let mut levels = BTreeMap::<_, Findings<_>>::new();
        for (reconciler, depth) in reconcilers.iter().zip(gitops::depths(&reconcilers)) {
            let gitops::Reconciler { kind, object, elsewhere, pause } = reconciler;
            let level = levels.entry(depth).or_default();
            match elsewhere.as_ref().filter(|_| pause.is_empty()) {
                Some(elsewhere) => level.kept(
                    kind.of(&object.meta).subject(),
                    format!("it applies to {elsewhere}, not to this cluster"),
                ),
                None => self.list(level, kind, object, pause, "pause"),
            }
        }
        let mut findings = Findings::default();
        for level in levels.into_values() {
            findings.then(level, "pause, after what applies it");
        }
        Ok(findings)
    }

    async fn pools(&mut self, api: &Api) -> Result<Findings<Write>, Fault> {
        let mut findings = Findings::default();
        for installed in &api.karpenter {
            if self.pauses_gitops && !self.has_listed_all {
                // One kind that cannot be listed stalls all garbage collection, so meet that first.
                for crd in installed.claims.iter().chain(&installed.classes) {
                    api.kube.list_metadata(&crd.kind()).await?;
                }
            }
            let Some(kind) = installed.pools.as_ref().map(crate::k8s::Crd::kind) else { continue };
            for pool in api.kube.list::<Pool>(&kind).await? {
                if pool.is_auto_mode() {
                    findings.kept(kind.of(&pool.meta).subject(), AUTO_MODE);
                } else if !pool.meta.is_deleting() {
                    self.list(
                        &mut findings,
                        &kind,
                        &pool,
                        &installed.freezing(&pool),
                        "stop launches and consolidation",
                    );
                }
            }
        }
        self.has_listed_all = true;
        Ok(findings)
    }

    fn list(
        &mut self,
        findings: &mut Findings<Write>,
        kind: &Kind,
        object: &Object<Value>,
        changes: &[Change],
        what: &str,
    ) {
        let target = kind.of(&object.meta);
        let subject = target.subject().changing();
        let patch = match object.freeze_patch(changes) {
            Ok(Some(patch)) => patch,
            Ok(None) => {
                self.frozen.insert(subject.id);
                return;
            }
            Err(unreadable) => return findings.blocked(subject, unreadable.to_string()),
        };
        let reverts = self.reverts.entry(subject.id.clone()).or_default();
        *reverts += u32::from(self.frozen.remove(&subject.id));
        let reason = match *reverts {
            0 => what.to_owned(),
            count @ ..MOST_REVERTS => format!("{what} again: it was undone ({count})"),
            _ => {
                let authors = object.meta.authors();
                return findings.blocked(subject, format!("frozen {MOST_REVERTS} times, and undone each time; it is written by {authors}"));
            }
        };
        findings.ready(
            subject,
            reason,
            Write::Patch(target, object.meta.resource_version.clone(), patch),
        );
    }
}
