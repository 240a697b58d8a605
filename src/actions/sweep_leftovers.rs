//! `sweep-leftovers`: deletes in AWS whatever the cluster's controllers made and did not remove,
//! and what `also` asks for. It needs no Kubernetes.
//!
//! Some of that may go only once the cluster has. `finish` then has this step observe again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tokio::time::Instant;

use super::shared::action::{Action, Definition};
use super::shared::{resources, stage};
use crate::aws::{Instance, deleting};
use crate::engine::Findings;
use crate::item::{Item, Reason, Status, Veto};
use crate::leftovers::{
    self, AWAITS_CLUSTER, Family, Inventory, KINDS, RETAINED, Readiness, Resource, security_group,
    stack, volume,
};
use crate::plan::{PlanKind, Problem, Raw, Value, choice};
use crate::run::{Observed, PassContext, Receipt, Run, Step, Write, named};
use crate::words::some_of;

const NO_TAG_SHOWS_RETAIN: &str = "`also` takes every unattached volume that the CSI driver has tagged for the cluster, \
    unless it is tagged lastout.sh/keep: without Kubernetes, no tag shows `Retain` but that one, which an earlier teardown may have written";

/// How long AWS gets to show that it has taken up a deletion which had failed before.
const RETRY_SHOWS_WITHIN: Duration = Duration::from_secs(5);

pub const DEFINITION: Definition = Definition::new(stage::SWEEP_LEFTOVERS, stage::SWEEP, |keys, _| {
    let also: Vec<_> = keys.get("also").unwrap_or_default();
    action(also.into_iter().map(|AlsoWord(word)| word).collect())
})
.live_if(|_| true)
.with_keys(|| {
    let about = "Kinds that go only on request. With retained, volumes and snapshots under Retain go too. It holds for the whole plan.";
    json!({"properties": {"also": {"type": "array", "items": {"enum": words()}, "description": about}}})
});

/// The words that `also` accepts.
fn words() -> Vec<&'static str> {
    KINDS.iter().filter_map(|kind| kind.request).chain([RETAINED]).collect()
}

fn action(also: BTreeSet<&'static str>) -> Action {
    let mut action = Action::new(|_| SweepLeftovers::default());
    let requested = KINDS.iter().filter(|kind| kind.is_requested(&also));
    action.needs.iam.extend(requested.filter_map(|kind| Some(kind.tagged_by?.action)));
    let all: Vec<_> = KINDS.iter().map(|kind| kind.family).collect();
    action.needs.add_leftovers(&all, |kind| kind.is_swept || kind.is_requested(&also));
    Action { also, ..action }
}

/// A word of `also`.
struct AlsoWord(&'static str);

impl Value for AlsoWord {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        let words: Vec<_> = words().into_iter().map(|word| (word, word)).collect();
        choice(raw, "kind of leftover", &words).map(Self)
    }
}

#[derive(Default)]
struct SweepLeftovers {
    /// Whether a live plan has found the cluster alive. It stays set, since the preview has then
    /// shown nothing to sweep.
    is_idle: bool,
    /// When AWS accepted each delete, by id. A failure that shows later is this run's own.
    accepted: BTreeMap<String, Instant>,
}

#[async_trait(?Send)]
impl Step for SweepLeftovers {
    fn pace(&self) -> Duration {
        Duration::from_secs(2)
    }

