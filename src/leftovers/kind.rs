//! What the file of a kind of leftover provides: a [`ResourceKind`], which is its row in the table,
//! and a [`Detail`] for each [`Resource`] that it lists.
//!
//! The row lists resources and each resource names its row, so the two share this file.

use std::any::Any;
use std::fmt::Debug;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::{LocalBoxFuture, err};
use jiff::Timestamp;

use crate::aws::tag::clusters_named;
use crate::aws::{Aws, Instance, Owned, Provable, Scope, Tags, has_no_keep_tag};
use crate::cost::Cost;
use crate::engine::{Fault, Operation};
use crate::item::{Handle, Origin, Reason, ResourceHandle, Status, Subject, Veto};
use crate::run::Permit;

/// The name of the action that deletes leftovers.
pub const SWEEP: &str = "sweep-leftovers";

/// One or more calls to AWS, boxed so that a table or a trait object can return them.
pub type Calls<'a, T> = LocalBoxFuture<'a, Result<T, Fault>>;

/// A set of kinds that hold on to each other, so that all of them are listed or none is. Its name
/// is a plural noun, for reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family(pub &'static str);

/// Lists a kind. A scope only narrows the listing, so what comes back may be anybody's. `scan`
/// gives no scope.
type List = for<'a> fn(&'a Aws, Option<&'a Scope>) -> Calls<'a, Vec<Resource>>;
type Find = for<'a> fn(&'a Aws, &'a [String]) -> Calls<'a, Vec<Resource>>;
type Examine = for<'a> fn(&'a Aws, &'a mut [Resource]) -> Calls<'a, ()>;
type FindUses = for<'a> fn(Inquiry<'a>) -> Calls<'a, Vec<Use>>;

/// One kind of AWS resource, as a row of the table: how to read it, and which action deletes it.
#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct ResourceKind {
    /// What reports call one such resource.
    pub noun: &'static str,
    pub family: Family,
    pub list: List,
    /// Reads resources by id, whatever their tags. It is needed only if `list` narrows by tags.
    pub find: Option<Find>,
    /// Completes the cluster's own resources with what a listing does not show, for
    /// [`Detail::readiness`].
    pub examine: Option<Examine>,
    /// Finds out who uses the cluster's own resources. A kind can do without it if
    /// [`Detail::readiness`] already covers every use that AWS shows.
    pub uses: Option<FindUses>,
    /// Every read that the kind's file makes. `iam-policy` prints these.
    pub reads: &'static [Operation],
    /// Every write that a delete makes. `iam-policy` prints these for a plan that deletes the kind.
    pub writes: &'static [Operation],
    /// The call behind [`Detail::tag`], if lastout ever tags this kind.
    pub tagged_by: Option<Operation>,
    /// The action that deletes this kind, for a warning to name.
    pub removed_by: &'static str,
    /// Whether `sweep-leftovers` deletes it, as a controller would have.
    pub is_swept: bool,
    /// The word in `also` that lets the sweep delete this kind. Without it, the sweep only names
    /// it.
    pub request: Option<&'static str>,
    /// Whether the kind is listed only to be named in a report, unless `also` asks for it.
    pub is_informational: bool,
    /// Whether deleting it destroys data. A preview shows such a delete first, and never folds it.
    pub holds_data: bool,
    /// Whether a report also names those that merely lie in the VPC which the cluster leaves.
    pub is_named_by_vpc: bool,
    /// Gives the resources that the cluster itself has told of. They are named even if the listing
    /// fails.
    pub recall: fn(&Scope) -> Vec<Resource>,
}

impl ResourceKind {
    /// A kind that `sweep-leftovers` deletes without being asked.
    pub const fn new(noun: &'static str, family: Family, list: List) -> Self {
        Self {
            noun,
            family,
            list,
            find: None,
            examine: None,
            uses: None,
            tagged_by: None,
            reads: &[],
            writes: &[],
            removed_by: SWEEP,
            is_swept: true,
            request: None,
            is_informational: false,
            holds_data: false,
            is_named_by_vpc: false,
            recall: |_| Vec::new(),
        }
    }

