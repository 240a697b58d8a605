//! Proof that a resource is this cluster's to delete.
//!
//! Only this module can make an [`Owned`]. EC2's filters are patterns, so they merely narrow a
//! listing: every comparison that counts is made here, exactly.

use std::ops::Deref;

use super::eks::Cluster;
use super::instances::Instance;
use super::scope::Scope;
use super::tag::{
    AUTO_MODE_TAG, CLUSTER_TAG_PREFIX, DELETABLE_TAG, EKS_CLUSTER_TAG, KEEP_TAG, Tags,
    clusters_named,
};
use crate::item::Veto;

/// A thing that has been proved to be this cluster's to delete. Every delete in AWS takes one.
///
/// The proof is as old as the read that it was made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owned<T>(T);

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// An AWS resource, other than an instance, that [`Scope::own`] can prove to be the cluster's.
///
/// # What an implementer must do
///
/// Judge only by the resource as it was read and by the [`Scope`], and compare names and tags
/// exactly. Any doubt is a [`Veto`], whose words go into the report.
///
/// # What it may rely on
///
/// [`Scope::own`] makes the checks that hold for every kind: a rival's tag, a stranger's use, the
/// VPC, and signs of life. It asks [`is_unretained`](Self::is_unretained) before
/// [`prove`](Self::prove), and the first veto wins.
///
/// # Caveats
///
/// The scope's facts change during a run, so the same resource may get another answer later.
pub trait Provable {
    /// The id under which a stranger's use of the resource is recorded.
    fn id(&self) -> &str;

    fn tags(&self) -> &Tags;

    /// The resource's VPC. Without one, a sign of life in any VPC vetoes the resource, unless it is
    /// tagged deletable.
    fn vpc(&self) -> Option<&str>;

    /// Checks that one of the cluster's controllers has made the resource.
    fn prove(&self, scope: &Scope) -> Result<(), Veto>;

    /// Checks that the resource's owner has not asked for it to be kept.
    fn is_unretained(&self, scope: &Scope) -> Result<(), Veto>;
}

/// Vetoes whatever is tagged [`KEEP_TAG`].
pub fn has_no_keep_tag(tags: &Tags) -> Result<(), Veto> {
    if !tags.has(KEEP_TAG) {
        return Ok(());
    }
    Err(Veto::Retained {
        why: format!("it is tagged {KEEP_TAG}"),
        advice: "take that tag off, and run again".to_owned(),
    })
}

impl Scope {
    /// Whether an instance's tags put it in one of the cluster's groups. That is too little to
    /// terminate it, which takes [`Self::own_member`].
    pub fn has_member(&self, instance: &Instance) -> bool {
        let tags = &instance.tags;
        instance.group().is_some()
            && (self.has_tagged(tags) || self.is_named_by(tags, EKS_CLUSTER_TAG))
            && self.is_unshared(tags).is_ok()
    }

    /// The key `kubernetes.io/cluster/NAME`.
    pub fn cluster_tag(&self) -> String {
        format!("{CLUSTER_TAG_PREFIX}{}", self.cluster.name)
    }

    /// Whether this is a living instance with the cluster's tag that neither Karpenter nor EKS has
    /// made: a control plane or a worker of a cluster that may never have been EKS's.
    pub fn is_sign_of_life(&self, instance: &Instance) -> bool {
        let is_explained = instance.pool().is_some()
            || instance.node_group().is_some()
            || instance.is_managed
            || instance.tags.has(AUTO_MODE_TAG);
        instance.tags.has(&self.cluster_tag()) && !is_explained && !instance.is_deleting()
    }

    /// Proves that this is the cluster that the run began with. `None` for a namesake.
    pub fn own_cluster(&self, cluster: Cluster) -> Option<Owned<Cluster>> {
        (cluster.name == self.cluster.name && Some(cluster.created) == self.cluster.created)
            .then_some(Owned(cluster))
    }

    /// Proves that Karpenter has launched this instance for the cluster, and that it may go.
    pub fn own_instance(&self, instance: &Instance) -> Result<Owned<Instance>, Veto> {
        let tags = &instance.tags;
        if instance.is_managed || tags.has(AUTO_MODE_TAG) {
            return Err(Veto::Managed);
        }
        self.has_cluster_tag(tags)?;
        if let Some(group) = instance.group() {
            return Err(Veto::GroupMember(group.to_owned()));
        }
        if instance.pool().is_none() {
            return Err(Veto::NoPoolTag);
        }
        self.has_no_rival(tags)?;
        has_no_keep_tag(tags)?;
        // An instance loses its VPC with its interfaces, while it is still shutting down.
        if instance.vpc.is_some() || !instance.is_deleting() {
            self.is_in_vpc(instance.vpc.as_deref())?;
        }
        Ok(Owned(instance.clone()))
    }

    /// Proves that this instance is in one of the cluster's Auto Scaling groups, and that it may
    /// go. It serves for a Node that is to be replaced, and for an instance whose group is to be
    /// deleted.
    pub fn own_member(
        &self,
        instance: &Instance,
        is_our_group: impl FnOnce(&str) -> bool,
    ) -> Result<Owned<Instance>, Veto> {
        let name = instance.scaling_group().ok_or(Veto::NoPoolTag)?;
        if instance.is_managed {
            return Err(Veto::Managed);
        }
        if !is_our_group(name) {
            return Err(Veto::OtherGroup(name.to_owned()));
        }
        self.is_unshared(&instance.tags)?;
        has_no_keep_tag(&instance.tags)?;
        self.is_in_vpc(instance.vpc.as_deref())?;
        Ok(Owned(instance.clone()))
    }

