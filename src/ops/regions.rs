//! The reads of `scan` and `reap` across several regions.

use futures::{StreamExt, stream};

use super::error::Error;
use crate::aws::{Aws, Login};
use crate::cluster::{Host, guards, region_in_use};
use crate::engine::{Fault, Unread};
use crate::plan::{Account, Region};
use crate::report::Report;

/// How many regions are read side by side.
const AT_ONCE: usize = 4;

/// The regions that [`scan`](crate::scan) and [`reap`](crate::reap) look in.
#[derive(Clone, Default)]
pub struct Regions {
    /// The regions that the user has named. If there are none, the AWS SDK's own region is meant.
    pub named: Vec<Region>,
    /// Whether every region that the account has enabled is meant instead.
    pub are_all: bool,
    /// The only account that the credentials may be for.
    pub account: Option<Account>,
}

impl Regions {
    /// The account of the credentials, and its regions that are meant, each once.
    pub(super) async fn resolve(
        &self,
        host: &Host,
        login: &Login,
    ) -> Result<(Account, Vec<Region>), Error> {
        let aws = host.aws(self.named.first(), login).await;
        let home = region_in_use(&aws, login)?;
        let account = aws.account().await?;
        guards::account(self.account.as_ref(), &account)?;
        let mut regions = if self.are_all {
            aws.enabled_regions().await?
        } else {
            [&[home], self.named.as_slice()].concat()
        };
        regions.sort();
        regions.dedup();
        Ok((account, regions))
    }
}

/// Calls `read` in each region, and returns all that it has found, and a line for each region where
/// it has failed. One that is denied, as by a service control policy, must not hide the others.
///
/// The informational reads that have failed are added to `report`.
pub async fn read_regions<T>(
    regions: &[Region],
    host: &Host,
    login: &Login,
    report: &mut Report,
    read: impl AsyncFn(&Aws, &Region, &Unread) -> Result<Vec<T>, Fault>,
) -> (Vec<T>, Vec<String>) {
    let reads = regions.iter().map(async |region| {
        let aws = host.aws(Some(region), login).await;
        let unread = Unread::default();
        (region, Box::pin(read(&aws, region, &unread)).await, unread)
    });
    let (mut all, mut failures) = (Vec::new(), Vec::new());
    let all_unread = Unread::default();
    for (region, found, unread) in stream::iter(reads).buffered(AT_ONCE).collect::<Vec<_>>().await {
        for (what, why) in unread.failures() {
            all_unread.note(&format!("{what} in {region}"), &why);
        }
        match found {
            Ok(found) => all.extend(found),
            Err(fault) => failures.push(format!("{region}: {fault}")),
        }
    }
    report.add_unread(&all_unread);
    (all, failures)
}
