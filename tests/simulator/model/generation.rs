//! Karpenter's API generations.

use serde_json::{Value, json};

/// The kinds, label and annotation that one generation of Karpenter's API uses.
#[derive(Clone, Copy)]
pub struct Generation {
    pub version: &'static str,
    pub pool: &'static str,
    /// The kind `NodeClaim` or its forerunner `Machine`, or empty for a Karpenter that has neither.
    pub claim: &'static str,
    pub class: &'static str,
    pub pool_label: &'static str,
    pub pod_opt_out: &'static str,
}

pub const V1: Generation = Generation {
    version: "v1",
    pool: "NodePool",
    claim: "NodeClaim",
    class: "EC2NodeClass",
    pool_label: "karpenter.sh/nodepool",
    pod_opt_out: "karpenter.sh/do-not-disrupt",
};

pub const BETA: Generation = Generation { version: "v1beta1", ..V1 };

pub const ALPHA: Generation = Generation {
    version: "v1alpha5",
    pool: "Provisioner",
    claim: "Machine",
    class: "AWSNodeTemplate",
    pool_label: "karpenter.sh/provisioner-name",
    pod_opt_out: "karpenter.sh/do-not-evict",
};

pub const ALPHA_WITHOUT_CLAIMS: Generation = Generation { claim: "", ..ALPHA };

impl Generation {
    pub fn limit(&self, cpu: &str) -> Value {
        let limits = if self.pool == V1.pool {
            json!({"cpu": cpu})
        } else {
            json!({"resources": {"cpu": cpu}})
        };
        json!({"spec": {"limits": limits}})
    }
}
