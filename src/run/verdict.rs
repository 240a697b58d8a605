//! The end of a teardown: every step looks again, and then comes the read that `verify` makes.
//!
//! A plan answers for what one of its steps lists. The rest is named.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use super::look::Look;
use super::observer::Observed;
use super::peers::Peers;
use super::write::Write;
use crate::aws::InstanceId;
use crate::cause::Cause;
use crate::cluster::Target;
use crate::engine::{Fault, Findings, Item, Patience, Status};
use crate::leftovers::{self, Family, Inventory, Leftover, Verdict, leftovers};

pub const LAUNCHED_LATE: &str = "it was launched after the closing check; run again to retire it";

/// A service that has taken this long to give no answer is not asked for names again.
const SILENCE: Duration = Duration::from_secs(5);

/// `retires_latecomers` if the step that gives it is the closing check.
pub async fn give(
    look: &Look<'_>,
    peers: &Peers,
    retires_latecomers: bool,
    findings: &mut Findings<Write>,
) -> Result<(), Fault> {
    let target = look.target;
    if target.api().is_some() {
        target.api_has_gone().await?;
    }
    findings.merge(peers.observe_again(look).await?);

    let (instances, inventory) =
        futures::try_join!(target.aws.instances_of(&target.scope.name), inventory(look))?;
    let [answered, kept] = [false, true].map(|is_kept| {
        let items = findings.items().filter(|item| (item.status == Status::Kept) == is_kept);
        items.map(|item| item.subject.id.clone()).collect::<BTreeSet<_>>()
    });
    let mut late = Findings::default();
    for Leftover { subject, verdict, resource } in
        leftovers(&target.scope, !target.is_going(), &instances, &inventory)
    {
        let is_instance = subject.handle::<InstanceId>().is_some();
        match (verdict, resource) {
            (Verdict::Stays(Status::Kept, _), _) => {}
            _ if answered.contains(&subject.id) => {}
            (Verdict::Free { .. }, _) if is_instance => {
                // It may have been launched between that step's own scan and this read.
                let mut poller = look.run.instances.lock().await;
                if retires_latecomers && poller.states.presence(&subject.id).is_none() {
                    poller.scan_next_time();
                    findings.wait_for(format!("a look at {}, which is new", subject.id));
                } else {
                    late.blocked(subject, LAUNCHED_LATE);
                }
            }
            (Verdict::Stays(status, reason), _) if is_instance => {
                late.add(Item { subject, status, reason });
            }
            (Verdict::Stays(_, reason), None) => {
                late.warn(format!("{} {} is left: {reason}", subject.kind, subject.id));
            }
            // A step has kept it, and said why.
            (_, Some(it)) if it.detail.awaits_cluster(&it) && kept.contains(&it.id) => {}
            (_, resource) => {
                let action = resource.map_or(leftovers::SWEEP, |it| it.removed_by());
                late.warn(format!(
                    "{} {} is left, and this plan has no step for it; a `{action}` step would remove it",
                    subject.kind, subject.id
                ));
            }
        }
    }
    findings.merge(late);
    if findings.is_settled() {
        findings.merge(named(look).await?);
    }
    Ok(())
}

/// What is the cluster's and stays, of the kinds that no run depends on. They are dear to list.
pub async fn named(look: &Look<'_>) -> Observed {
    let (Target { aws, scope, .. }, mut findings) = (look.target, Findings::default());
    if !look.target.is_going() && scope.known.borrow().registries.is_none() {
        look.unread.attempt("workloads", look.workloads()).await?;
    }
    let list = async |family: Family| {
        let (silent, began) = (look.run.silent.borrow().get(&family).cloned(), Instant::now());
        let read = async {
            silent.map_or(Ok(()), Err)?;
            look.listing().of(&[family], aws, Some(scope)).await.inspect_err(|fault| {
                if fault.cause == Cause::Unreachable && began.elapsed() >= SILENCE {
                    look.run.silent.borrow_mut().insert(family, fault.clone());
                }
            })
        };
        Ok::<_, Fault>(look.unread.attempt(family.0, read).await?.map(|_| family))
    };
    let readable: Vec<_> =
        try_join_all(leftovers::named_families(&scope.also).into_iter().map(list))
            .await?
            .into_iter()
            .flatten()
            .collect();
    let listed = look.listing().of(&readable, aws, Some(scope)).await?;
    for (resource, veto) in Inventory::sort(listed, scope).recalling(scope).near_misses {
        findings.kept(resource.subject(), veto);
    }
    Ok(findings)
}

/// Of whatever can be read. A step that answers for a family has insisted on it already.
async fn inventory(look: &Look<'_>) -> Result<Inventory, Fault> {
    let Target { aws, scope, .. } = look.target;
    let list = async |family: &Family| {
        let listed = look.unread.attempt(family.0, look.list(*family, Patience::Brief)).await?;
        Ok::<_, Fault>(listed.map(|()| *family))
    };
    let known: Vec<_> = try_join_all(leftovers::families(&scope.also).iter().map(list))
        .await?
        .into_iter()
        .flatten()
        .collect();
    let read = Inventory::read(look.listing(), aws, scope, &known, &look.unread);
    match look.unread.attempt("what holds the leftovers", read).await? {
        Some(inventory) => Ok(inventory),
        None => Ok(Inventory::sort(look.listing().of(&known, aws, Some(scope)).await?, scope)),
    }
}
