//! `init`: a plan to start from.

use super::error::Error;
use crate::aws::Login;
use crate::cluster::ClusterSelector;
use crate::plan::{ClusterSpec, Source};

/// The text of a shipped plan, with its commented `[cluster]` table filled in from `spec` and switched on.
///
/// # Errors
///
/// If no plan is shipped under that name, or if `spec` contradicts itself.
pub fn init(shipped: &str, mut spec: ClusterSpec) -> Result<String, Error> {
    let plan = Source::shipped(shipped)?.text;
    if spec.name.is_some() {
        let ClusterSelector { region, account, .. } =
            ClusterSelector::new(&spec, &ClusterSpec::default(), Login::default())?;
        (spec.region, spec.account) = (region, account);
    }
    let values = [
        ("name", spec.name.map(|it| it.name.to_string())),
        ("region", spec.region.map(|it| it.to_string())),
        ("account", spec.account.map(|it| it.to_string())),
        ("vpc", spec.vpc.map(|it| it.to_string())),
    ];
    let has_values = values.iter().any(|(_, value)| value.is_some());
    let entry_for =
        |line: &str| values.iter().find(|(key, _)| line.starts_with(&format!("# {key} = ")));
    let fill_in = |line: &str| match entry_for(line) {
        Some((key, Some(value))) => format!("{key} = \"{value}\"\n"),
        _ if line == "# [cluster]" && has_values => "[cluster]\n".to_owned(),
        _ => format!("{line}\n"),
    };
    Ok(plan.lines().map(fill_in).collect())
}