    fn frees_the_network(&self) -> bool {
        true
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let PassContext { run, target, pass, .. } = ctx;
        let scope = &target.scope;
        let also = &scope.options.also;
        let mut findings = Findings::default();
        self.is_idle |= run.kind == PlanKind::Live && !target.is_deleting();
        if self.is_idle {
            findings.warn("the cluster still exists, so a live plan sweeps nothing");
            return Ok(findings);
        }
        // What may go, and what may be called kept, rests on the reclaim policies and the
        // workloads. Only the cluster can tell those.
        if !also.is_empty() && !target.is_deleting() {
            futures::try_join!(ctx.read_policies(), ctx.workloads())?;
        } else if pass.preview && !target.is_deleting() {
            ctx.unread.attempt("reclaim policies", ctx.read_policies()).await?;
        }
        if pass.preview && target.api().is_none() && volume::KIND.is_requested(also) {
            findings.warn(NO_TAG_SHOWS_RETAIN);
        }
        let mut inventory = ctx.inventory(&leftovers::families(also)).await?;
        // The other families are listed only to name them, so a failure to list one blocks nothing.
        let is_removed = |family: Family| {
            KINDS.iter().any(|it| it.family == family && (it.is_swept || it.is_requested(also)))
        };
        for (family, fault) in inventory.unknown.extract_if(.., |(it, _)| !is_removed(*it)) {
            ctx.unread.note(family.0, &fault);
        }
        findings.include(resources::unowned(&inventory));
        // A sign of life is no reason to refuse the run over a resource that the sweep would not
        // delete.
        findings.amend(|item| {
            let veto @ Veto::Alive { .. } = item.reason.veto()? else { return None };
            let (resource, _) =
                inventory.near_misses.iter().find(|(it, _)| it.id == item.subject.id)?;
            (!resource.is_swept(scope))
                .then(|| (item.status, Reason::NotSwept(Box::new(veto.clone()))))
        });

        self.list_owned(ctx, &inventory, &mut findings);
        for resource in &inventory.later {
            if let Some((status, reason)) = until_the_cluster_goes(ctx, &inventory, resource) {
                findings.add(Item { subject: resource.subject(), status, reason });
            }
        }
        withhold_data(ctx, &mut findings);
        // What the preview calls kept must stay, even if what holds it lets go before the cluster
        // has gone.
        let is_promised = |Item { subject, status, .. }: &&Item| {
            *status == Status::Kept
                && subject.resource().is_some_and(|it| it.awaits_cluster)
                && inventory.find_proven(&subject.id).is_some()
        };
        if pass.preview {
            for Item { subject, .. } in findings.items().filter(is_promised) {
                run.kept
                    .keep(subject, "the preview has called it kept; another run would remove it");
            }
        }
        // `finish` lists what lastout only names. The preview does so too, but only if somebody
        // will read it before the first write.
        if pass.preview && run.is_attended {
            findings.merge(named(ctx).await?);
        }
        Ok(findings)
    }

    async fn note_sent(&mut self, _: &Run, Receipt { ids, failures, .. }: &Receipt) {
        let accepted = ids.iter().filter(|id| failures.iter().all(|(it, _)| it != *id));
        self.accepted.extend(accepted.map(|id| (id.clone(), Instant::now())));
    }
}

impl SweepLeftovers {
    /// Lists what may go by now, in the order in which it must.
    fn list_owned(
        &self,
        ctx: &PassContext<'_>,
        inventory: &Inventory,
        findings: &mut Findings<Write>,
    ) {
        let [mut last, mut stacks] = <[Findings<_>; 2]>::default();
        let (its_stacks, others): (Vec<_>, Vec<_>) =
            inventory.owned.iter().partition(|it| stack::is_one(it));
        let mut staying = Vec::new();
        for resource in others {
            let readiness = self.readiness(ctx, inventory, resource);
            if matches!(readiness, Readiness::Stays(Status::Kept | Status::Unread, _)) {
                staying.push(resource);
            }
            // EKS's own security group may be the only evidence of EKS that a rerun would find, so it
            // outlasts all but the stacks, whose VPC it holds.
            let stage = if security_group::is_ekss(resource) { &mut last } else { &mut *findings };
            resources::list(stage, resource, readiness);
        }
        // Data that is withheld must not hold up what goes after the rest.
        withhold_data(ctx, findings);
        // A stack counts on the cluster's other leftovers going first.
        for stack in its_stacks {
            let holder = staying.iter().find(|it| it.vpc.is_some() && it.vpc == stack.vpc);
            let readiness = match (inventory.unknown.first(), holder) {
                (Some((_, fault)), _) => Readiness::unread(fault),
                (_, Some(it)) => {
                    Readiness::stays(Status::Blocked, format!("{} stays in its VPC", it.id))
                }
                _ => self.readiness(ctx, inventory, stack),
            };
            resources::list(&mut stacks, stack, readiness);
        }
        findings.then(last, "delete, after the rest");
        if ctx.pass.preview {
            findings.include(stacks);
        } else {
            findings.then(stacks, "delete, after the other leftovers");
        }
    }

