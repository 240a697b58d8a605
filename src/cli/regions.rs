//! Looks at several regions, for `scan` and `reap`.

use futures::{StreamExt, stream};

use crate::aws::{Aws, Login};
use crate::cluster::Host;
use crate::engine::{Fault, Unread};
use crate::plan::Region;

const AT_ONCE: usize = 4;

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
