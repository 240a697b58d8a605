//! "Did you mean", for a name that EKS does not know.

use crate::aws::{Aws, Scope};

/// The living clusters that the name may be a slip for. A failed read only costs the hint.
///
/// There are none if EC2 remembers an instance of a cluster of that name: then it was no slip, and
/// a hint would point the next teardown at a neighbour.
pub async fn names_near(aws: &Aws, scope: &Scope) -> Vec<String> {
    let mut names = aws.cluster_names().await.unwrap_or_default();
    names.retain(|name| is_near(scope.cluster.name.as_str(), name));
    if names.is_empty() || aws.remembers(&scope.cluster.name).await.unwrap_or(true) {
        return Vec::new();
    }
    names.sort();
    names
}

/// Whether one name may be a slip for the other, or is the same.
pub fn is_near(one: &str, other: &str) -> bool {
    let (one, other) = (one.to_lowercase(), other.to_lowercase());
    strsim::damerau_levenshtein(&one, &other) <= 2 || strsim::jaro_winkler(&one, &other) >= 0.85
}
