//! `select.pool_deleted`: a drain, and the finalizer and labels that tie nodes to their pool.

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;

use super::Retire;
use super::symptoms::Pools;
use crate::engine::{Fault, Findings};
use crate::k8s::karpenter::{self, ListedPool};
use crate::k8s::opt_in::{self, CLUSTER_LABEL, FINALIZER, FLAG_LABEL};
use crate::k8s::{Kind, Meta, Object, kind};
use crate::machine::{Depth, Machine};
use crate::plan::{Owner, Select};
use crate::run::{Look, Observed, Observer, Presence, Receipt, Write};
use crate::steps::Context;
use crate::target::Api;

pub struct PoolOptIn {
    context: Rc<Context>,
    select: Select,
    drain: Retire,
    cluster_uid: Option<String>,
}

impl Observer for PoolOptIn {
    const PACE: Duration = Duration::from_millis(500);

    async fn observe(&mut self, look: &Look<'_>) -> Observed {
        let context = Rc::clone(&self.context);
        let Some(api) = look.target.api() else { return Ok(Findings::default()) };
        let (cluster_uid, mut pools) =
            (self.cluster_uid(api).await?, karpenter::pools(&api.kube, &api.karpenter).await?);
        pools.retain(|it| !it.pool.is_auto_mode());
        let names = |test: fn(&Meta) -> bool| {
            pools.iter().filter(|it| test(&it.pool.meta)).map(ListedPool::id).collect()
        };
        self.drain.chooser.pools = Pools {
            cluster_uid: cluster_uid.clone(),
            existing: names(|_| true),
            opted_in: names(opt_in::has_opted_in),
            deleted: names(|pool| opt_in::has_opted_in(pool) && pool.is_deleting()),
        };
        let mut findings = self.freezes(&pools);
        let are_frozen = findings.is_settled();
        findings.then(
            self.drain.observe(look).await?,
            "drain and terminate, once its pool can launch no more",
        );
        if !are_frozen {
            return Ok(findings);
        }

        let snapshot = context.fleet.snapshot(look.run, Depth::Machines, Owner::Karpenter).await?;
        let members = |pool: &ListedPool<'_>| -> Vec<_> {
            let id = Some(pool.id());
            snapshot.machines.iter().filter(|machine| machine.pool_id() == id).collect()
        };
        let is_empty = |it: &&ListedPool<'_>| {
            it.pool.meta.is_deleting() && !members(it).into_iter().any(may_have_instance)
        };
        let empty: Vec<_> = pools.iter().filter(is_empty).map(|it| &it.pool.meta.uid).collect();
        context.memory.empty_pools.borrow_mut().note(&empty, snapshot.scans);

        let (mut marks, mut releases) = (Findings::default(), Findings::default());
        for listed in pools.iter().filter(|it| self.select.covers_pool(Some(&it.pool.meta.name))) {
            let (kind, pool) = (&listed.kind, &listed.pool.meta);
            // Only `watch` may tie a pool down, since only it will be there to let go.
            if !opt_in::has_opted_in(pool) || (look.run.is_watching && !pool.is_deleting()) {
                list_marks(&mut marks, kind, pool, &members(listed), &cluster_uid);
            } else if pool.is_deleting() && pool.has_finalizer(FINALIZER) {
                let subject = kind.of(pool).subject();
                if !empty.contains(&&pool.uid) {
                    releases.queued(subject, "release, once its last instance is gone");
                } else if context.memory.empty_pools.borrow().is_believed(&pool.uid, snapshot.scans)
                {
                    releases.ready(
                        subject,
                        "release: its last instance is gone",
                        release(kind, pool),
                    );
                } else {
                    releases.waiting(
                        subject,
                        "release, once EC2 has shown again that it has no instance",
                    );
                    look.run.instances.lock().await.scan_soon();
                }
            }
        }
        findings.include(marks);
        findings.include(releases);
        Ok(findings)
    }

    async fn observe_again(&mut self, look: &Look<'_>) -> Observed {
        self.drain.observe_again(look).await
    }

    async fn note_sent(&mut self, receipt: &Receipt) {
        self.drain.note_sent(receipt).await;
    }
}

