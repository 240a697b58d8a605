//! References to Kubernetes kinds and objects. `k8s` defines the known kinds, and the methods.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// A kind of Kubernetes object, at one API version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub group: Cow<'static, str>,
    pub version: Cow<'static, str>,
    pub name: Cow<'static, str>,
    pub plural: Cow<'static, str>,
    /// Whether a CRD defines the kind. Such a kind can be deleted while a run goes on.
    pub is_custom: bool,
}

/// A reference to one Kubernetes object. Every write carries its UID, so none can hit a later
/// object of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ref {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
    /// Why the object could be read only in part. No such object is deleted.
    pub unreadable: Option<Arc<str>>,
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/", self.kind.name.to_lowercase())?;
        if let Some(namespace) = &self.namespace {
            write!(f, "{namespace}/")?;
        }
        f.write_str(&self.name)
    }
}
