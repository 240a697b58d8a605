//! Size limits on kubeconfigs and the AWS SDK's files, which the libraries would read to any
//! length.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use kube::config::{Kubeconfig, KubeconfigError};

use super::error::TargetError;

/// The limit in MiB for a file of settings, which may describe thousands of clusters or accounts.
const LARGEST_SETTINGS: u64 = 8;
/// The limit in MiB for a token, a key or a certificate.
const LARGEST_CREDENTIAL: u64 = 1;

/// The files that the AWS SDK reads: the variable that names each, its usual place, and its limit.
const SDK_FILES: [(&str, Option<&str>, u64); 5] = [
    ("AWS_CONFIG_FILE", Some(".aws/config"), LARGEST_SETTINGS),
    ("AWS_SHARED_CREDENTIALS_FILE", Some(".aws/credentials"), LARGEST_SETTINGS),
    ("SSL_CERT_FILE", None, LARGEST_SETTINGS),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", None, LARGEST_CREDENTIAL),
    ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", None, LARGEST_CREDENTIAL),
];

/// Refuses a file that is too large, before the AWS SDK reads it.
pub fn check_sdk_files() -> Result<(), TargetError> {
    for (variable, usual, mib) in SDK_FILES {
        let named = env::var_os(variable).map(PathBuf::from);
        let Some(path) = named.or_else(|| Some(env::home_dir()?.join(usual?))) else { continue };
        check_size(&path, mib).map_err(|error| {
            let help = format!("check that this is the file you meant; {variable} chooses it");
            TargetError::usage(format!("cannot use {}: {error}", path.display()), help)
        })?;
    }
    Ok(())
}

/// Reads a kubeconfig, and checks the files that this context of it names.
pub(super) fn read_kubeconfig(
    path: &Path,
    context: Option<&str>,
) -> Result<Kubeconfig, KubeconfigError> {
    let unreadable = |error| KubeconfigError::ReadConfig(error, path.to_owned());
    // kube resolves a file's relative paths and knows its encodings. A pipe has no size to check.
    let file = if path.is_file() {
        check_size(path, LARGEST_SETTINGS).map_err(unreadable)?;
        Kubeconfig::read_from(path)?
    } else {
        Kubeconfig::from_yaml(&read(path, LARGEST_SETTINGS).map_err(unreadable)?)?
    };
    for named in named_files(&file, context).into_iter().flatten().map(Path::new) {
        // kube itself reports a missing file, if it needs that file.
        if named.exists() {
            check_credential(named)
                .map_err(|error| KubeconfigError::ReadConfig(error, named.to_owned()))?;
        }
    }
    Ok(file)
}

pub(super) fn read_credential(path: &Path) -> io::Result<String> {
    check_credential(path)?;
    read(path, LARGEST_CREDENTIAL)
}

/// The files that a context names: its CA, client certificate, client key and token.
fn named_files<'a>(file: &'a Kubeconfig, context: Option<&str>) -> [Option<&'a String>; 4] {
    let name = context.or(file.current_context.as_deref());
    let context = file.contexts.iter().find(|named| Some(&*named.name) == name);
    let Some(context) = context.and_then(|named| named.context.as_ref()) else { return [None; 4] };
    let cluster = file.clusters.iter().find(|named| named.name == context.cluster);
    let user = file.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
    let user = user.and_then(|named| named.auth_info.as_ref());
    [
        cluster.and_then(|named| named.cluster.as_ref()?.certificate_authority.as_ref()),
        user.and_then(|user| user.client_certificate.as_ref()),
        user.and_then(|user| user.client_key.as_ref()),
        user.and_then(|user| user.token_file.as_ref()),
    ]
}

/// Refuses a credential that is too large, or not in a regular file. It is read more than once, so
/// a pipe would not do even if its size were known.
fn check_credential(path: &Path) -> io::Result<()> {
    if !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    check_size(path, LARGEST_CREDENTIAL)
}

fn check_size(path: &Path, mib: u64) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|about| about.len() > mib << 20) {
        return Err(too_large(mib));
    }
    Ok(())
}

fn read(path: &Path, mib: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take((mib << 20) + 1);
    file.read_to_end(&mut bytes)?;
    if file.limit() == 0 {
        return Err(too_large(mib));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))
}

fn too_large(mib: u64) -> io::Error {
    io::Error::other(format!("it is larger than {mib} MiB"))
}
