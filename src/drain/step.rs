//! A drain as a step: reads a snapshot that is good enough for `decide`, and notes what was sent.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::decide::{Decision, decide};
use super::join::{NodeNames, join};
use super::machine::Machine;
use super::memory::Memory;
use super::policy::{Budgets, DrainPolicy};
use super::select::{MachineOwner, Select, Selection};
use super::snapshot::{ExtraReads, Rules, Snapshot};
use super::watches::Watches;
use crate::engine::{Class, Fault, Findings};
use crate::k8s::karpenter::{self, ListedPool};
use crate::k8s::{Budget, Maker, Object, kind};
use crate::leftovers::{Resource, scaling_group};
use crate::plan::PlanKind;
use crate::run::{Observed, PassContext, Receipt, Run, Step};

/// Respected budgets decide the order of a drain, and they change as it goes.
const BUDGETS_LAST: Duration = Duration::from_secs(2);
/// In a teardown, later steps scan again, and the drain beside it would wait for a scan of its own.
const SCAN_LASTS_FOR_ORPHANS: Duration = Duration::from_secs(2);
/// No watch follows the pools, so each look lists them.
const BETWEEN_LISTS_OF_POOLS: Duration = Duration::from_millis(500);

/// What all the drains of a run share.
pub struct Drains {
    /// For machines that are retired outside a `drain-nodes` step.
    pub policy: DrainPolicy,
    /// Under `watch`, the instances terminated since this was last taken.
    pub terminated: Cell<u64>,
    kind: PlanKind,
    is_watching: bool,
    selects: Rc<[(Maker, Select)]>,
    watches: Mutex<Watches>,
    memory: RefCell<Memory>,
}

impl Drains {
    /// `selects` are those of the plan, by step.
    pub fn new<'a>(
        run: &Run,
        policy: DrainPolicy,
        selects: impl Iterator<Item = (&'a String, &'a Select)>,
    ) -> Self {
        let selects = selects
            .map(|(step, it)| {
                (Maker { step: step.clone(), selection: it.fingerprint() }, it.clone())
            })
            .collect();
        let watches = Mutex::new(Watches::new(run));
        Self {
            kind: run.kind,
            is_watching: run.is_watching,
            policy,
            terminated: Cell::new(0),
            selects,
            watches,
            memory: RefCell::default(),
        }
    }

    /// Between two passes of `watch`: forgets the machines that are gone.
    pub fn tidy(&mut self, run: &mut Run) {
        self.memory.get_mut().tidy(&run.instances.get_mut().states, run.target.clock.now());
        self.watches.get_mut().tidy();
    }
}

/// Every machine, of Karpenter's or of a group, with its pods and volumes.
pub async fn machines(run: &Run) -> Result<Vec<Machine>, Fault> {
    let instances = &mut *run.instances.lock().await;
    let parts = Watches::new(run).read(run, instances, MachineOwner::Any, true).await?;
    Ok(join(&parts, MachineOwner::Any, &mut NodeNames::new()))
}

pub struct Drain {
    shared: Rc<Drains>,
    rules: Rules,
    reads: ExtraReads,
    budgets: Option<(Vec<Budget>, Instant)>,
    scaling_groups: Option<Vec<Resource>>,
    pools: Option<Vec<ListedPool>>,
    cluster_uid: Option<String>,
    changes_seen: u64,
    /// When the watches were last known to be current, by the API server's clock.
    looked_at: Option<Timestamp>,
    /// A fresh look has found nothing left, and no watch has said otherwise since.
    is_confirmed: bool,
}

#[async_trait(?Send)]
impl Step for Drain {
    fn pace(&self) -> Duration {
        Duration::from_millis(250)
    }

