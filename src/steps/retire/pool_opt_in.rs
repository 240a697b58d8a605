//! `select.pool_deleted`: a drain, and the finalizer and labels that tie nodes to their pool.

use std::rc::Rc;
use std::time::Duration;

use futures::future::Either;
use serde_json::json;

use super::Retire;
use super::symptoms::Pools;
use crate::engine::{Failures, Fault, Findings, Pass, Step, Task, split};
use crate::k8s::karpenter::Pool;
use crate::k8s::opt_in::{self, CLUSTER_LABEL, FINALIZER, FLAG_LABEL};
use crate::k8s::{Crd, Kind, Meta, Object, kind};
use crate::machine::{Act, Depth, Machine, Presence};
use crate::plan::{Owner, Select};
use crate::steps::Context;
use crate::steps::write::{self, Write};
use crate::target::Api;

pub struct PoolOptIn {
    context: Rc<Context>,
    select: Select,
    drain: Retire,
    cluster_uid: Option<String>,
}

impl Step for PoolOptIn {
    type Work = Either<Act, Write>;
    const PACE: Duration = Duration::from_millis(500);

    async fn observe(&mut self, pass: &Pass) -> Result<Findings<Self::Work>, Fault> {
        let context = Rc::clone(&self.context);
        let Some(api) = context.target.api() else { return Ok(Findings::default()) };
        let (cluster_uid, pools) = (self.cluster_uid(api).await?, pools(api).await?);
        let names = |test: fn(&Meta) -> bool| {
            pools.iter().filter(|(_, it)| test(it)).map(|(_, it)| it.name.clone()).collect()
        };
        self.drain.chooser.pools = Pools {
            cluster_uid: cluster_uid.clone(),
            existing: names(|_| true),
            opted_in: names(opt_in::has_opted_in),
            deleted: names(|pool| opt_in::has_opted_in(pool) && pool.is_deleting()),
        };
        let mut findings = self.drain.observe(pass).await?.map(Either::Left);

        let snapshot =
            context.fleet.snapshot(&context.target, Depth::Machines, Owner::Karpenter).await?;
        let members = |pool: &Meta| -> Vec<_> {
            snapshot.machines.iter().filter(|machine| machine.pool() == Some(&pool.name)).collect()
        };
        let is_empty = |pool: &&Meta| !members(pool).into_iter().any(may_have_instance);
        let deleted = pools.iter().map(|(_, pool)| pool).filter(|pool| pool.is_deleting());
        let empty: Vec<_> = deleted.filter(is_empty).map(|pool| &pool.uid).collect();
        context.memory.empty_pools.borrow_mut().note(&empty, snapshot.scans);

        let (mut marks, mut releases) = (Findings::default(), Findings::default());
        for (kind, pool) in pools.iter().filter(|(_, it)| self.select.covers_pool(Some(&it.name))) {
            // Only `watch` may tie a pool down, since only it will be there to let go.
            if !opt_in::has_opted_in(pool) || (context.is_watching() && !pool.is_deleting()) {
                list_marks(&mut marks, kind, pool, &members(pool), &cluster_uid);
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
                    context.fleet.scan_soon().await;
                }
            }
        }
        marks.include(releases, |write| write);
        findings.include(marks, Either::Right);
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Self::Work>>) -> Failures {
        let (moves, writes) = split(tasks);
        [self.drain.act(moves).await, write::carry_out(writes, &self.context.target).await].concat()
    }
}

impl PoolOptIn {
    pub fn new(context: Rc<Context>, select: Select, drain: Retire) -> Self {
        Self { context, select, drain, cluster_uid: None }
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

async fn pools(api: &Api) -> Result<Vec<(Kind, Meta)>, Fault> {
    let mut pools = Vec::new();
    for kind in api.karpenter.iter().filter_map(|installed| installed.pools.as_ref().map(Crd::kind))
    {
        let listed = api.kube.list::<Pool>(&kind).await?.into_iter();
        pools.extend(
            listed.filter(|pool| !pool.is_auto_mode()).map(|pool| (kind.clone(), pool.meta)),
        );
    }
    Ok(pools)
}

fn may_have_instance(machine: &Machine) -> bool {
    machine.instance.seen().is_some()
        || matches!(
            machine.instance,
            Presence::Unlaunched | Presence::Missing { is_settled: false, .. }
        )
}

fn release(kind: &Kind, pool: &Meta) -> Write {
    Write::Release(kind.of(pool), pool.clone(), vec![FINALIZER.to_owned()])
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
    findings.include(labels, |write| write);
}
