//! The environment of a `run` step's program, which leads to this run's cluster and AWS identity
//! and to no other.

use std::env;
use std::path::Path;
use std::process::Command;

use aws_credential_types::Credentials;

use super::launch::Launch;

/// The variables by which the program, or a lastout that it starts, would act as somebody else.
const OTHER_LOGINS: [&str; 9] = [
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_ROLE_ARN",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_CREDENTIAL_EXPIRATION",
    "LASTOUT_PROFILE",
    "LASTOUT_ROLE_ARN",
    "LASTOUT_EXTERNAL_ID",
];
/// The prefixes of the variables by which a pod's clients, Terraform's providers, Helm and Ansible
/// find a server.
const OTHER_CLUSTERS: [&str; 4] = ["KUBERNETES_", "KUBE_", "HELM_KUBE", "K8S_AUTH_"];
/// Parts of the variables that choose a kubeconfig or a context. Tools put their own name in front,
/// as in `KAPP_KUBECONFIG`.
const OTHER_CONTEXTS: [&str; 4] = ["KUBECONFIG", "KUBE_CONFIG", "KUBECONTEXT", "KUBE_CONTEXT"];

/// Removes the inherited variables that lead elsewhere, and sets those of this run.
pub(super) fn set(
    command: &mut Command,
    launch: &Launch<'_>,
    credentials: &Credentials,
    kubeconfig: &Path,
) {
    for (name, _) in env::vars_os().filter(|(name, _)| leads_elsewhere(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    let region = launch.aws.region().unwrap_or_default();
    command
        .env("KUBECONFIG", kubeconfig)
        // kubectl's file of preferences can give any command a default `--server` or `--kubeconfig`.
        .env("KUBERC", "off")
        .env("LASTOUT_CLUSTER", launch.cluster.as_str())
        .envs(["LASTOUT_REGION", "AWS_REGION", "AWS_DEFAULT_REGION"].map(|name| (name, region)))
        .env("AWS_ACCESS_KEY_ID", credentials.access_key_id())
        .env("AWS_SECRET_ACCESS_KEY", credentials.secret_access_key())
        .envs(credentials.session_token().map(|token| ("AWS_SESSION_TOKEN", token)));
}

/// The proxies that the program inherits, whose URLs may hold a password.
pub(super) fn proxies() -> impl Iterator<Item = String> {
    env::vars_os()
        .filter(|(name, _)| name.to_string_lossy().to_ascii_uppercase().ends_with("_PROXY"))
        .filter_map(|(_, url)| url.into_string().ok())
}

fn leads_elsewhere(name: &str) -> bool {
    OTHER_LOGINS.contains(&name)
        || OTHER_CLUSTERS.iter().any(|start| name.starts_with(start))
        || OTHER_CONTEXTS.iter().any(|part| name.contains(part))
}
