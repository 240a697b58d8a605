//! `freeze`: pauses GitOps from the top down, then stops every pool from launching. In a live plan it
//! stops only the pools that it names.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};
use toml::Spanned;

use super::shared::action::{Action, Definition};
use super::shared::permissions::{CLASSES, GITOPS, NODE_CLAIMS, POOLS, SEEING_GITOPS};
use super::shared::stage;
use crate::engine::{Class, Findings, RetryLimit};
use crate::item::{Reason, Status};
use crate::k8s::frozen::Change;
use crate::k8s::karpenter::{self, ListedPool};
use crate::k8s::{Controller, Kind, Meta, Object, gitops};
use crate::leftovers::snapshot;
use crate::plan::{Code, InSleep, NonEmpty, PlanKind, Table, key};
use crate::run::{Observed, PassContext, Run, Step, Write, rerun_tags};

const MOST_REVERTS: u32 = 3;
/// The reason to show for a pool of EKS Auto Mode, which lastout leaves alone.
pub const AUTO_MODE: &str = "it belongs to EKS Auto Mode, and AWS removes it with the cluster";

pub const DEFINITION: Definition = Definition::new(stage::FREEZE, stage::OPEN, |keys, kind| {
    let only = named_pools(keys, kind);
    let spares_gitops = !only.is_empty() || keys.get("pause_gitops") == Some(false);
    action_with(only, spares_gitops)
})
.live_if(|keys| keys.has("pools"))
.in_sleep(InSleep::Too)
.with_keys(|| {
    json!({"properties": {
        "pools": key::names(1, "Only these pools, in a live plan. GitOps is then not paused."),
        "pause_gitops": {"type": "boolean", "description": "With false, the run is refused if GitOps would undo its work. Default true."},
    }})
});

/// The freeze that the compiler adds.
pub fn action() -> Action {
    action_with(Vec::new(), false)
}

fn action_with(only: Vec<String>, spares_gitops: bool) -> Action {
    let gitops = (GITOPS, if spares_gitops { "get" } else { "patch" });
    let rules = [(POOLS, "list patch"), gitops, (NODE_CLAIMS, "list"), (CLASSES, "list")];
    Action::new(move |_| Freeze { only: only.clone(), spares_gitops, ..Freeze::default() })
        .needing_rbac(&rules)
        .needing_rbac(SEEING_GITOPS)
}

/// Reads a step's key `pools`. The list is empty if the key is absent.
pub fn named_pools(keys: &mut Table<'_>, kind: PlanKind) -> Vec<String> {
    let Some(pools) = keys.get::<Spanned<NonEmpty<String>>>("pools") else { return Vec::new() };
    if kind != PlanKind::Live {
        let message = format!("a {} plan takes every pool", kind.name());
        keys.problems.add(Code::BadValue.at(pools.span(), message, "remove the key"));
    }
    pools.into_inner().0
}

/// The step of `freeze`. The closing check has one too, to see that the pools are still frozen.
#[derive(Default)]
pub struct Freeze {
    /// The names of the pools to freeze. If there are none, all are meant.
    only: Vec<String>,
    spares_gitops: bool,
    /// Whether every NodeClaim and node class has been listed once, which shows that they can be.
    has_listed_all: bool,
    has_tried_tags: bool,
    /// The ids of the objects that were frozen at the last pass.
    frozen: BTreeSet<String>,
    /// How often somebody has undone each object's freeze, by id.
    reverts: BTreeMap<String, u32>,
}

#[async_trait(?Send)]
impl Step for Freeze {
    fn is_prerequisite(&self, _: &Run) -> bool {
        true
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        if !self.has_listed_all
            && let Some(api) = ctx.target.api()
        {
            // One kind that cannot be listed stalls all garbage collection, so find that out first.
            let crds = api.karpenter.iter().flat_map(|it| it.node_claims.iter().chain(&it.classes));
            for crd in crds {
                api.kube.list_metadata(&crd.kind()).await?;
            }
            self.has_listed_all = true;
        }
        let mut findings =
            if self.spares_gitops { self.undoers(ctx).await? } else { self.gitops(ctx).await? };
        let pools = self.pools(ctx).await?;
        findings.then(pools, "stop launches and consolidation, once GitOps is paused");
        if ctx.run.kind == PlanKind::Teardown && (ctx.pass.preview || findings.is_settled()) {
            findings.include(self.tags(ctx).await?);
        }
        Ok(findings)
    }

    async fn observe_again(&mut self, ctx: &PassContext<'_>) -> Observed {
        self.pools(ctx).await
    }

    fn must_stay_done(&self) -> bool {
        true
    }
}

impl Freeze {
    /// Tags what is under `Retain` at once, in case the run gets no further. The tags are tried
    /// only once here, since a failure must strand no machine. The cluster's deletion and `finish`
    /// insist on them.
    async fn tags(&mut self, ctx: &PassContext<'_>) -> Observed {
        let mut tags = match RetryLimit::Brief.over(rerun_tags::unwritten(ctx)).await {
            Err(fault) if fault.class != Class::Fatal => return Ok(Findings::default()),
            tags => tags?,
        };
        tags.retain(|item| item.status != Status::Unread);
        if !ctx.pass.preview && std::mem::replace(&mut self.has_tried_tags, true) {
            tags.overrule(|_, _| Some((Status::Kept, "it is tried again at the end".into())));
        }
        Ok(tags)
    }

