//! The token that keeps every write inside `run::write`.

/// The permission to write. Every call in `k8s` and `aws` that writes asks for one, and only
/// `run::write` can make it, so no step can get around the checks.
pub struct Permit(());

impl Permit {
    pub(super) const GRANTED: &Self = &Self(());
}