    fn is_prerequisite(&self, _: &Run) -> bool {
        true
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        self.changes_seen = ctx.run.changes.count();
        let Decision { mut findings, needs_look_since, .. } = self.decide(ctx, Vec::new()).await?;
        if ctx.pass.preview {
            return Ok(findings);
        }
        // A watch can lag without saying so. That must neither cost a pod nor end the step.
        let would_end = !findings.has_outstanding() && !self.is_confirmed;
        if would_end {
            let mut instances = ctx.run.instances.lock().await;
            if self.rules.kind == PlanKind::Teardown && !self.rules.drains() {
                instances.scan_again_after(SCAN_LASTS_FOR_ORPHANS);
            } else {
                instances.scan_next_time();
            }
        }
        if would_end || needs_look_since > self.looked_at {
            self.looked_at = Some(ctx.target.clock.now().kubernetes);
            self.shared.watches.lock().await.invalidate(ctx.run, self.rules.drains()).await;
            findings = self.decide(ctx, findings.into_warnings()).await?.findings;
            // What this look has found gone, it may not have asked EC2 about.
            self.is_confirmed = would_end;
        }
        if findings.has_outstanding() {
            self.is_confirmed = false;
        } else if !self.is_confirmed {
            findings.wait_for("a fresh look");
        }
        Ok(findings)
    }

    /// The closing check retires what turns up late.
    async fn observe_again(&mut self, _: &PassContext<'_>) -> Observed {
        Ok(Findings::default())
    }

    async fn note_sent(&mut self, run: &Run, receipt: &Receipt) {
        let Drains { watches, memory, .. } = &*self.shared;
        let ended = memory.borrow_mut().note_sent(&self.rules, receipt, run.target.clock.now());
        // A mark may land long after the time on it, and pods can be bound until it does.
        if receipt.has_marked {
            self.looked_at = None;
        }
        // A conflict may mean that the watch has fallen behind, and a refusal that the scan has.
        if receipt.failures.iter().any(|(_, fault)| fault.class == Class::Transient) {
            watches.lock().await.invalidate(run, self.rules.drains()).await;
        }
        if receipt
            .failures
            .iter()
            .any(|(id, fault)| fault.class != Class::Waiting && receipt.terminating.contains(id))
        {
            run.instances.lock().await.scan_next_time();
        }
        for machine in ended.iter().filter(|_| run.target.api().is_some()) {
            self.announce(run, machine).await;
        }
    }

    async fn rest(&mut self, run: &Run, longest: Duration) {
        if self.rules.ties_nodes_to_pools() {
            return sleep(BETWEEN_LISTS_OF_POOLS).await;
        }
        let _ = timeout(longest, run.changes.after(self.changes_seen)).await;
    }
}

impl Drain {
    /// `step` tells it from the plan's other drains.
    pub fn new(shared: &Rc<Drains>, step: &str, selection: Selection, policy: DrainPolicy) -> Self {
        let Drains { kind, is_watching, .. } = **shared;
        let contents = matches!(selection, Selection::Recorded);
        let rules = Rules {
            step: step.to_owned(),
            selection,
            policy,
            selects: Rc::clone(&shared.selects),
            kind,
            is_watching,
        };
        Self {
            shared: Rc::clone(shared),
            reads: ExtraReads {
                contents,
                scaling_groups: false,
                pools: rules.ties_nodes_to_pools(),
            },
            rules,
            budgets: None,
            scaling_groups: None,
            pools: None,
            cluster_uid: None,
            changes_seen: 0,
            looked_at: None,
            // `watch` claims nothing by finding nothing: it looks again at its next pass.
            is_confirmed: is_watching,
        }
    }

    /// For the steps that retire whatever has turned up since the drain.
    pub fn latecomers(shared: &Rc<Drains>, step: &str) -> Self {
        Self::new(shared, step, Selection::Latecomers, shared.policy)
    }

    /// Makes the next "nothing is left" rest on a fresh look.
    pub fn invalidate(&mut self) {
        self.is_confirmed = false;
    }