    /// Lists the GitOps objects to pause, each after the one that applies it.
    async fn gitops(&mut self, ctx: &PassContext<'_>) -> Observed {
        let reconcilers = ctx.reconcilers().await?;
        let mut levels = BTreeMap::<_, Findings<_>>::new();
        for (reconciler, depth) in reconcilers.iter().zip(gitops::depths(reconcilers)) {
            let gitops::Reconciler { kind, object, elsewhere, pause } = reconciler;
            let level = levels.entry(depth).or_default();
            if let Some(elsewhere) = elsewhere
                && pause.is_empty()
            {
                let reason = format!("it applies to {elsewhere}, not to this cluster");
                level.kept(kind.subject(&object.meta), reason);
            } else {
                self.list(level, kind, object, (pause, None), "pause");
            }
        }
        let mut findings = Findings::default();
        for level in levels.into_values() {
            findings.then(level, "pause, after what applies it");
        }
        Ok(findings)
    }

    fn takes(&self, pool: &Meta) -> bool {
        self.only.is_empty() || self.only.contains(&pool.name)
    }

    /// Refuses the run if GitOps, which it is not to pause, would undo its work.
    async fn undoers(&self, ctx: &PassContext<'_>) -> Observed {
        let mut findings = Findings::default();
        let Some(api) = ctx.target.api().filter(|_| ctx.pass.preview) else { return Ok(findings) };
        let pools = karpenter::pools(&api.kube, &api.karpenter).await?.into_iter();
        let pools = pools.filter(|it| self.takes(&it.pool.meta) && !it.pool.is_auto_mode());
        let mut objects: Vec<_> = pools.map(|it| (it.kind, it.pool.meta)).collect();
        if ctx.run.plan.has(stage::DELETE_KARPENTER) {
            let workloads = ctx.workloads().await?.whole()?.iter();
            let karpenters = workloads.filter(|it| it.controller == Some(Controller::Karpenter));
            objects.extend(karpenters.map(|it| (it.kind.clone(), it.meta.clone())));
        }
        for reconciler in ctx.reconcilers().await? {
            for (kind, object) in &objects {
                if reconciler.would_restore(&api.kube, kind, object).await? {
                    let why = format!(
                        "{} applies it, and would undo this plan's work",
                        reconciler.kind.of(&reconciler.object.meta)
                    );
                    let advice = "take it out of Git without pruning it, or stop the automated sync of what applies it".to_owned();
                    findings.blocked(kind.subject(object).changing(), Reason::Harm { why, advice });
                }
            }
        }
        Ok(findings)
    }

    /// Lists the pools that are not frozen yet, and tells the settle timer whether there are any.
    pub async fn pools(&mut self, ctx: &PassContext<'_>) -> Observed {
        let findings = self.list_pools(ctx).await?;
        if !ctx.pass.preview {
            ctx.run.settle_timer.note_pools(findings.is_settled(), ctx.target.clock.now().steady);
        }
        Ok(findings)
    }

    async fn list_pools(&mut self, ctx: &PassContext<'_>) -> Observed {
        let mut findings = Findings::default();
        let Some(api) = ctx.target.api() else { return Ok(findings) };
        let scope = &ctx.target.scope;
        let deletes_snapshots = snapshot::KIND.is_requested(&scope.options.also);
        // The pools then record when the run began, so that a rerun knows it too.
        let since = if deletes_snapshots { scope.facts.borrow().run_began } else { None };
        let pools = karpenter::pools(&api.kube, &api.karpenter).await?;
        if ctx.pass.preview {
            scope.facts.borrow_mut().is_first_run =
                !pools.is_empty() && !pools.iter().any(|it| it.pool.is_frozen());
        }
        for ListedPool { kind, pool, freezing, .. } in pools {
            if !self.takes(&pool.meta) {
                continue;
            }
            if pool.is_auto_mode() {
                findings.kept(kind.subject(&pool.meta), AUTO_MODE);
            } else if pool.may_launch() {
                let what = "stop launches and consolidation";
                self.list(&mut findings, &kind, &pool, (&freezing, since), what);
            }
        }
        Ok(findings)
    }

    fn list(
        &mut self,
        findings: &mut Findings<Write>,
        kind: &Kind,
        object: &Object<Value>,
        (changes, since): (&[Change], Option<Timestamp>),
        what: &str,
    ) {
        let target = kind.of(&object.meta);
        let subject = target.subject().changing();
        let patch = object.freeze_patch(changes).map(|patch| object.with_start(patch, since));
        let patch = match patch {
            Ok(Some(patch)) => patch,
            Ok(None) => {
                self.frozen.insert(subject.id);
                return;
            }
            Err(unreadable) => return findings.blocked(subject, unreadable.to_string()),
        };
        let authors = object.meta.authors();
        let reverts = self.reverts.entry(subject.id.clone()).or_default();
        if self.frozen.remove(&subject.id) {
            *reverts += 1;
            findings.warn(format!(
                "somebody has undone the freeze of {target}; it is written by {authors}"
            ));
        }
        let reason = match *reverts {
            0 => what.to_owned(),
            count @ ..MOST_REVERTS => format!("{what} again: it was undone ({count})"),
            _ => return findings.blocked(
                subject,
                format!(
                    "frozen {MOST_REVERTS} times, and undone each time; it is written by {authors}"
                ),
            ),
        };
        let version = object.meta.resource_version.clone();
        findings.ready(subject, reason, Write::Patch(target, version, patch));
    }
}