    /// Proves that a resource is the cluster's to delete, by its kind's own proof and by the checks
    /// that hold for every kind.
    pub fn own<T: Provable + Clone>(&self, thing: &T) -> Result<Owned<T>, Veto> {
        self.is_unshared(thing.tags())?;
        if let Some(user) = self.facts.borrow().users.get(thing.id()) {
            return Err(Veto::InUse(user.clone()));
        }
        thing.is_unretained(self)?;
        thing.prove(self)?;
        if thing.vpc().is_some() {
            self.is_in_vpc(thing.vpc())?;
        } else if let Some(vpc) = self.facts.borrow().alive.keys().next()
            // What is tagged deletable was proved while the cluster existed, so is no namesake's.
            && !self.is_tagged_deletable(thing.tags())
        {
            return Err(Veto::Namesake(vpc.clone()));
        }
        Ok(Owned(thing.clone()))
    }

    /// Whether this instance lives, and nothing shows it to be the cluster's.
    pub fn is_a_stranger(&self, instance: &Instance) -> bool {
        let is_ours =
            self.is_named_alone(&instance.tags) && self.is_in_vpc(instance.vpc.as_deref()).is_ok();
        !instance.is_deleting() && !is_ours && !self.facts.borrow().nodes.contains(&instance.id)
    }

    /// Whether these tags name this cluster, and no other.
    pub fn is_named_alone(&self, tags: &Tags) -> bool {
        clusters_named(tags).next().is_some() && self.has_no_rival(tags).is_ok()
    }

    /// Whether this tag's value is the cluster's name.
    pub fn is_named_by(&self, tags: &Tags, key: &str) -> bool {
        tags.get(key) == Some(self.cluster_name())
    }

    /// Whether a run that was about to delete the cluster has tagged this as due to go afterwards.
    pub fn is_tagged_deletable(&self, tags: &Tags) -> bool {
        self.is_named_by(tags, DELETABLE_TAG)
    }

    /// Whether these tags include `kubernetes.io/cluster/NAME=owned`.
    pub fn has_tagged(&self, tags: &Tags) -> bool {
        self.has_cluster_tag(tags).is_ok()
    }

    /// Checks that no tag marks a thing as shared, or as another cluster's.
    pub fn is_unshared(&self, tags: &Tags) -> Result<(), Veto> {
        match self.has_cluster_tag(tags) {
            Err(veto @ Veto::NotOwned { .. }) => Err(veto),
            _ => self.has_no_rival(tags),
        }
    }

    fn has_cluster_tag(&self, tags: &Tags) -> Result<(), Veto> {
        let key = self.cluster_tag();
        match tags.get(&key) {
            Some("owned") => Ok(()),
            Some(value) => Err(Veto::NotOwned { key, value: value.to_owned() }),
            None => Err(Veto::NoClusterTag(key)),
        }
    }

    fn has_no_rival(&self, tags: &Tags) -> Result<(), Veto> {
        let rival = clusters_named(tags).find(|name| *name != self.cluster_name());
        rival.map_or(Ok(()), |name| Err(Veto::OtherCluster(name.to_owned())))
    }

    /// Checks that this is the cluster's VPC, if that is known, and that it holds no sign of life.
    fn is_in_vpc(&self, found: Option<&str>) -> Result<(), Veto> {
        if let Some(expected) = &self.cluster.vpc
            && found != Some(expected)
        {
            let found = found.unwrap_or("no known VPC").to_owned();
            return Err(Veto::OtherVpc { found, expected: expected.clone() });
        }
        let Some(vpc) = found else { return Ok(()) };
        let sign = self.facts.borrow().alive.get(vpc).cloned();
        sign.map_or(Ok(()), |sign| Err(Veto::Alive { vpc: vpc.to_owned(), sign }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aws::tag::{NODE_GROUP_TAG, SCALING_GROUP_TAG};
    use crate::testing::{instance, scope, tags};

    const OURS: (&str, &str) = ("kubernetes.io/cluster/c1", "owned");

    fn tagged(pairs: &[(&str, &str)]) -> Instance {
        Instance { tags: tags(pairs), ..instance("i-1") }
    }

    #[test]
    fn a_member_is_in_a_group_and_names_this_cluster_alone() {
        let group = (SCALING_GROUP_TAG, "g");
        for (pairs, is_member) in [
            (&[group, OURS][..], true),
            (&[group, (EKS_CLUSTER_TAG, "c1")], true),
            (&[group], false),
            (&[OURS], false),
            (&[group, OURS, ("kubernetes.io/cluster/c2", "owned")], false),
        ] {
            assert_eq!(scope().has_member(&tagged(pairs)), is_member, "{pairs:?}");
        }
    }

    #[test]
    fn what_karpenter_or_eks_has_made_is_no_sign_of_life() {
        assert!(scope().is_sign_of_life(&tagged(&[OURS])));
        for explained in [
            instance("i-1"),
            tagged(&[OURS, (NODE_GROUP_TAG, "g")]),
            tagged(&[OURS, (AUTO_MODE_TAG, "system")]),
            Instance { is_managed: true, ..tagged(&[OURS]) },
        ] {
            assert!(!scope().is_sign_of_life(&explained), "{explained:?}");
        }
    }

    #[test]
    fn there_is_no_advice_on_removing_what_is_somebody_elses() {
        let spared = Veto::Spared { why: String::new(), command: String::new() };
        assert!(spared.has_advice() && !Veto::OtherCluster("c2".into()).has_advice());
    }
}
