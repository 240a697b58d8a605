//! What the file of a kind of leftover must say.

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use jiff::Timestamp;

use crate::aws::tag::{KEEP_TAG, clusters_named};
use crate::aws::{Aws, Instance, Owned, Provable, Scope, Tags, has_no_keep_tag};
use crate::engine::{Fault, Operation};
use crate::item::{Handle, Origin, Reason, ResourceHandle, Status, Subject, Veto};
use crate::plan::setting;
use crate::run::Permit;

pub const SWEEP: &str = "sweep-leftovers";

pub type Calls<'a, T> = LocalBoxFuture<'a, Result<T, Fault>>;

/// Kinds that hold on to each other, so that all of them are known or none is. It is a plural noun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family(pub &'static str);

/// A scope only narrows the listing: what it returns may be anybody's. `scan` gives none.
type List = for<'a> fn(&'a Aws, Option<&'a Scope>) -> Calls<'a, Vec<Resource>>;
type Find = for<'a> fn(&'a Aws, &'a [String]) -> Calls<'a, Vec<Resource>>;
type Examine = for<'a> fn(&'a Aws, &'a mut [Resource]) -> Calls<'a, ()>;
type FindUses = for<'a> fn(Inquiry<'a>) -> Calls<'a, Vec<Use>>;

/// The word in `also` that lets `volumes` and `snapshots` take what is under `Retain` too.
pub const RETAINED: &str = "retained";

#[derive(Debug)]
pub struct ResourceKind {
    /// Singular, for reports.
    pub noun: &'static str,
    pub family: Family,
    pub list: List,
    /// By id, whatever the tags. It is needed only if `list` narrows by tags.
    pub find: Option<Find>,
    /// Adds to the cluster's own what a listing does not show, for [`Detail::readiness`].
    pub examine: Option<Examine>,
    /// Finds out who uses the cluster's own. A kind without it has no use that AWS shows and
    /// that its [`Detail::readiness`] does not.
    pub uses: Option<FindUses>,
    /// Every call that the file makes. `iam-policy` prints these.
    pub reads: &'static [Operation],
    pub writes: &'static [Operation],
    /// The call behind [`Detail::tag`], if lastout ever tags this kind.
    pub tagged_by: Option<Operation>,
    /// The action that a warning names.
    pub removed_by: &'static str,
    /// Whether `sweep-leftovers` deletes it, as a controller would have.
    pub is_swept: bool,
    /// The word in `also` without which the sweep only names it.
    pub request: Option<&'static str>,
    /// Its listing only serves to name things, unless `also` asks for it.
    pub is_informational: bool,
    /// A preview shows its removal first, and never folds it.
    pub holds_data: bool,
    /// Those that the cluster itself has told of. They are named even if the listing fails.
    pub recall: fn(&Scope) -> Vec<Resource>,
}

impl ResourceKind {
    /// One that only `sweep-leftovers` deletes.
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
            recall: |_| Vec::new(),
        }
    }

    /// One that goes only if `also` has this word, and only once the cluster has.
    pub const fn on_request(
        word: &'static str,
        noun: &'static str,
        family: Family,
        list: List,
    ) -> Self {
        Self { request: Some(word), ..Self::only_named(noun, family, list) }
    }

    pub const fn only_named(noun: &'static str, family: Family, list: List) -> Self {
        Self { is_swept: false, is_informational: true, ..Self::new(noun, family, list) }
    }

    pub fn is_requested(&self, also: &BTreeSet<&str>) -> bool {
        self.request.is_some_and(|word| also.contains(word))
    }

    /// The last part of its proof. `why` names its owner, and `command` would remove it.
    pub fn if_requested(&self, scope: &Scope, why: &str, command: String) -> Result<(), Veto> {
        let why = why.to_owned();
        match self.request {
            Some(word) if scope.options.also.contains(word) => Ok(()),
            Some(word) => Err(Veto::Unrequested {
                why,
                word,
                set: asking_for(scope, &[word]).into(),
                command,
            }),
            None => Err(Veto::Spared { why, command }),
        }
    }

    /// Likewise, for a proof that the teardown destroys. `also` is advised only while it can still work.
    pub fn if_requested_in_time(
        &self,
        scope: &Scope,
        why: &str,
        command: String,
    ) -> Result<(), Veto> {
        let is_in_time = !scope.facts.borrow().is_under_way
            && (scope.options.deletes_cluster || scope.is_gone());
        self.if_requested(scope, why, command).map_err(|veto| match veto {
            Veto::Unrequested { why, set, command, .. } if is_in_time => {
                let now = "only this run can prove whose it is, so `also` must ask for it now";
                Veto::Spared { why: format!("{why}; {now} ({set})"), command }
            }
            Veto::Unrequested { why, command, .. } => Veto::Spared { why, command },
            other => other,
        })
    }

    /// For a kind that Kubernetes can put under `Retain`. `command` would remove it.
    pub fn unless_retained(&self, it: &Resource, scope: &Scope, command: &str) -> Result<(), Veto> {
        let has_the_policy = scope.facts.borrow().retained.contains(&it.id);
        if scope.options.also.contains(RETAINED) || !(has_the_policy || it.tags.has(KEEP_TAG)) {
            return Ok(());
        }
        let why = if has_the_policy {
            "its reclaim policy is not Delete".to_owned()
        } else {
            format!("it is tagged {KEEP_TAG}")
        };
        let words: Vec<_> = self.request.into_iter().chain([RETAINED]).collect();
        let by_also = format!(
            "`also = {words:?}` once the cluster is gone ({}), or ",
            asking_for(scope, &words)
        );
        let by_also = if it.detail.has_lasting_proof(it, scope) { by_also.as_str() } else { "" };
        Err(Veto::Retained { why, advice: format!("{by_also}`{command}`") })
    }
}

