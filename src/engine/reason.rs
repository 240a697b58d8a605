//! Why an item stands as it does.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

/// Any type can be a reason. One that code has to act on is an enum of the module that gives it.
pub trait Why: Any + fmt::Display + Send + Sync {}

impl<T: Any + fmt::Display + Send + Sync> Why for T {}

/// Code can ask for its type, but can neither compare nor search it. Only a renderer words it.
#[derive(Clone)]
pub struct Reason(Arc<dyn Why>);

impl Reason {
    pub fn new(why: impl Why) -> Self {
        let any: &dyn Any = &why;
        any.downcast_ref::<Self>().cloned().unwrap_or_else(|| Self(Arc::new(why)))
    }

    pub fn get<T: Why>(&self) -> Option<&T> {
        let why: &dyn Any = &*self.0;
        why.downcast_ref()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reason({self})")
    }
}
