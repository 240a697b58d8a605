//! Looks at several regions, for `scan` and `reap`.

use futures::{StreamExt, stream};

use super::error::Error;
use crate::aws::{Aws, Login};
use crate::cluster::{Host, guards, region_in_use};
use crate::engine::{Fault, Unread};
use crate::plan::{Account, Region};

const AT_ONCE: usize = 4;

/// The regions that [`scan`](crate::scan) and [`reap`](crate::reap) look in.
#[derive(Clone, Default)]
pub struct Regions {
    /// If there are none, the AWS SDK's own region is meant.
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

/// A region that is denied, as by a service control policy, must not hide the others.
pub struct InRegions<T> {
    pub found: Vec<T>,
    pub unread: Unread,
    pub failures: Vec<String>,
}

pub async fn read_regions<T>(
    regions: &[Region],
    host: &Host,
    login: &Login,
    read: impl AsyncFn(&Aws, &Region, &Unread) -> Result<Vec<T>, Fault>,
) -> InRegions<T> {
    let looks = regions.iter().map(async |region| {
        let (aws, unread) = (host.aws(Some(region), login).await, Unread::default());
        (region, Box::pin(read(&aws, region, &unread)).await, unread)
    });
    let mut all = InRegions { found: Vec::new(), unread: Unread::default(), failures: Vec::new() };
    for (region, found, unread) in stream::iter(looks).buffered(AT_ONCE).collect::<Vec<_>>().await {
        for (what, why) in unread.failures() {
            all.unread.note(&format!("{what} in {region}"), &why);
        }
        match found {
            Ok(found) => all.found.extend(found),
            Err(fault) => all.failures.push(format!("{region}: {fault}")),
        }
    }
    all
}
