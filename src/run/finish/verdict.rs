//! The read that `verify` makes, held against what the steps answer for.
//!
//! While the cluster stays, a plan answers for what one of its steps lists, and the rest is named.
//! Once it is going, the plan answers for everything that `verify` would fail on.

use std::collections::BTreeSet;

use crate::cluster::Target;
use crate::engine::{Fault, Findings, RetryLimit};
use crate::item::{Item, Reason, Status, Subject};
use crate::leftovers;
use crate::leftovers::{
    Inventory, Leftover, Readiness, Resource, balancing, interface, leftovers, sources,
};
use crate::run::read::context::PassContext;
use crate::run::step::Observed;
use crate::run::write::Write;
use crate::words::some_of;

pub const LAUNCHED_LATE: &str = "it was launched after the closing check; run again to retire it";

/// What is left, and is not among the `answered` items that the steps have listed.
pub(in crate::run) async fn unanswered(
    ctx: &PassContext<'_>,
    answered: &Findings<Write>,
) -> Observed {
    let (Target { aws, scope, .. }, is_deleting) = (ctx.target, ctx.target.is_deleting());
    let (families, mut findings) = (leftovers::families(&scope.options.also), Findings::default());
    // While the cluster stays, a step has insisted already on each listing that matters.
    let inventory = async {
        if is_deleting {
            ctx.inventory(&families).await
        } else {
            RetryLimit::Brief.over(ctx.inventory(&families)).await
        }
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
    let found = leftovers(scope, !is_deleting, &instances, &inventory);
    for Leftover { subject, resource, readiness } in
        found.into_iter().filter(|it| !taken.contains(&it.subject.id))
    {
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

fn left_behind(ctx: &PassContext<'_>, it: &Resource) -> String {
    let Target { identity, scope, login, .. } = ctx.target;
    let verb = if it.kind().is_swept { "apply orphans" } else { "apply full" };
    let command = match it.kind().request {
        Some(_) => "run this again".to_owned(),
        None => format!("`{}`", identity.command(verb, scope.cluster.vpc.as_deref(), login)),
    };
    format!(
        "it outlives the cluster, and no step of this run has removed it. To remove it: {command}"
    )
}

/// The closing check retires it, unless a later step has begun to take the cluster apart.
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

/// AWS releases a balancer's interfaces some time after the balancer, and they hold its subnets until then.
async fn await_balancers_interfaces(
    ctx: &PassContext<'_>,
    inventory: &Inventory,
    findings: &mut Findings<Write>,
) -> Result<(), Fault> {
    let (Target { aws, scope, .. }, plan) = (ctx.target, &ctx.run.plan);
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
