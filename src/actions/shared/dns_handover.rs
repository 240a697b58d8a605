//! external-dns removes a record only at its first look after the Service has gone. So it stays for that
//! look, and so must its node.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::Fault;
use crate::k8s::ExternalDns;
use crate::leftovers::dns_record::{self, DnsRecord};
use crate::run::PassContext;
use crate::words::span;

/// For the look itself, and its calls.
const ITS_LOOK_TAKES: Duration = Duration::from_secs(3);
/// Half of a step's usual deadline.
const LONGEST_INTERVAL: Duration = Duration::from_mins(10);
const BETWEEN_LISTINGS: Duration = Duration::from_secs(4);

/// Why external-dns may not go now.
pub enum Delay {
    Awaits(String),
    Stays(String),
}

#[derive(Default)]
pub struct DnsHandover {
    /// The owner ids that have had records in Route 53 during this run.
    seen: BTreeSet<String>,
    /// Those that have now, if that could be read, and when it was.
    present: Option<(Option<BTreeSet<String>>, Instant)>,
    began: Option<Instant>,
}

impl DnsHandover {
    /// `None` once it may go.
    pub async fn delay(
        &mut self,
        ctx: &PassContext<'_>,
        dns: &ExternalDns,
    ) -> Result<Option<Delay>, Fault> {
        let sources = &ctx.sources().await?.items;
        let source = sources
            .iter()
            .find(|it| it.kind.name != "TargetGroupBinding")
            .map(|it| it.kind.of(&it.meta));
        let has_records = self.has_records(ctx, &dns.registry.owner).await?;
        let (was_seen, interval) = (self.seen.contains(&dns.registry.owner), span(dns.interval));
        let went_at = ctx.target.scope.facts.borrow().source_went_at;
        // Its zones may be another account's, or not Route 53's, so only those that were seen can be seen gone.
        if source.is_none() && if was_seen { has_records == Some(false) } else { went_at.is_none() }
        {
            return Ok(None);
        }
        if dns.interval > LONGEST_INTERVAL {
            return Ok(Some(Delay::Stays(format!(
                "it looks only every {interval}, and has yet to remove its records"
            ))));
        }
        // An earlier run may have deleted the last of them a moment ago.
        let mut since = || went_at.unwrap_or(*self.began.get_or_insert_with(Instant::now));
        // A preview starts no wait: the time at the prompt must not count towards it.
        Ok(if ctx.pass.preview || since().elapsed() < dns.interval + ITS_LOOK_TAKES {
            Some(Delay::Awaits(format!(
                "external-dns to remove its records; it looks every {interval}"
            )))
        } else {
            source.map(|source| {
                Delay::Stays(format!("{source} is left, and its records would outlive it"))
            })
        })
    }

    async fn has_records(
        &mut self,
        ctx: &PassContext<'_>,
        owner: &str,
    ) -> Result<Option<bool>, Fault> {
        if self.present.as_ref().is_none_or(|(_, at)| at.elapsed() >= BETWEEN_LISTINGS) {
            let listed = ctx
                .unread
                .attempt(
                    dns_record::KIND.family.0,
                    dns_record::list(&ctx.target.aws, Some(&ctx.target.scope)),
                )
                .await?;
            let owners: Option<BTreeSet<_>> = listed.map(|all| {
                all.iter()
                    .filter_map(|it| it.detail())
                    .flat_map(|it: &DnsRecord| it.owners.clone())
                    .collect()
            });
            self.seen.extend(owners.iter().flatten().cloned());
            self.present = Some((owners, Instant::now()));
        }
        Ok(self.present.as_ref().and_then(|(owners, _)| Some(owners.as_ref()?.contains(owner))))
    }
}