/// The `--set` that adds these words to the plan's `also`.
fn asking_for(scope: &Scope, words: &[&str]) -> String {
    let new = words.iter().copied().filter(|word| !scope.options.also.contains(word));
    setting(
        &["step", &scope.options.sweep, "also"],
        scope.options.also.iter().copied().chain(new).collect::<Vec<_>>(),
    )
}

#[derive(Clone, Debug)]
pub struct Resource {
    /// Its id or ARN. For what has only a name, the kind and the name.
    pub id: String,
    pub name: String,
    pub tags: Tags,
    pub vpc: Option<String>,
    pub created: Option<Timestamp>,
    pub detail: Arc<dyn Detail>,
}

/// What is particular to a resource of one kind. In each method, `it` is that resource.
pub trait Detail: Any + Debug + Send + Sync {
    fn kind(&self) -> &'static ResourceKind;

    /// That a controller of this cluster has made it. [`Scope::own`] checks rival claims and the VPC.
    fn prove(&self, it: &Resource, scope: &Scope) -> Result<(), Veto>;

    /// Whether its own tags or name prove it, so that a run after the cluster's deletion can too.
    fn has_lasting_proof(&self, _it: &Resource, _scope: &Scope) -> bool {
        true
    }

    /// That its owner has not asked for it to be kept.
    fn is_unretained(&self, it: &Resource, _scope: &Scope) -> Result<(), Veto> {
        has_no_keep_tag(&it.tags)
    }

    /// Writes one tag. A kind in EC2 leaves this out, since those are tagged in batches.
    fn tag<'a>(&'a self, _tagging: Tagging<'a>) -> Option<Calls<'a, ()>> {
        None
    }

    /// A kind that is only named leaves this out: nothing proves it, so it gets no order.
    fn delete<'a>(&'a self, Order { it, .. }: Order<'a>) -> Calls<'a, ()> {
        Box::pin(async move {
            Err(Fault::permanent(format!("lastout has no call that deletes {}", it.id)))
        })
    }

    /// Whether it can be deleted now, and if not, exactly what stands in the way.
    fn readiness(&self, _it: &Resource, _around: Surroundings<'_>) -> Readiness {
        Readiness::FREE
    }

    /// Whether it may go only once the cluster has.
    fn awaits_cluster(&self, _it: &Resource) -> bool {
        self.kind().request.is_some()
    }

    /// The instances whose end would free it, if nothing else holds it.
    fn hosts(&self) -> Vec<&Instance> {
        Vec::new()
    }

    /// The names under which `scan` looks at it.
    fn clusters<'a>(&self, it: &'a Resource) -> Vec<&'a str> {
        clusters_named(&it.tags).collect()
    }

    /// Whether it is the cluster's or a near miss, and so worth a line in a report.
    fn concerns(&self, it: &Resource, scope: &Scope) -> bool {
        it.names(scope)
    }

    /// As a part of a running instance or of a node group does, which speaks for it in a report.
    fn goes_with_its_host(&self, _it: &Resource) -> bool {
        false
    }

    /// The pool that it is, if it has members.
    fn pool(&self, _it: &Resource) -> Option<String> {
        None
    }

    /// Which machines it came with. A saved plan covers it if it covers those.
    fn origin(&self, _it: &Resource) -> Origin {
        Origin::Itself
    }

    /// What a reader needs beside its id.
    fn about(&self, it: &Resource) -> String {
        if it.id.contains(&it.name) { String::new() } else { it.name.clone() }
    }
}