    /// A kind that is deleted only if `also` has this word, and only once the cluster is gone.
    pub const fn on_request(
        word: &'static str,
        noun: &'static str,
        family: Family,
        list: List,
    ) -> Self {
        Self { request: Some(word), ..Self::only_named(noun, family, list) }
    }

    /// A kind that reports name, and that lastout never deletes.
    pub const fn only_named(noun: &'static str, family: Family, list: List) -> Self {
        Self { is_swept: false, is_informational: true, ..Self::new(noun, family, list) }
    }
}

/// An AWS resource of any kind in the table, as it was listed. It may be anybody's.
#[derive(Clone, Debug)]
pub struct Resource {
    /// Its id or ARN. A resource that has only a name gets its kind and that name.
    pub id: String,
    pub name: String,
    pub tags: Tags,
    pub vpc: Option<String>,
    pub created: Option<Timestamp>,
    pub detail: Arc<dyn Detail>,
}

/// What is particular to a resource of one kind: its own fields, its proof and its delete.
///
/// In each method, `it` is the [`Resource`] that holds this detail.
///
/// # Expected flow
///
/// 1. [`concerns`](Self::concerns) picks the cluster's resources and near misses from a listing.
/// 2. [`Scope::own`] asks [`is_unretained`](Self::is_unretained) and [`prove`](Self::prove).
/// 3. The kind's `examine` and `uses` run on what has been proved, and the proof is made again.
/// 4. [`readiness`](Self::readiness) says what stands in the way.
/// 5. If nothing does, and the run's checks pass, [`delete`](Self::delete) is called.
///
/// # What an implementer must do
///
/// - Compare names and tags exactly in `prove`. A listing's filters prove nothing.
/// - Call AWS only in `tag` and `delete`, and name each such call in the kind's row.
/// - Make `delete` safe to repeat, with no retry loop: a later pass sends it again if need be.
///
/// # What it may rely on
///
/// - [`Scope::own`] checks for a rival's tag, a stranger's use and the VPC.
/// - `delete` is given only a resource that has been proved, as an [`Owned`].
///
/// # Caveats
///
/// - Most methods are also called on strangers' resources, where what `examine` adds is missing.
/// - A kind that can go unproved once the cluster is gone must say so in
///   [`has_lasting_proof`](Self::has_lasting_proof), or a rerun will miss it.
pub trait Detail: Any + Debug + Send + Sync {
    fn kind(&self) -> &'static ResourceKind;

    /// Checks that a controller of this cluster has made the resource.
    fn prove(&self, it: &Resource, scope: &Scope) -> Result<(), Veto>;

    /// Whether the resource's own tags or name prove it, so that a run can still do so after the
    /// cluster is gone.
    fn has_lasting_proof(&self, _it: &Resource, _scope: &Scope) -> bool {
        true
    }

    /// Checks that the resource's owner has not asked for it to be kept.
    fn is_unretained(&self, it: &Resource, _scope: &Scope) -> Result<(), Veto> {
        has_no_keep_tag(&it.tags)
    }

    /// Writes one tag. A kind in EC2 leaves this out, since those are tagged in batches.
    fn tag<'a>(&'a self, _tagging: Tagging<'a>) -> Option<Calls<'a, ()>> {
        None
    }

    /// Deletes the resource. A kind that is only named leaves this out: its proof never passes, so
    /// it gets no order.
    fn delete<'a>(&'a self, DeleteRequest { it, .. }: DeleteRequest<'a>) -> Calls<'a, ()> {
        Box::pin(err(Fault::permanent(format!("lastout has no call that deletes {}", it.id))))
    }

    /// Whether the resource can be deleted now, and if not, exactly what stands in the way.
    fn readiness(&self, _it: &Resource, _around: Surroundings<'_>) -> Readiness {
        Readiness::FREE
    }

    /// Whether the resource may be deleted only once the cluster is gone.
    fn awaits_cluster(&self, _it: &Resource) -> bool {
        self.kind().request.is_some()
    }

    /// The instances whose termination would free the resource, if nothing else holds it.
    fn hosts(&self) -> Vec<&Instance> {
        Vec::new()
    }

