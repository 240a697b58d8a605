//! Karpenter's API generations, as one table of data.

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::engine::Fault;
use crate::k8s::client::read::Kube;
use crate::k8s::objects::crd::Crd;
use crate::k8s::objects::frozen::Change;
use crate::k8s::objects::kind::Kind;
use crate::k8s::objects::node::{Condition, Devices, Node};
use crate::k8s::objects::object::{Meta, Object};
use crate::labels::Labels;

/// On Nodes and claims, in every generation.
pub const TERMINATION_FINALIZER: &str = "karpenter.sh/termination";
pub const CLASS_FINALIZER: &str = "karpenter.k8s.aws/termination";
pub const INITIALIZED_LABEL: &str = "karpenter.sh/initialized";
const AUTO_MODE_GROUP: &str = "eks.amazonaws.com";

/// A field that `freeze` sets.
pub struct Setting {
    pub pointer: &'static str,
    /// Null removes the field.
    pub frozen: fn() -> Value,
    /// Whether a pool with this `spec` needs it.
    pub applies: fn(&Value) -> bool,
}

pub struct Generation {
    pub pool_crd: &'static str,
    pub claim_crd: &'static str,
    pub class_crd: &'static str,
    pub pool_label: &'static str,
    pub pod_opt_out: &'static str,
    pub node_opt_out: &'static str,
    /// Those that the installed CRD lacks are skipped.
    pub freeze: &'static [Setting],
}

pub const GENERATIONS: &[Generation] = &[
    // v1 and v1beta1 share their CRDs and names; the CRD says which version to speak.
    Generation {
        pool_crd: "nodepools.karpenter.sh",
        claim_crd: "nodeclaims.karpenter.sh",
        class_crd: "ec2nodeclasses.karpenter.k8s.aws",
        pool_label: "karpenter.sh/nodepool",
        pod_opt_out: "karpenter.sh/do-not-disrupt",
        node_opt_out: "karpenter.sh/do-not-disrupt",
        freeze: &[
            Setting {
                pointer: "/spec/limits/cpu",
                frozen: || json!("0"),
                applies: |spec| !is_static(spec),
            },
            // A static pool may have no other limit.
            Setting { pointer: "/spec/limits/nodes", frozen: || json!("0"), applies: is_static },
            Setting {
                pointer: "/spec/disruption/budgets",
                frozen: || json!([{"nodes": "0"}]),
                applies: |_| true,
            },
            // Releases before 0.34 have no budgets, and 1.0.0 to 1.0.3 refuse them without this.
            Setting {
                pointer: "/spec/disruption/consolidateAfter",
                frozen: || json!("Never"),
                applies: |_| true,
            },
        ],
    },
    Generation {
        pool_crd: "provisioners.karpenter.sh",
        claim_crd: "machines.karpenter.sh",
        class_crd: "awsnodetemplates.karpenter.k8s.aws",
        pool_label: "karpenter.sh/provisioner-name",
        pod_opt_out: "karpenter.sh/do-not-evict",
        node_opt_out: "karpenter.sh/do-not-consolidate",
        freeze: &[
            Setting {
                pointer: "/spec/limits/resources/cpu",
                frozen: || json!("0"),
                applies: |_| true,
            },
            Setting {
                pointer: "/spec/ttlSecondsAfterEmpty",
                frozen: || Value::Null,
                applies: |_| true,
            },
            Setting {
                pointer: "/spec/consolidation/enabled",
                frozen: || json!(false),
                applies: |spec| spec.pointer("/consolidation/enabled").is_some(),
            },
        ],
    },
];

fn is_static(spec: &Value) -> bool {
    spec.get("replicas").is_some_and(|replicas| !replicas.is_null())
}

/// The CRDs of one generation that this cluster has. Any may be missing.
pub struct Installed {
    pub generation: &'static Generation,
    pub pools: Option<Crd>,
    pub node_claims: Option<Crd>,
    pub classes: Option<Crd>,
}

pub async fn discover(kube: &Kube) -> Result<Vec<Installed>, Fault> {
    try_join_all(GENERATIONS.iter().map(async |generation| {
        let Generation { pool_crd, claim_crd, class_crd, .. } = generation;
        let (pools, node_claims, classes) =
            futures::try_join!(kube.crd(pool_crd), kube.crd(claim_crd), kube.crd(class_crd))?;
        Ok(Installed { generation, pools, node_claims, classes })
    }))
    .await
}

