//! What makes this module the only way out.

/// Every call of `k8s` and `aws` that writes asks for one, and only `run` can make it.
pub struct Permit(());

impl Permit {
    pub(super) const GRANTED: &Self = &Self(());
}
