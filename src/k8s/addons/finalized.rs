//! The custom resources that have a finalizer, and so need their operator in order to go.

use super::balancers::is_source;
use crate::engine::{Class, Fault, RetryLimit, Unread, concurrently};
use crate::k8s::client::read::Kube;
use crate::k8s::objects::kind::Kind;
use crate::k8s::objects::object::Meta;
use crate::words::{counted, some_of};

/// The API groups that need no operator kept for them: lastout does the work of their finalizers
/// itself, or EKS runs their controllers.
const TENDED: [&str; 4] =
    ["karpenter.sh", "karpenter.k8s.aws", "vpcresources.k8s.aws", "eks.amazonaws.com"];

/// One custom kind, and those of its objects that have a lasting finalizer.
pub struct Finalized {
    pub kind: Kind,
    /// `None` if the kind could not be listed: no role can be asked to allow every kind.
    pub objects: Option<Vec<Meta>>,
}

/// Lists the custom kinds with their finalized objects, and notes in `unread` the kinds that could
/// not be listed. Balancer sources and the groups in `TENDED` are left out.
pub async fn list(kube: &Kube, unread: &Unread) -> Result<Vec<Finalized>, Fault> {
    let mut kinds = kube.custom_kinds().await?;
    kinds.retain(|kind| !TENDED.contains(&&*kind.group) && !is_source(kind));
    let list = |kind| RetryLimit::Brief.over(kube.list_metadata(kind));
    let lists = concurrently(kinds.iter().map(list)).await;

    let (mut all, mut names, mut first_fault) = (Vec::new(), Vec::new(), None);
    for (kind, listed) in kinds.into_iter().zip(lists) {
        let objects = match listed {
            Ok(objects) => {
                Some(objects.into_iter().filter(|it| !it.lasting_finalizers().is_empty()).collect())
            }
            Err(fault) if fault.class == Class::Fatal => return Err(fault),
            Err(fault) => {
                names.push(kind.resource());
                first_fault.get_or_insert(fault);
                None
            }
        };
        all.push(Finalized { kind, objects });
    }
    if let Some(fault) = first_fault {
        let kinds = counted(names.len(), "kind");
        unread.note(&format!("{kinds} of custom resource ({})", some_of(&names)), &fault);
    }
    Ok(all)
}