    /// The clusters that the resource names. `scan` finds deleted clusters by these.
    fn clusters<'a>(&self, it: &'a Resource) -> Vec<&'a str> {
        clusters_named(&it.tags).collect()
    }

    /// Whether the resource is the cluster's or a near miss, and so worth a line in a report.
    fn concerns(&self, it: &Resource, scope: &Scope) -> bool {
        it.names(scope)
    }

    /// Whether the resource goes with something else, as a part of a running instance or of a node
    /// group does. It then gets no line of its own in a report.
    fn goes_with_its_host(&self, _it: &Resource) -> bool {
        false
    }

    /// The name of the pool of machines that the resource is, if it has members.
    fn pool(&self, _it: &Resource) -> Option<String> {
        None
    }

    /// Which machines the resource came with. A saved plan covers it if it covers those.
    fn origin(&self, _it: &Resource) -> Origin {
        Origin::Itself
    }

    /// What the resource bills.
    fn cost(&self) -> Cost {
        Cost::FREE
    }

    /// Whether deleting the resource destroys data.
    fn holds_data(&self) -> bool {
        self.kind().holds_data
    }

    /// What its delete does, for a preview.
    fn deletion(&self) -> &'static str {
        "delete"
    }

    /// Why an earlier deletion has failed, for a kind that AWS deletes in the background.
    fn failure(&self) -> Option<&str> {
        None
    }

    /// What a reader needs beside its id.
    fn about(&self, it: &Resource) -> String {
        if it.id.contains(&it.name) { String::new() } else { it.name.clone() }
    }
}

/// A delete that has passed the run's checks, with all that it takes to send it.
#[derive(Clone, Copy)]
pub struct DeleteRequest<'a> {
    pub aws: &'a Aws,
    pub permit: &'a Permit,
    pub it: &'a Owned<Resource>,
    /// The security groups whose rules name the resource, from [`Readiness::Free`].
    pub named_in: &'a [Resource],
}

/// A tag that has passed the run's checks, with all that it takes to write it.
#[derive(Clone, Copy)]
pub struct Tagging<'a> {
    pub aws: &'a Aws,
    pub permit: &'a Permit,
    pub it: &'a Resource,
    pub key: &'a str,
    pub value: &'a str,
}

/// What a kind is given to find out who uses the resources that are tagged as the cluster's.
#[derive(Clone, Copy)]
pub struct Inquiry<'a> {
    pub aws: &'a Aws,
    pub scope: &'a Scope,
    /// The cluster's own resources of this kind.
    pub about: &'a [Resource],
    /// All that was listed with them, whoever it belongs to.
    pub listed: &'a [Rc<Resource>],
}

/// A sighting of something that uses the resource with the id `of`.
pub struct Use {
    pub of: String,
    pub by: User,
}

/// Who uses a resource.
#[derive(Clone)]
pub enum User {
    /// An instance, which may well be the cluster's own.
    Instance(Arc<Instance>),
    /// Something that is known not to be the cluster's, by the name that a report gives it.
    Stranger(String),
    /// A healthy target, at an address that no instance has.
    Unknown(String),
    /// Something that keeps the resource from going, and does not make it anybody else's.
    Obstacle(Readiness),
}

/// All that was listed together with a resource, for [`Detail::readiness`] to find its holders in.
#[derive(Clone, Copy, Default)]
pub struct Surroundings<'a> {
    /// Every listed resource, since anybody's may hold on to something of the cluster's.
    pub listed: &'a [Rc<Resource>],
    pub owned: &'a [Rc<Owned<Resource>>],
}

/// Whether one resource can be deleted now, and if not, why.
#[derive(Clone, Debug)]
pub enum Readiness {
    /// It can be deleted, once the rules that name it are revoked in these security groups.
    Free { named_in: Vec<Resource> },
    /// It stays, for now or for good. The status is never ready.
    Stays(Status, Reason),
}

impl Readiness {
    /// The readiness of a resource whose delete rests on a read that has failed.
    pub fn unread(fault: &Fault) -> Self {
        Self::stays(Status::Unread, format!("nothing shows whether it may go: {fault}"))
    }

    pub const FREE: Self = Self::Free { named_in: Vec::new() };

    pub fn stays(status: Status, reason: impl Into<Reason>) -> Self {
        Self::Stays(status, reason.into())
    }