/// A delete that the run has admitted.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub aws: &'a Aws,
    pub permit: &'a Permit,
    pub it: &'a Owned<Resource>,
    /// From its verdict.
    pub named_in: &'a [Resource],
}

/// A tag that the run has admitted.
#[derive(Clone, Copy)]
pub struct Tagging<'a> {
    pub aws: &'a Aws,
    pub permit: &'a Permit,
    pub it: &'a Resource,
    pub key: &'a str,
    pub value: &'a str,
}

/// The question of who uses what the tags give to the cluster.
#[derive(Clone, Copy)]
pub struct Inquiry<'a> {
    pub aws: &'a Aws,
    pub scope: &'a Scope,
    /// The cluster's own, of one kind.
    pub about: &'a [Resource],
    /// Everybody's.
    pub listed: &'a [Rc<Resource>],
}

/// Something uses the resource with the id `of`.
pub struct Use {
    pub of: String,
    pub by: User,
}

#[derive(Clone)]
pub enum User {
    /// It may well be the cluster's own.
    Instance(Arc<Instance>),
    Stranger(String),
    /// A healthy target, at an address that no instance has.
    Unknown(String),
}

/// All that was listed together with a resource.
#[derive(Clone, Copy, Default)]
pub struct Surroundings<'a> {
    /// Everybody's, since anybody's may hold on to something of the cluster's.
    pub listed: &'a [Rc<Resource>],
    pub owned: &'a [Rc<Owned<Resource>>],
}

#[derive(Clone, Debug)]
pub enum Readiness {
    /// Once the rules that name it are revoked in these security groups.
    Free { named_in: Vec<Resource> },
    /// With any status but ready.
    Stays(Status, Reason),
}

impl Readiness {
    /// For a thing whose delete rests on a read that has failed.
    pub fn unread(fault: &Fault) -> Self {
        Self::stays(Status::Unread, format!("nothing shows whether it may go: {fault}"))
    }

    pub const FREE: Self = Self::Free { named_in: Vec::new() };

    pub fn stays(status: Status, reason: impl Into<Reason>) -> Self {
        Self::Stays(status, reason.into())
    }

    /// Blocked before queued, and queued before waiting.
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

    /// For what `user` uses. A user that has just gone holds nothing; if AWS has yet to let go, it says so.
    pub fn used_by(self, user: &str) -> Readiness {
        if self.is_owned(user) {
            Readiness::stays(Status::Queued, format!("it is used by {user}, which goes first"))
        } else if self.listed.iter().any(|it| it.id == user) {
            Readiness::stays(
                Status::Blocked,
                format!("it is used by {user}, which is not this cluster's"),
            )
        } else {
            Readiness::FREE
        }
    }
}

impl Resource {
    /// With no tags, no VPC and no age.
    pub fn new(id: String, name: String, detail: impl Detail) -> Self {
        Self { id, name, tags: Tags::default(), vpc: None, created: None, detail: Arc::new(detail) }
    }

    pub fn kind(&self) -> &'static ResourceKind {
        self.detail.kind()
    }

    /// `None` for another kind.
    pub fn detail<T: Detail>(&self) -> Option<&T> {
        let detail: &dyn Any = &*self.detail;
        detail.downcast_ref()
    }

    pub fn subject(&self) -> Subject {
        Subject::new(self.kind().noun, &self.id)
            .about(self.detail.about(self))
            .created(self.created)
            .holding_data(self.kind().holds_data)
            .in_pool(self.detail.pool(self))
            .with_handle(Handle::Resource(ResourceHandle {
                tags: self.tags.clone(),
                awaits_cluster: self.detail.awaits_cluster(self),
                is_on_request: self.kind().request.is_some(),
                origin: self.detail.origin(self),
            }))
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.get(key)
    }

    pub fn names(&self, scope: &Scope) -> bool {
        self.detail.clusters(self).contains(&scope.cluster.name.as_str())
    }

    /// Whether this run's `sweep-leftovers` deletes it, if it is the cluster's.
    pub fn is_swept(&self, scope: &Scope) -> bool {
        self.kind().is_swept || self.kind().is_requested(&scope.options.also)
    }

    /// The action that a warning names.
    pub fn removed_by(&self) -> &'static str {
        if self.detail.awaits_cluster(self) { SWEEP } else { self.kind().removed_by }
    }

    pub fn concerns(&self, scope: &Scope) -> bool {
        self.detail.concerns(self, scope)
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
