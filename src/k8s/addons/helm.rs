//! Helm's records of a release.

use std::io::{BufReader, Read};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::engine::Fault;
use crate::k8s::client::read::Kube;
use crate::k8s::objects::kind::{self, Kind};
use crate::k8s::objects::object::{Meta, Secret};

/// Far more than any real release unpacks to.
const LARGEST_RECORD: u64 = 64 << 20;

/// A Helm release, by its namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub namespace: String,
    pub name: String,
}

impl Release {
    /// The release that installed an object.
    pub fn of(object: &Meta) -> Option<Self> {
        Some(Self {
            namespace: object.annotation("meta.helm.sh/release-namespace")?.to_owned(),
            name: object.annotation("meta.helm.sh/release-name")?.to_owned(),
        })
    }

    /// The release of which a Secret or ConfigMap records a revision.
    pub fn recorded_in(object: &Meta) -> Option<Self> {
        if object.label("owner") != Some("helm") || !object.name.starts_with("sh.helm.release.") {
            return None;
        }
        Some(Self { namespace: object.namespace.clone()?, name: object.label("name")?.to_owned() })
    }
}

/// The name of the chart in a record, if the record is still there and can be read.
pub async fn chart_name(kube: &Kube, kind: &Kind, record: &Meta) -> Result<Option<String>, Fault> {
    let record: Option<Secret> = kube.get(kind, record.namespace.as_deref(), &record.name).await?;
    Ok(record.and_then(|record| {
        let mut packed = STANDARD.decode(record.data.get("release")?).ok()?;
        if *kind == kind::SECRET {
            packed = STANDARD.decode(packed).ok()?;
        }
        let unpacked = BufReader::new(GzDecoder::new(packed.as_slice()).take(LARGEST_RECORD));
        let release: Value = serde_json::from_reader(unpacked).ok()?;
        Some(release.pointer("/chart/metadata/name")?.as_str()?.to_owned())
    }))
}
