//! Waits for external-dns to remove its records.
//!
//! external-dns removes a record only at its first sync after the Service has gone. So it must stay
//! for that sync, and so must its node.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::Fault;
use crate::k8s::ExternalDns;
use crate::leftovers::balancing;
use crate::leftovers::dns_record::{self, DnsRecord};
use crate::run::PassContext;
use crate::words::span;

/// The time allowed for one sync of external-dns, with its calls to AWS.
const SYNC_TAKES: Duration = Duration::from_secs(3);
/// The longest sync interval that is waited for: half of a step's usual deadline.
const LONGEST_INTERVAL: Duration = Duration::from_mins(10);
const BETWEEN_LISTINGS: Duration = Duration::from_secs(4);
/// More would put off the first write.
const MOST_ZONES_IN_A_PREVIEW: usize = 3;

/// Why external-dns may not go now.
pub enum Delay {
    /// The step is to wait for this.
    Awaits(String),
    /// external-dns is to be kept, for this reason.
    Stays(String),
}

/// What `delete-workloads` has seen of external-dns's records, from pass to pass.
#[derive(Default)]
pub struct DnsHandover {
    /// The owner ids that have had records in Route 53 during this run.
    seen: BTreeSet<String>,
    /// The owner ids that had records at the last listing, unless that failed, and when it was
    /// made.
    present: Option<(Option<BTreeSet<String>>, Instant)>,
    /// When the wait began, for a run that has seen no balancer source go.
    began: Option<Instant>,
}

impl DnsHandover {
    /// Why this external-dns may not be deleted yet. `None` once it may.
    pub async fn delay(
        &mut self,
        ctx: &PassContext<'_>,
        dns: &ExternalDns,
    ) -> Result<Option<Delay>, Fault> {
        let sources = &ctx.sources().await?.items;
        let source = sources.iter().find(|it| it.kind.name != "TargetGroupBinding");
        let owner = &dns.registry.owner;
        let has_records = self.has_records(ctx, owner).await?;
        let went_at = ctx.target.scope.facts.borrow().source_went_at;
        // Its zones may be another account's, or not Route 53's, so only records that were seen can
        // be seen gone.
        let is_done =
            if self.seen.contains(owner) { has_records == Some(false) } else { went_at.is_none() };
        if source.is_none() && is_done {
            return Ok(None);
        }
        let interval = span(dns.interval);
        if dns.interval > LONGEST_INTERVAL {
            let reason =
                format!("it looks only every {interval}, and has yet to remove its records");
            return Ok(Some(Delay::Stays(reason)));
        }
        // An earlier run may have deleted the last balancer source a moment ago.
        let mut since = || went_at.unwrap_or(*self.began.get_or_insert_with(Instant::now));
        let mut wait = dns.interval + SYNC_TAKES;
        // A step beside this one is still deleting the sources. This step must have time left to end in.
        if source.is_some() && ctx.run.running.has(balancing::REMOVED_BY) {
            wait = wait.max(ctx.run.plan.policy.timeout / 2);
        }
        // A preview starts no wait: the time at the prompt must not count towards it.
        if ctx.pass.preview || since().elapsed() < wait {
            let what = format!("external-dns to remove its records; it looks every {interval}");
            return Ok(Some(Delay::Awaits(what)));
        }
        let source = source.map(|it| it.kind.of(&it.meta));
        Ok(source.map(|it| Delay::Stays(format!("{it} is left, and its records would outlive it"))))
    }

    /// Whether Route 53 has records with this owner id. `None` if that could not be read.
    async fn has_records(
        &mut self,
        ctx: &PassContext<'_>,
        owner: &str,
    ) -> Result<Option<bool>, Fault> {
        if self.present.as_ref().is_none_or(|(_, at)| at.elapsed() >= BETWEEN_LISTINGS) {
            let most = if ctx.pass.preview {
                MOST_ZONES_IN_A_PREVIEW
            } else {
                dns_record::MOST_ZONES_UNASKED
            };
            let list = dns_record::list_within(&ctx.target.aws, &ctx.target.scope, most);
            let listed = ctx.unread.attempt(dns_record::KIND.family.0, list).await?.flatten();
            let owners: Option<BTreeSet<_>> = listed.map(|all| {
                let records = all.iter().filter_map(|resource| resource.detail());
                records.flat_map(|record: &DnsRecord| record.owners.clone()).collect()
            });
            self.seen.extend(owners.iter().flatten().cloned());
            self.present = Some((owners, Instant::now()));
        }
        let has =
            self.present.as_ref().and_then(|(owners, _)| Some(owners.as_ref()?.contains(owner)));
        // A preview reads fewer zones than a run.
        self.present.take_if(|_| ctx.pass.preview);
        Ok(has)
    }
}