impl PoolOptIn {
    pub fn new(context: Rc<Context>, select: Select, drain: Retire) -> Self {
        Self { context, select, drain, cluster_uid: None }
    }

    /// For the deleted pools that would replace each machine that goes.
    fn freezes(&self, pools: &[ListedPool<'_>]) -> Findings<Write> {
        let mut findings = Findings::default();
        for ListedPool { installed, kind, pool } in pools {
            let meta = &pool.meta;
            let is_held = meta.is_deleting()
                && opt_in::has_opted_in(meta)
                && self.select.covers_pool(Some(&meta.name));
            if !is_held || !pool.may_launch() {
                continue;
            }
            let subject = kind.of(meta).subject().changing();
            match pool.freeze_patch(&installed.freezing(pool)) {
                Ok(Some(patch)) => findings.ready(
                    subject,
                    "stop launches",
                    Write::Patch(kind.of(meta), meta.resource_version.clone(), patch),
                ),
                Ok(None) => {}
                Err(unreadable) => findings.blocked(subject, unreadable),
            }
        }
        findings
    }

    /// A cluster has no UID of its own. That of `kube-system` lasts exactly as long.
    async fn cluster_uid(&mut self, api: &Api) -> Result<String, Fault> {
        if self.cluster_uid.is_none() {
            self.cluster_uid = api
                .kube
                .get::<Object>(&kind::NAMESPACE, None, "kube-system")
                .await?
                .map(|it| it.meta.uid);
        }
        self.cluster_uid
            .clone()
            .ok_or_else(|| Fault::permanent("the cluster has no namespace kube-system"))
    }
}

fn may_have_instance(machine: &Machine) -> bool {
    machine.instance.seen().is_some()
        || matches!(
            machine.instance,
            Presence::Unlaunched | Presence::Missing { is_settled: false, .. }
        )
}

fn release(kind: &Kind, pool: &Meta) -> Write {
    Write::Release(kind.of(pool), Box::new(pool.clone()), vec![FINALIZER.to_owned()])
}

/// Makes the finalizer and the labels follow the annotation.
fn list_marks(
    findings: &mut Findings<Write>,
    kind: &Kind,
    pool: &Meta,
    members: &[&Machine],
    cluster_uid: &str,
) {
    let (has_opted_in, mut labels) = (opt_in::has_opted_in(pool), Findings::default());
    let nodes = members.iter().filter_map(|machine| machine.node.as_ref()).map(|node| &node.meta);
    for node in nodes.filter(|node| opt_in::is_flagged(node, cluster_uid) != has_opted_in) {
        let patch = json!({"metadata": {"labels": {
            FLAG_LABEL: has_opted_in.then_some("true"),
            CLUSTER_LABEL: has_opted_in.then_some(cluster_uid),
        }}});
        let (target, reason) = (
            kind::NODE.of(node),
            if has_opted_in {
                "label: it goes with its pool"
            } else {
                "unlabel: its pool has opted out"
            },
        );
        labels.ready(
            target.subject().changing(),
            reason,
            Write::Patch(target, node.resource_version.clone(), patch),
        );
    }
    let (subject, mut finalizer) = (kind.of(pool).subject().changing(), Findings::default());
    match (has_opted_in, pool.has_finalizer(FINALIZER)) {
        (true, false) => {
            let patch = json!({"metadata": {"finalizers": ([pool.finalizers.as_slice(), &[FINALIZER.to_owned()]].concat())}});
            labels.ready(
                subject,
                "add the finalizer",
                Write::Patch(kind.of(pool), pool.resource_version.clone(), patch),
            );
        }
        // The labels go first: without the pool, they would condemn its nodes.
        (false, true) => {
            finalizer.ready(subject, "remove the finalizer: it has opted out", release(kind, pool));
        }
        _ => {}
    }
    labels.then(finalizer, "remove the finalizer, after its nodes' labels");
    findings.include(labels);
}
