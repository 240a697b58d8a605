//! The refusal of a bare cluster name that neither EKS nor any resource knows. Such a name is more
//! likely a slip than a finished teardown, until the user says otherwise.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use crate::cluster::{ClusterSelector, Host, Identity, Target, TargetError, is_near};
use crate::engine::{Class, RetryLimit, Unread};
use crate::leftovers;
use crate::plan::Region;
use crate::words::some_of;

/// The time allowed for listing the clusters of all other regions, which gives only a hint.
const SEARCH_WITHIN: Duration = Duration::from_secs(10);

/// Refuses a name of which there is no trace, and says where it, or one like it, does live.
pub async fn refuse_a_slip(
    target: &Target,
    selector: &ClusterSelector,
    host: &Host,
) -> Result<(), TargetError> {
    let Target { aws, scope, identity: Identity { cluster, region, account }, .. } = target;
    if scope.cluster.created.is_some()
        || selector.has_arn
        || selector.pin.is_some()
        || selector.may_be_unknown
    {
        return Ok(());
    }
    let unread = Unread::default();
    match RetryLimit::Bounded.over(leftovers::has_trace(aws, scope, &unread)).await {
        Ok(false) => {}
        Err(fault) if fault.class == Class::Fatal => return Err(fault.into()),
        // If a listing fails, the run meets that too, and names it.
        Ok(true) | Err(_) => return Ok(()),
    }
    let mut same = Vec::new();
    let mut similar = target.similar_names.clone();
    for (other, name) in clusters_elsewhere(target, host).await {
        if name == cluster.as_str() {
            same.push(other.to_string());
        } else if is_near(cluster.as_str(), &name) {
            similar.push(format!("{name} in {other}"));
        }
    }
    let unread = unread.subjects();
    let hints = [
        (!unread.is_empty()).then(|| format!(" Not looked at: {}.", unread.join(", "))),
        (!same.is_empty()).then(|| format!(" A cluster of that name is in {}.", same.join(", "))),
        (!similar.is_empty()).then(|| format!(" Did you mean {}?", some_of(&similar))),
    ];
    let hints: String = hints.into_iter().flatten().collect();
    Err(TargetError::refused(
        format!(
            "EKS has no cluster {cluster} in {region}, account {account}, and nothing there names it.{hints}"
        ),
        "check --cluster, --region and the credentials. If it is already deleted, give its ARN or --ignore-not-found",
    ))
}

/// The clusters of the account's other regions. A region that cannot be read is left out.
async fn clusters_elsewhere(target: &Target, host: &Host) -> Vec<(Region, String)> {
    let regions = RetryLimit::Brief.over(target.aws.enabled_regions()).await.unwrap_or_default();
    let read = async |region: Region| {
        let names = async { host.aws(Some(&region), &target.login).await.cluster_names().await };
        let names = timeout(SEARCH_WITHIN, RetryLimit::Brief.over(names)).await;
        names.into_iter().flatten().flatten().map(|name| (region.clone(), name)).collect::<Vec<_>>()
    };
    let others = regions.into_iter().filter(|region| *region != target.identity.region);
    join_all(others.map(read)).await.concat()
}
