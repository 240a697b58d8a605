//! That EKS does not know a name proves nothing about a cluster that was never EKS's. With no
//! cluster to pin a VPC, each VPC is judged by itself.

use std::collections::{BTreeMap, BTreeSet};

use crate::aws::tag::EVIDENCE_TAG;
use crate::aws::{Aws, Instance, Scope, Tags};
use crate::engine::{Fault, Unread};

pub struct Life {
    /// By VPC, an instance that may belong to a living cluster.
    pub unexplained: BTreeMap<String, String>,
    /// The VPCs in which the cluster of this name is known to have been EKS's.
    pub explained: BTreeSet<String>,
}

/// `tagged` are the instances that have the cluster's tag.
pub async fn look_for_life(
    aws: &Aws,
    scope: &Scope,
    tagged: &[Instance],
    mut explained: BTreeSet<String>,
    unread: &Unread,
) -> Result<Life, Fault> {
    let is_evidence = |tags: &Tags| tags.get(EVIDENCE_TAG) == Some(scope.name.as_str());
    let in_instances = |all: &[Instance]| -> Vec<String> {
        all.iter().filter(|it| is_evidence(&it.tags)).filter_map(|it| it.vpc.clone()).collect()
    };
    let signs = tagged.iter().filter(|it| scope.is_sign_of_life(it));
    let mut unexplained: BTreeMap<_, _> =
        signs.filter_map(|it| Some((it.vpc.clone()?, it.id.clone()))).collect();
    explained.extend(in_instances(tagged));

    if unexplained.keys().any(|vpc| !explained.contains(vpc)) {
        let (instances, groups, interfaces) = futures::try_join!(
            aws.instances_with_tag_key(&[EVIDENCE_TAG]),
            unread.attempt(
                "security groups, for evidence of EKS",
                aws.security_groups_of_eks(&scope.name)
            ),
            unread.attempt(
                "network interfaces, for evidence of EKS",
                aws.interfaces_of_eks(&scope.name)
            ),
        )?;
        let resources = groups.into_iter().chain(interfaces).flatten();
        explained.extend(in_instances(&instances));
        explained
            .extend(resources.filter(|(tags, _)| is_evidence(tags)).filter_map(|(_, vpc)| vpc));
    }
    unexplained.retain(|vpc, _| !explained.contains(vpc));
    Ok(Life { unexplained, explained })
}