    /// Reads more for as long as the decision asks for more.
    async fn decide(
        &mut self,
        ctx: &PassContext<'_>,
        mut warnings: Vec<String>,
    ) -> Result<Decision, Fault> {
        loop {
            self.read_beside_the_machines(ctx).await?;
            let (mut watches, mut instances) =
                (self.shared.watches.lock().await, ctx.run.instances.lock().await);
            let snapshot = Snapshot {
                parts: watches
                    .read(ctx.run, &mut instances, self.rules.owner(), self.reads.contents)
                    .await?,
                pass: ctx.pass,
                scope: &ctx.target.scope,
                cluster_access: ctx.target.cluster_access(),
                has: self.reads,
                budgets: self.budgets.as_ref().map_or(&[], |(all, _)| all),
                scaling_groups: self.scaling_groups.as_deref().unwrap_or_default(),
                pools: self.pools.as_deref().unwrap_or_default(),
                cluster_uid: self.cluster_uid.as_deref().unwrap_or_default(),
            };
            let mut decision = decide(
                &snapshot,
                &self.rules,
                &mut self.shared.memory.borrow_mut(),
                ctx.target.clock.now(),
            );
            decision.findings.warn_all(warnings);
            if decision.awaits_scans && !ctx.pass.preview {
                instances.scan_soon();
            }
            if decision.may_be_launching {
                ctx.run.settle_timer.note_launch(ctx.target.clock.now().steady);
            }
            if std::mem::replace(&mut self.reads, decision.needs) == decision.needs {
                return Ok(decision);
            }
            warnings = decision.findings.into_warnings();
        }
    }

    async fn read_beside_the_machines(&mut self, ctx: &PassContext<'_>) -> Result<(), Fault> {
        let Some(api) = ctx.target.api() else { return Ok(()) };
        let is_stale = |(_, at): &(_, Instant)| {
            self.rules.policy.budgets == Budgets::Respect && at.elapsed() >= BUDGETS_LAST
        };
        if self.reads.contents && self.budgets.as_ref().is_none_or(is_stale) {
            self.budgets = Some((api.kube.list(&kind::BUDGET).await?, Instant::now()));
        }
        if self.reads.scaling_groups && self.scaling_groups.is_none() {
            self.scaling_groups = Some(scaling_group::list(&ctx.target.aws).await?);
        }
        let pools = karpenter::pools(&api.kube, &api.karpenter);
        if self.rules.ties_nodes_to_pools() {
            self.pools = Some(pools.await?);
            // A cluster has no UID of its own. That of `kube-system` lasts exactly as long.
            if self.cluster_uid.is_none() {
                let found = api.kube.get::<Object>(&kind::NAMESPACE, None, "kube-system").await?;
                self.cluster_uid = Some(
                    found
                        .ok_or_else(|| {
                            Fault::permanent("the cluster has no namespace kube-system")
                        })?
                        .meta
                        .uid,
                );
            }
        } else if self.reads.pools && self.pools.is_none() {
            self.pools = Some(ctx.unread.attempt("pools", pools).await?.unwrap_or_default());
        }
        Ok(())
    }

    async fn announce(&self, run: &Run, machine: &Machine) {
        let Machine { id, node, node_claims, maker, symptom, .. } = machine;
        self.shared.terminated.update(|count| count + u64::from(machine.is_alive()));
        let node_claim = node_claims.first().map(|(kind, node_claim)| kind.of(&node_claim.meta));
        let record = node.as_ref().map(|node| kind::NODE.of(&node.meta)).or(node_claim);
        let otherwise =
            if maker.is_some() { "it was selected" } else { "it had neither a Node nor a claim" };
        let message = format!("lastout retired {id}: {}", symptom.as_deref().unwrap_or(otherwise));
        if let Err(fault) = run.announce(id, record.as_ref(), &message).await {
            tracing::warn!("no Event was written for {id}: {fault}");
        }
    }
}