    fn readiness(&self, ctx: &PassContext<'_>, inventory: &Inventory, it: &Resource) -> Readiness {
        if !it.is_swept(&ctx.target.scope) {
            let leftovers::ResourceKind { removed_by, family, .. } = it.kind();
            Readiness::stays(Status::Kept, format!("only `{removed_by}` deletes {}", family.0))
        } else if let Some(Item { status, reason, .. }) = ctx.run.kept.recall(&it.subject()) {
            Readiness::Stays(status, reason)
        } else {
            self.after_a_failure(it, foreseen(ctx, inventory, it))
        }
    }

    /// A deletion that has failed in the background is tried once in each run.
    fn after_a_failure(&self, resource: &Resource, readiness: Readiness) -> Readiness {
        match resource.detail.failure().zip(self.accepted.get(&resource.id)) {
            Some((_, at)) if at.elapsed() < RETRY_SHOWS_WITHIN => {
                Readiness::stays(Status::Waiting, deleting::RESOURCE)
            }
            Some((cause, _)) => {
                Readiness::stays(Status::Blocked, format!("AWS failed to delete it: {cause}"))
            }
            None => readiness,
        }
    }
}

/// Keeps the data that a program of the plan may have failed to back up.
fn withhold_data(ctx: &PassContext<'_>, findings: &mut Findings<Write>) {
    if ctx.target.is_deleting() {
        ctx.run.programs.withhold_data(&ctx.target.scope, ctx.pass.preview, findings);
    }
}

/// A resource's readiness. A preview must not call kept or blocked what the steps before this one
/// will free.
fn foreseen(ctx: &PassContext<'_>, inventory: &Inventory, resource: &Resource) -> Readiness {
    let (scope, hosts) = (&ctx.target.scope, resource.detail.hosts());
    let will_go = |host: &&Instance| {
        host.is_deleting()
            || scope.own_instance(host).is_ok()
            || (scope.has_member(host) && stage::takes_node_groups(ctx.run))
    };
    let running: Vec<_> =
        hosts.iter().filter(|it| !it.is_deleting()).map(|it| it.id.as_str()).collect();
    let readiness = inventory.readiness(resource);
    // A stack's other obstacles outlast its instances, which block it only once the cluster is gone.
    let has_others = stack::is_one(resource) && !scope.is_gone();
    if ctx.pass.preview && !running.is_empty() && hosts.iter().all(will_go) && !has_others {
        let reason = format!("{}, once {} is gone", resource.detail.deletion(), some_of(&running));
        return Readiness::stays(Status::Queued, reason);
    }
    readiness
}

/// How to list a resource that may go only once the cluster has. `None` while this run has yet to
/// delete the cluster, since the resource must not hold this step up.
fn until_the_cluster_goes(
    ctx: &PassContext<'_>,
    inventory: &Inventory,
    resource: &Resource,
) -> Option<(Status, Reason)> {
    if !ctx.target.scope.options.ends_the_cluster() {
        return Some((Status::Kept, Reason::from(AWAITS_CLUSTER)));
    }
    let queued = |words: &str| (Status::Queued, Reason::from(words));
    ctx.pass.preview.then(|| match foreseen(ctx, inventory, resource) {
        _ if resource.kind().request.is_none() => {
            queued("delete, if the cluster does not take it along")
        }
        Readiness::Stays(status @ (Status::Blocked | Status::Unread), reason) => (status, reason),
        Readiness::Stays(Status::Kept, _) => {
            queued("delete for good once the cluster is gone, unless it is still in use then")
        }
        _ => queued(&format!(
            "{} for good, as `also` asks, once the cluster is gone",
            resource.detail.deletion()
        )),
    })
}
