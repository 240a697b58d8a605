//! A kubeconfig for a plan's own program. It needs no credential plugin, and knows no other cluster.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use kube::Config;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::aws::Cluster;

/// The way that lastout itself takes to the API server.
pub struct Access {
    server: Value,
    /// From `--kubeconfig`. Without it, the token is lastout's to sign.
    user: Option<Value>,
}

impl Access {
    pub(super) fn new(config: &Config, cluster: &Cluster, has_credentials: bool) -> Self {
        let mut server = json!({});
        // A merge leaves out what is null.
        json_patch::merge(
            &mut server,
            &json!({
                "server": config.cluster_url.to_string().trim_end_matches('/'),
                "certificate-authority-data": cluster.certificate_authority,
                "tls-server-name": config.tls_server_name,
                "proxy-url": config.proxy_url.as_ref().map(ToString::to_string),
            }),
        );
        Self { server, user: has_credentials.then(|| json!(config.auth_info)) }
    }

    pub(super) fn needs_token(&self) -> bool {
        self.user.is_none()
    }
}

/// In a folder that only this user can enter, and that goes when this is dropped.
pub(super) struct KubeconfigFile(TempDir);

impl KubeconfigFile {
    /// Without access it is empty, and keeps the program from falling back on `~/.kube/config`.
    pub fn create(name: &str, access: Option<&Access>) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let file =
            Self(tempfile::Builder::new().prefix("lastout-").permissions(private).tempdir()?);
        let mut text = json!({"apiVersion": "v1", "kind": "Config"});
        if let Some(Access { server, user }) = access {
            let by_token = json!({"tokenFile": file.0.path().join("token").to_string_lossy()});
            json_patch::merge(
                &mut text,
                &json!({
                    "clusters": [{"name": name, "cluster": server}],
                    "users": [{"name": name, "user": user.as_ref().unwrap_or(&by_token)}],
                    "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
                    "current-context": name,
                }),
            );
        }
        file.replace("kubeconfig", &text.to_string())?;
        Ok(file)
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("kubeconfig")
    }

    pub fn set_token(&self, token: &str) -> io::Result<()> {
        self.replace("token", token)
    }

    /// At one stroke, since the program may read it at any moment.
    fn replace(&self, name: &str, text: &str) -> io::Result<()> {
        let draft = tempfile::NamedTempFile::new_in(&self.0)?;
        fs::write(&draft, text)?;
        Ok(draft.persist(self.0.path().join(name)).map(drop)?)
    }
}
