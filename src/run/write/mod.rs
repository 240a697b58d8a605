//! Every write that a step can ask for.

pub mod permit;
pub mod program;
pub mod retirement;
pub mod send;
pub mod send_moves;

use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use self::program::Program;
use self::retirement::{Act, Retirement};
use crate::aws::{Child, Cluster, Instance, Owned};
use crate::engine::Failures;
use crate::k8s::webhooks::Hook;
use crate::k8s::{Meta, Pod, Ref};
use crate::leftovers::Resource;

pub enum Write {
    Delete(Ref),
    /// Deletes a pool, a part of Karpenter, or the records of a volume that is gone. The run
    /// guards those against any other delete.
    DeleteProtected(Ref),
    /// Removes these finalizers.
    RemoveFinalizers(Ref, Box<Meta>, Vec<String>),
    /// A merge patch, for the object at this version.
    Patch(Ref, String, Value),
    RetainVolume(Meta),
    UnretainVolume(Meta),
    /// Gives up lastout's place among the field managers of the object, as it was seen.
    DisownFields(Ref, Box<Meta>),
    Tag(Tag),
    RemoveWebhook(Hook),
    Retire(Retirement),
    /// With the security groups whose rules name it.
    DeleteResource(Rc<Owned<Resource>>, Vec<Resource>),

    DeleteGroup {
        group: Group,
        members: Rc<[Owned<Instance>]>,
    },
    DeleteCapability(Owned<Cluster>, String),
    DeleteCluster(Owned<Cluster>),
    /// Nothing is known of what it does, so it passes every guard that a delete does.
    Run(Rc<Program>),
}

/// A fact, written on the thing in AWS that it is about.
pub struct Tag {
    pub on: Rc<Resource>,
    pub key: &'static str,
    pub value: String,
}

/// What takes instances or pods with it.
pub enum Group {
    Scaling(Rc<Owned<Resource>>),
    Managed(Rc<Owned<Cluster>>, Child),
}

impl Write {
    /// The object that it deletes, or lets go of.
    pub(super) fn deleted_object(&self) -> Option<&Ref> {
        match self {
            Self::Delete(object) | Self::DeleteProtected(object) => Some(object),
            Self::RemoveFinalizers(object, seen, _) if seen.is_deleting() => Some(object),
            _ => None,
        }
    }

    /// Every object that goes as a direct result.
    pub(super) fn deleted_uids(&self) -> impl Iterator<Item = &str> {
        let along = if let Self::Retire(it) = self { it.takes_along.as_slice() } else { &[] };
        self.deleted_object()
            .map(|it| it.uid.as_str())
            .into_iter()
            .chain(along.iter().map(|uid| &**uid))
    }

    /// A capability goes only if its cluster can.
    pub(super) fn ends_the_cluster(&self) -> bool {
        matches!(self, Self::DeleteCluster(_) | Self::DeleteCapability(..))
    }

    pub(super) fn is_privileged(&self) -> bool {
        matches!(self, Self::DeleteProtected(_) | Self::RemoveFinalizers(..))
    }

    /// Whether it destroys nothing.
    pub(super) fn is_reversible(&self) -> bool {
        match self {
            Self::Patch(..)
            | Self::RetainVolume(_)
            | Self::UnretainVolume(_)
            | Self::DisownFields(..)
            | Self::Tag(_) => true,
            Self::RemoveFinalizers(_, seen, _) => !seen.is_deleting(),
            Self::Retire(it) => matches!(it.act, Act::Mark(..) | Act::Unmark(_)),
            Self::Delete(_)
            | Self::DeleteProtected(_)
            | Self::RemoveWebhook(_)
            | Self::DeleteResource(..)
            | Self::DeleteGroup { .. }
            | Self::DeleteCapability(..)
            | Self::DeleteCluster(_)
            | Self::Run(_) => false,
        }
    }
}

/// By what it is meant to achieve, not by the version that it was decided on.
impl Hash for Write {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Delete(object) | Self::DeleteProtected(object) => object.uid.hash(state),
            Self::RemoveFinalizers(object, _, names) => (&object.uid, names).hash(state),
            Self::Patch(object, _, patch) => (&object.uid, patch).hash(state),
            Self::Retire(it) => it.act.hash(state),
            Self::DeleteResource(_, named_in) => named_in.len().hash(state),
            Self::Tag(tag) => tag.key.hash(state),
            Self::RetainVolume(_)
            | Self::UnretainVolume(_)
            | Self::DisownFields(..)
            | Self::RemoveWebhook(_)
            | Self::DeleteGroup { .. }
            | Self::DeleteCapability(..)
            | Self::DeleteCluster(_)
            | Self::Run(_) => {}
        }
    }
}

/// How a round of writes has fared.
#[derive(Default)]
pub struct Receipt {
    pub failures: Failures,
    /// The pods whose stop was accepted.
    pub stopped: Vec<Arc<Pod>>,
    /// The machines for which a termination was due, whether it failed or not.
    pub terminating: Vec<String>,
    /// Likewise, a release.
    pub removing_records: Vec<String>,
    pub has_marked: bool,
    /// The ids of all items for which a write was due, whether it failed or not.
    pub ids: Vec<String>,
}