    /// The gravest of several: blocked before queued, and queued before waiting.
    pub fn worst(all: impl Iterator<Item = Self>) -> Self {
        let rank = |readiness: &Self| match readiness {
            Self::Free { .. } => 0,
            Self::Stays(Status::Waiting, _) => 1,
            Self::Stays(Status::Queued, _) => 2,
            Self::Stays(..) => 3,
        };
        all.max_by_key(rank).unwrap_or(Self::FREE)
    }
}

impl Surroundings<'_> {
    pub fn is_owned(self, id: &str) -> bool {
        self.owned.iter().any(|it| it.id == id)
    }

    /// The readiness of a resource that the resource with the id `user` uses. A user that has just
    /// gone holds nothing: if AWS has yet to let go, it refuses the delete.
    pub fn used_by(self, user: &str) -> Readiness {
        if self.is_owned(user) {
            Readiness::stays(Status::Queued, format!("it is used by {user}, which goes first"))
        } else if self.listed.iter().any(|it| it.id == user) {
            let why = format!("it is used by {user}, which is not this cluster's");
            Readiness::stays(Status::Blocked, why)
        } else {
            Readiness::FREE
        }
    }
}

impl Resource {
    /// A resource with no tags, no VPC and no age.
    pub fn new(id: String, name: String, detail: impl Detail) -> Self {
        Self { id, name, tags: Tags::default(), vpc: None, created: None, detail: Arc::new(detail) }
    }

    pub fn kind(&self) -> &'static ResourceKind {
        self.detail.kind()
    }

    /// Its detail as a `T`. `None` if it is of another kind.
    pub fn detail<T: Detail>(&self) -> Option<&T> {
        let detail: &dyn Any = &*self.detail;
        detail.downcast_ref()
    }

    /// Pairs it with one of its users.
    pub fn use_by(&self, by: User) -> Use {
        Use { of: self.id.clone(), by }
    }

    pub fn subject(&self) -> Subject {
        Subject::new(self.kind().noun, &self.id)
            .about(self.detail.about(self))
            .created(self.created)
            .holding_data(self.detail.holds_data())
            .costing(self.detail.cost())
            .tagged(&self.tags)
            .in_pool(self.detail.pool(self))
            .with_handle(Handle::Resource(ResourceHandle {
                awaits_cluster: self.detail.awaits_cluster(self),
                is_on_request: self.kind().request.is_some(),
                origin: self.detail.origin(self),
            }))
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.get(key)
    }

    /// Whether its tags or its name point at the scope's cluster.
    pub fn names(&self, scope: &Scope) -> bool {
        self.detail.clusters(self).contains(&scope.cluster_name())
    }

    /// Whether this run's `sweep-leftovers` deletes it, if it is the cluster's.
    pub fn is_swept(&self, scope: &Scope) -> bool {
        self.kind().is_swept || self.kind().is_requested(&scope.options.also)
    }

    /// The action that deletes it, for a warning to name.
    pub fn removed_by(&self) -> &'static str {
        if self.detail.awaits_cluster(self) { SWEEP } else { self.kind().removed_by }
    }

    pub fn concerns(&self, scope: &Scope) -> bool {
        self.detail.concerns(self, scope)
    }

    /// Whether a report names it for lying in a VPC that the cluster leaves.
    pub fn is_beside(&self, scope: &Scope) -> bool {
        let is_left = |vpc: &String| {
            scope.cluster.vpc.as_ref() == Some(vpc) || scope.facts.borrow().left_vpcs.contains(vpc)
        };
        self.kind().is_named_by_vpc && self.vpc.as_ref().is_some_and(is_left)
    }

    pub fn goes_with_its_host(&self) -> bool {
        self.detail.goes_with_its_host(self)
    }
}

impl Provable for Resource {
    fn id(&self) -> &str {
        &self.id
    }

    fn is_unretained(&self, scope: &Scope) -> Result<(), Veto> {
        self.detail.is_unretained(self, scope)
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }

    fn vpc(&self) -> Option<&str> {
        self.vpc.as_deref()
    }

    fn prove(&self, scope: &Scope) -> Result<(), Veto> {
        self.detail.prove(self, scope)
    }
}
