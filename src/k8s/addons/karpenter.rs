//! Karpenter: its API generations as one table of data, and views of its pools and NodeClaims.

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

/// Karpenter's finalizer on Nodes and NodeClaims, in every generation.
pub const TERMINATION_FINALIZER: &str = "karpenter.sh/termination";
pub const CLASS_FINALIZER: &str = "karpenter.k8s.aws/termination";
pub const INITIALIZED_LABEL: &str = "karpenter.sh/initialized";
const AUTO_MODE_GROUP: &str = "eks.amazonaws.com";

/// A field of a pool that `freeze` sets.
pub struct Setting {
    pub pointer: &'static str,
    /// Gives the field's frozen value. Null removes the field.
    pub frozen: fn() -> Value,
    /// Whether a pool with this `spec` needs it.
    pub applies: fn(&Value) -> bool,
}

impl Setting {
    /// A setting that every pool needs.
    const fn always(pointer: &'static str, frozen: fn() -> Value) -> Self {
        Self { pointer, frozen, applies: |_| true }
    }
}

/// The names that one generation of Karpenter's API uses, and the way to freeze its pools.
pub struct Generation {
    pub pool_crd: &'static str,
    pub claim_crd: &'static str,
    pub class_crd: &'static str,
    pub pool_label: &'static str,
    pub pod_opt_out: &'static str,
    pub node_opt_out: &'static str,
    /// The fields that freeze a pool. A field that the installed CRD lacks is skipped.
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
            Setting::always("/spec/disruption/budgets", || json!([{"nodes": "0"}])),
            // Versions before 0.34 have no budgets, and 1.0.0 to 1.0.3 refuse them without this.
            Setting::always("/spec/disruption/consolidateAfter", || json!("Never")),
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
            Setting::always("/spec/limits/resources/cpu", || json!("0")),
            Setting::always("/spec/ttlSecondsAfterEmpty", || Value::Null),
            Setting {
                pointer: "/spec/consolidation/enabled",
                frozen: || json!(false),
                applies: |spec| spec.pointer("/consolidation/enabled").is_some(),
            },
        ],
    },
];

/// Whether a pool keeps a fixed number of nodes.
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

/// Reads which CRDs of each generation the cluster has.
pub async fn discover(kube: &Kube) -> Result<Vec<Installed>, Fault> {
    try_join_all(GENERATIONS.iter().map(async |generation| {
        let Generation { pool_crd, claim_crd, class_crd, .. } = generation;
        let (pools, node_claims, classes) =
            futures::try_join!(kube.crd(pool_crd), kube.crd(claim_crd), kube.crd(class_crd))?;
        Ok(Installed { generation, pools, node_claims, classes })
    }))
    .await
}

/// A pool's name with its generation, since a NodePool and a Provisioner may have the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolId {
    /// The label, and tag, that names a pool of its generation.
    pub key: &'static str,
    pub name: String,
}

/// The pool that a Node's or NodeClaim's labels name, or an instance's tags.
pub fn pool_of(labels: &Labels) -> Option<PoolId> {
    let named = |key| Some(PoolId { key, name: labels.get(key)?.to_owned() });
    GENERATIONS.iter().find_map(|generation| named(generation.pool_label))
}

/// A pool as it was listed, with its generation and the changes that would freeze it.
pub struct ListedPool {
    pub generation: &'static Generation,
    pub kind: Kind,
    pub pool: Pool,
    /// The changes that stop the pool from launching and from consolidating.
    pub freezing: Vec<Change>,
}

impl ListedPool {
    pub fn id(&self) -> PoolId {
        PoolId { key: self.generation.pool_label, name: self.pool.meta.name.clone() }
    }
}

/// Lists the pools of every generation, those of EKS Auto Mode included.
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

/// The annotation by which a Node or NodeClaim asks not to be disrupted.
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
    /// The kinds of the pools, the NodeClaims and the node classes, in that order.
    pub fn kinds(&self) -> [Option<Kind>; 3] {
        [&self.pools, &self.node_claims, &self.classes].map(|crd| crd.as_ref().map(Crd::kind))
    }

    fn freezing(&self, pool: &Pool) -> Vec<Change> {
        let Some(crd) = &self.pools else { return Vec::new() };
        let is_needed = |it: &&Setting| crd.has_field(it.pointer) && (it.applies)(&pool.spec);
        let settings = self.generation.freeze.iter().filter(is_needed);
        settings.map(|it| (it.pointer, (it.frozen)())).collect()
    }
}

impl Pool {
    /// Whether the pool can still launch machines. Karpenter 1.8 refills a deleted static pool for
    /// as long as a finalizer holds it.
    pub fn may_launch(&self) -> bool {
        !self.meta.is_deleting() || is_static(&self.spec)
    }

    /// Whether the pool has limits or a fixed size. A machine counts against those until Karpenter
    /// itself deletes it.
    pub fn has_a_limit(&self) -> bool {
        is_static(&self.spec)
            || self.spec.get("limits").and_then(Value::as_object).is_some_and(|it| !it.is_empty())
    }

    pub fn is_auto_mode(&self) -> bool {
        let group = self.spec.pointer("/template/spec/nodeClassRef/group");
        group.is_some_and(|group| group == AUTO_MODE_GROUP)
    }
}

/// Karpenter's record of one machine: a NodeClaim, or a Machine in the older generation.
pub type NodeClaim = Object<ClaimSpec, ClaimStatus>;

/// The fields of a NodeClaim's spec that lastout reads.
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

/// The fields of a NodeClaim's status that lastout reads.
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

    /// The condition `Initialized`, whose name has a prefix on a Machine.
    pub fn initialization(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type.ends_with("Initialized"))
    }

    /// The provider id of the instance, or an empty string. A Machine that adopts an instance from
    /// before Machines existed has the id in an annotation at first.
    pub fn provider_id(&self) -> &str {
        let linked = self.meta.annotation("karpenter.sh/linked").unwrap_or_default();
        if self.status.provider_id.is_empty() { linked } else { &self.status.provider_id }
    }

    pub fn is_auto_mode(&self) -> bool {
        self.spec.node_class_ref.group == AUTO_MODE_GROUP
    }
}