/// A NodePool and a Provisioner may have the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolId {
    /// The label, and tag, that names a pool of its generation.
    pub key: &'static str,
    pub name: String,
}

/// The pool that a Node's or claim's labels name, or an instance's tags.
pub fn pool_of(labels: &Labels) -> Option<PoolId> {
    let named = |key| Some(PoolId { key, name: labels.get(key)?.to_owned() });
    GENERATIONS.iter().find_map(|generation| named(generation.pool_label))
}

pub struct ListedPool {
    pub generation: &'static Generation,
    pub kind: Kind,
    pub pool: Pool,
    /// What stops it from launching and from consolidating.
    pub freezing: Vec<Change>,
}

impl ListedPool {
    pub fn id(&self) -> PoolId {
        PoolId { key: self.generation.pool_label, name: self.pool.meta.name.clone() }
    }
}

/// Those of every generation, and of EKS Auto Mode.
pub async fn pools(kube: &Kube, all: &[Installed]) -> Result<Vec<ListedPool>, Fault> {
    let mut pools = Vec::new();
    for installed in all {
        let Some(kind) = installed.pools.as_ref().map(Crd::kind) else { continue };
        let listed = kube.list::<Pool>(&kind).await?.into_iter();
        pools.extend(listed.map(|pool| ListedPool {
            generation: installed.generation,
            kind: kind.clone(),
            freezing: installed.freezing(&pool),
            pool,
        }));
    }
    Ok(pools)
}

/// The annotation by which a Node or claim asks not to be disrupted.
pub fn opt_out(object: &Meta) -> Option<&'static str> {
    let mut keys = GENERATIONS.iter().map(|generation| generation.node_opt_out);
    keys.find(|key| object.annotation(key) == Some("true"))
}

pub fn is_auto_mode_node(node: &Meta) -> bool {
    node.label("eks.amazonaws.com/compute-type") == Some("auto")
}

/// A NodePool or Provisioner.
pub type Pool = Object<Value>;

impl Installed {
    pub fn kinds(&self) -> [Option<Kind>; 3] {
        [&self.pools, &self.node_claims, &self.classes].map(|crd| crd.as_ref().map(Crd::kind))
    }

    fn freezing(&self, pool: &Pool) -> Vec<Change> {
        let is_known = |setting: &&Setting| {
            self.pools.as_ref().is_some_and(|crd| crd.has_field(setting.pointer))
        };
        let settings =
            self.generation.freeze.iter().filter(is_known).filter(|it| (it.applies)(&pool.spec));
        settings.map(|it| (it.pointer, (it.frozen)())).collect()
    }
}

impl Pool {
    /// Karpenter 1.8 refills a static pool for as long as a finalizer holds it.
    pub fn may_launch(&self) -> bool {
        !self.meta.is_deleting() || is_static(&self.spec)
    }

    /// A machine counts against that until Karpenter itself deletes it.
    pub fn has_a_limit(&self) -> bool {
        is_static(&self.spec)
            || self.spec.get("limits").and_then(Value::as_object).is_some_and(|it| !it.is_empty())
    }

    pub fn is_auto_mode(&self) -> bool {
        self.spec
            .pointer("/template/spec/nodeClassRef/group")
            .is_some_and(|group| group == AUTO_MODE_GROUP)
    }
}

/// A NodeClaim or Machine.
pub type NodeClaim = Object<ClaimSpec, ClaimStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    node_class_ref: ClassRef,
    startup_taints: Vec<Taint>,
    resources: Requirements,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Devices,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ClassRef {
    group: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub node_name: String,
    conditions: Vec<Condition>,
}

impl NodeClaim {
    pub fn has_startup_taint(&self, key: &str) -> bool {
        self.spec.startup_taints.iter().any(|taint| taint.key == key)
    }

    /// Whether it was launched for a device that the Node does not offer.
    pub fn misses_a_device_on(&self, node: &Node) -> bool {
        self.spec.resources.requests.0.iter().any(|name| !node.status.allocatable.0.contains(name))
    }

    /// A Machine's condition has a prefix.
    pub fn initialization(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type.ends_with("Initialized"))
    }

    /// A Machine adopted from before Machines existed has the id in an annotation at first.
    pub fn provider_id(&self) -> &str {
        let linked = self.meta.annotation("karpenter.sh/linked").unwrap_or_default();
        if self.status.provider_id.is_empty() { linked } else { &self.status.provider_id }
    }

    pub fn is_auto_mode(&self) -> bool {
        self.spec.node_class_ref.group == AUTO_MODE_GROUP
    }
}
