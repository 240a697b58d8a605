//! "Did you mean", for a name that EKS does not know.

use crate::aws::{Aws, Scope};

/// The living clusters that the name may be a slip for. A failed read only costs the hint.
///
/// There are none if EC2 remembers an instance of that name: then it was no slip, and a hint would
/// point the next teardown at a neighbour.
pub async fn names_near(aws: &Aws, scope: &Scope) -> Vec<String> {
    let wanted = scope.name.as_str().to_lowercase();
    let is_near = |name: &String| {
        let name = name.to_lowercase();
        strsim::damerau_levenshtein(&wanted, &name) <= 2
            || strsim::jaro_winkler(&wanted, &name) >= 0.85
    };
    let mut names = aws.cluster_names().await.unwrap_or_default();
    names.retain(is_near);
    if names.is_empty() || aws.remembers_tag_key(&scope.cluster_tag()).await.unwrap_or(true) {
        return Vec::new();
    }
    names.sort();
    names
}
