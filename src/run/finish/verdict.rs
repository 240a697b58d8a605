//! The read that `verify` makes, compared with what the steps answer for.
//!
//! While the cluster stays, a plan answers for what one of its steps lists, and the rest is named.
//! Once the cluster is deleting or gone, the plan answers for everything that `verify` would fail
//! on.

use std::collections::BTreeSet;

use crate::aws::deleting;
use crate::cluster::Target;
use crate::engine::{Fault, Findings, RetryLimit};
use crate::item::{Item, Reason, Status, Subject};
use crate::leftovers::{
    self, Inventory, Leftover, Readiness, Resource, balancing, interface, leftovers, sources,
};
use crate::run::read::context::PassContext;
use crate::run::step::Observed;
use crate::run::write::Write;
use crate::words::some_of;

/// The reason given for an instance that turned up too late to be retired.
pub const LAUNCHED_LATE: &str = "it was launched after the closing check; run again to retire it";
const HELD_UP: &str = "a failed step has held up its retirement; mend that and run again";

/// What is left, and is not among the `answered` items that the steps have listed.
/// `has_run_through` says whether every step has had its turn.
pub async fn unanswered(
    ctx: &PassContext<'_>,
    answered: &Findings<Write>,
    has_run_through: bool,
) -> Observed {
    let Target { aws, scope, .. } = ctx.target;
    let is_deleting = ctx.target.is_deleting();
    let families = leftovers::families(&scope.options.also);
    let mut findings = Findings::default();
    // While the cluster stays, a step has insisted already on each listing that matters.
    let inventory = async {
        let read = ctx.inventory(&families);
        if is_deleting { read.await } else { RetryLimit::Brief.over(read).await }
    };
    let (instances, inventory) =
        futures::try_join!(aws.instances_of(&scope.cluster.name), inventory)?;
    for (family, fault) in &inventory.unknown {
        if is_deleting {
            findings.unlisted(family.0, fault);
        } else {
            ctx.unread.note(family.0, fault);
        }
    }
    let [taken, kept] = [false, true].map(|is_kept| {
        let items = answered.items().filter(|item| (item.status == Status::Kept) == is_kept);
        items.map(|item| &item.subject.id).collect::<BTreeSet<_>>()
    });
    let mut found = leftovers(scope, !is_deleting, &instances, &inventory);
    found.retain(|it| !taken.contains(&it.subject.id));
    for Leftover { subject, resource, readiness } in found {
        match (readiness, resource) {
            // Somebody else has deleted the cluster, after the preview had called this kept.
            (_, Some(it))
                if scope.is_gone()
                    && it.kind().request.is_none()
                    && inventory.later.iter().any(|other| other.id == it.id) =>
            {
                findings.blocked(subject, left_behind(ctx, it));
            }
            (Readiness::Stays(Status::Kept, _), _) => {}
            // `verify` does not fail on what goes only on request, and a step has said why this stays.
            (_, Some(it)) if it.kind().request.is_some() && kept.contains(&it.id) => {}
            (Readiness::Free { .. }, None) if !has_run_through => {
                findings.blocked(subject, HELD_UP);
            }
            (Readiness::Free { .. }, None) => note_latecomer(ctx, subject, &mut findings).await,
            (Readiness::Stays(status, reason), None) => {
                findings.add(Item { subject, status, reason });
            }
            (Readiness::Stays(Status::Blocked, reason), Some(_)) if is_deleting => {
                findings.blocked(subject, reason);
            }
            (_, Some(it)) if is_deleting => findings.blocked(subject, left_behind(ctx, it)),
            (_, Some(it)) if kept.contains(&it.id) || inventory.find_proven(&it.id).is_none() => {}
            (_, Some(it)) => {
                let why = Reason::NoStep(it.removed_by());
                findings.warn(format!("{} {} is left, and {why}", subject.kind, subject.id));
                findings.kept(subject, why);
            }
        }
    }
    await_balancers_interfaces(ctx, &inventory, &mut findings).await?;
    Ok(findings)
}

/// The machines of a sleeping cluster that are not among the `answered` items.
pub async fn still_awake(ctx: &PassContext<'_>, answered: &Findings<Write>) -> Observed {
    let mut findings = Findings::default();
    let taken = answered.items().filter(|item| item.status != Status::Kept);
    let taken: BTreeSet<_> = taken.map(|item| &item.subject.id).collect();
    for instance in ctx.target.owned_instances().await?.iter().filter(|it| !taken.contains(&it.id))
    {
        if instance.is_deleting() {
            findings.waiting(instance.subject(), deleting::INSTANCE);
        } else {
            note_latecomer(ctx, instance.subject(), &mut findings).await;
        }
    }
    Ok(findings)
}

/// The reason given for a resource that outlives its cluster, with the command that removes it.
fn left_behind(ctx: &PassContext<'_>, resource: &Resource) -> String {
    let Target { identity, scope, login, .. } = ctx.target;
    let verb = if resource.kind().is_swept { "apply orphans" } else { "apply full" };
    let command = match resource.kind().request {
        Some(_) => "run this again".to_owned(),
        None => format!("`{}`", identity.command(verb, scope.cluster.vpc.as_deref(), login)),
    };
    format!(
        "it outlives the cluster, and no step of this run has removed it. To remove it: {command}"
    )
}

/// Lists an owned instance that no step has listed. The closing check gets to retire it, unless a
/// later step has begun to take the cluster apart.
async fn note_latecomer(ctx: &PassContext<'_>, subject: Subject, findings: &mut Findings<Write>) {
    // It may have been launched between the closing check's own scan and this read.
    let mut poller = ctx.run.instances.lock().await;
    let is_new = poller.states.presence(&subject.id).is_none();
    if ctx.run.plan.ends_in_the_closing_check && is_new {
        poller.scan_next_time();
        findings.wait_for(format!("a look at {}, which is new", subject.id));
    } else {
        findings.blocked(subject, LAUNCHED_LATE);
    }
}

/// Waits for the network interfaces of deleted load balancers. AWS deletes them some time after the
/// balancer, and they hold its subnets until then.
pub async fn await_balancers_interfaces(
    ctx: &PassContext<'_>,
    inventory: &Inventory,
    findings: &mut Findings<Write>,
) -> Result<(), Fault> {
    let Target { aws, scope, .. } = ctx.target;
    let plan = &ctx.run.plan;
    let is_unknown =
        inventory.unknown.iter().any(|(it, _)| [balancing::FAMILY, interface::FAMILY].contains(it));
    if is_unknown || !(plan.has(balancing::REMOVED_BY) || plan.has(leftovers::SWEEP)) {
        return Ok(());
    }
    let mut lingering = interface::of_balancers(aws, scope.cluster.vpc.as_deref()).await?;
    lingering.retain(|(_, name)| {
        // An earlier run may have deleted it, and then only the form of its name is left to go by.
        let may_be_ours = scope.facts.borrow().balancers.contains(name)
            || (scope.cluster.vpc.is_some() && balancing::is_a_controllers_name(name));
        may_be_ours && !inventory.all().any(|it| it.name == *name && sources::address(it).is_some())
    });
    if !lingering.is_empty() {
        let ids: Vec<_> = lingering.iter().map(|(it, _)| it.id.as_str()).collect();
        findings.wait_for(format!("AWS to release {}, of a deleted load balancer", some_of(&ids)));
    }
    Ok(())
}
