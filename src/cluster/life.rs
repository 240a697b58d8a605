//! Signs of life: instances which show that a cluster that EKS does not know may still be running.
//!
//! That EKS does not know a name proves nothing about a cluster that was never EKS's. With no
//! cluster to pin a VPC, each VPC is judged by itself.

use std::collections::{BTreeMap, BTreeSet};

use crate::aws::tag::EVIDENCE_TAG;
use crate::aws::{Aws, Instance, Scope, Tags};
use crate::engine::Fault;

/// The signs of life under a cluster's name, and the VPCs in which they are only leftovers.
pub struct Life {
    /// For each VPC, the id of an instance there that may belong to a living cluster.
    pub unexplained: BTreeMap<String, String>,
    /// The VPCs in which the cluster of this name is known to have been EKS's.
    pub explained: BTreeSet<String>,
}

/// Judges the signs of life among `tagged`, the instances that have the cluster's tag. Those in the
/// VPCs of `explained` do not count.
pub async fn look_for_life(
    aws: &Aws,
    scope: &Scope,
    tagged: &[Instance],
    mut explained: BTreeSet<String>,
) -> Result<Life, Fault> {
    let signs = tagged.iter().filter(|it| scope.is_sign_of_life(it));
    let mut unexplained: BTreeMap<_, _> =
        signs.filter_map(|it| Some((it.vpc.clone()?, it.id.clone()))).collect();
    explained.extend(vpcs_with_evidence(scope, tagged.iter().map(|it| (&it.tags, &it.vpc))));
    if unexplained.keys().any(|vpc| !explained.contains(vpc)) {
        explained.extend(evidence(aws, scope).await?);
    }
    unexplained.retain(|vpc, _| !explained.contains(vpc));
    Ok(Life { unexplained, explained })
}

/// The VPCs in which something shows that the cluster of this name was EKS's.
pub async fn evidence(aws: &Aws, scope: &Scope) -> Result<BTreeSet<String>, Fault> {
    let (instances, groups, interfaces) = futures::try_join!(
        aws.instances_with_tag_key(&[EVIDENCE_TAG]),
        aws.security_groups_of_eks(&scope.cluster.name),
        aws.interfaces_of_eks(&scope.cluster.name),
    )?;
    let resources = groups.iter().chain(&interfaces).map(|(tags, vpc)| (tags, vpc));
    Ok(vpcs_with_evidence(scope, instances.iter().map(|it| (&it.tags, &it.vpc)).chain(resources)))
}

fn vpcs_with_evidence<'a>(
    scope: &Scope,
    things: impl Iterator<Item = (&'a Tags, &'a Option<String>)>,
) -> BTreeSet<String> {
    let named = things.filter(|(tags, _)| scope.is_named_by(tags, EVIDENCE_TAG));
    named.filter_map(|(_, vpc)| vpc.clone()).collect()
}
