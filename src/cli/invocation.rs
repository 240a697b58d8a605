//! The commands that a failed run tells its user to type.

use std::env;

use crate::cluster::{ClusterSelector, Route, Target};
use crate::words::command_line;

/// This process's own command line. Variables become flags, since a hook's are not set in the user's shell.
pub fn rerun<Flags: clap::Args>() -> Vec<String> {
    let command = Flags::augment_args(clap::Command::default());
    let mut words: Vec<_> =
        env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let unsaid = command.get_arguments().filter_map(|flag| {
        let (name, value) = (format!("--{}", flag.get_long()?), env::var(flag.get_env()?).ok()?);
        let is_given = words.iter().any(|word| word.split('=').next() == Some(&name));
        (!is_given).then(|| format!("{name}={value}"))
    });
    let unsaid: Vec<_> = unsaid.collect();
    words.splice(end..end, unsaid);
    words
}

/// Gives a command the cluster's ARN and VPC, which EKS will not tell a rerun once the cluster is gone.
pub fn pin(
    words: &mut Vec<String>,
    Target { identity, scope, .. }: &Target,
    selector: &ClusterSelector,
) {
    // Together the two vouch that the cluster was EKS's, and only EKS or the user may say that.
    let may_vouch = scope.cluster.created.is_some()
        || selector.has_arn
        || selector.pin.is_some()
        || scope.cluster.vpc.is_none();
    if may_vouch {
        set(words, "--cluster", &identity.arn());
    }
    if let Some(vpc) = &scope.cluster.vpc {
        set(words, "--vpc", vpc);
    }
}

/// In place of the flag's value, if it has one.
fn set(words: &mut Vec<String>, flag: &str, value: &str) {
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let given =
        words.iter().take(end).enumerate().find(|(_, word)| word.split('=').next() == Some(flag));
    let old =
        given.map_or(end..end, |(at, word)| at..(at + if word == flag { 2 } else { 1 }).min(end));
    words.splice(old, [format!("{flag}={value}")]);
}

pub fn thaw(Target { identity, login, .. }: &Target, route: &Route) -> String {
    let mut words = Vec::new();
    if let Route::Kubeconfig { path, context } = route {
        words.extend(["--kubeconfig".to_owned(), path.display().to_string()]);
        words.extend(context.iter().flat_map(|it| ["--context".to_owned(), it.clone()]));
    }
    format!("{} {}", identity.command("thaw", None, login), command_line(&words))
        .trim_end()
        .to_owned()
}
