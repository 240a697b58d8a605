//! The commands that a failed run tells its user to type.

use std::env;

use crate::aws::Login;
use crate::cluster::{Identity, Route};
use crate::words::command_line;

/// This process's own command line. Variables become flags, since a hook's are not set in the user's shell.
pub fn rerun<Flags: clap::Args>() -> String {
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
    command_line(&words)
}

pub fn thaw(identity: &Identity, login: &Login, route: &Route) -> String {
    let (path, context) = match route {
        Route::Kubeconfig { path, context } => (Some(path.display().to_string()), context.clone()),
        Route::Direct | Route::AwsOnly => (None, None),
    };
    let flags = [
        ("--cluster", Some(identity.cluster.to_string())),
        ("--region", Some(identity.region.to_string())),
        ("--account", Some(identity.account.to_string())),
        ("--profile", login.profile.clone()),
        ("--role-arn", login.role_arn.clone()),
        ("--external-id", login.external_id.clone()),
        ("--kubeconfig", path),
        ("--context", context),
    ];
    let words = flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
    format!("lastout thaw {}", command_line(&words.flatten().collect::<Vec<_>>()))
}
