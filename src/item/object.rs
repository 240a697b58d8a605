//! The name of one Kubernetes object. `k8s` has the kinds themselves, and the methods.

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
    /// Defined by a CRD, which can be deleted while a run goes on.
    pub is_custom: bool,
}

/// One object, and never its later namesake: every write carries the UID.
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
