//! What a proof of ownership is judged against: the cluster, the plan's options, and the cluster
//! facts.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use jiff::Timestamp;

use super::eks::Cluster;
use super::facts::ClusterFacts;
use crate::plan::{ClusterName, Region};

/// All that decides whether a resource is this run's to delete. Only `facts` changes during a run.
#[derive(Clone, Debug)]
pub struct Scope {
    pub cluster: PinnedCluster,
    pub options: PlanOptions,
    /// The command that sweeps once the cluster is gone, for advice to name.
    pub sweep_command: String,
    /// What the run has learnt so far. Clones of a scope share it.
    pub facts: Rc<RefCell<ClusterFacts>>,
}

/// The cluster's identity, as EKS gave it at the start of a run. EKS will not say it again once the
/// cluster is gone.
#[derive(Clone, Debug)]
pub struct PinnedCluster {
    pub name: ClusterName,
    pub region: Region,
    /// `None` if EKS did not know the cluster.
    pub created: Option<Timestamp>,
    pub vpc: Option<String>,
    /// The security group that EKS made for it.
    pub security_group: Option<String>,
    /// The issuer of its service accounts' tokens, without `https://`.
    pub issuer: Option<String>,
    /// The CloudFormation stack that made it.
    pub stack: Option<String>,
}

/// The parts of a plan that decide what may go, and what advice is given for the rest.
#[derive(Clone, Debug)]
pub struct PlanOptions {
    /// The words of the plan's `also`.
    pub also: BTreeSet<&'static str>,
    /// The name of the plan's `sweep-leftovers` step, which is where `also` is set.
    pub sweep: String,
    /// Whether the plan has a `delete-cluster` step.
    pub deletes_cluster: bool,
    /// Whether Terraform deletes the cluster after the plan's steps, and before `finish`.
    pub hands_over: bool,
}

impl PlanOptions {
    /// Whether the cluster goes in this run, whoever deletes it.
    pub fn ends_the_cluster(&self) -> bool {
        self.deletes_cluster || self.hands_over
    }
}

impl Default for PlanOptions {
    fn default() -> Self {
        // Every shipped plan that has a sweep calls it so.
        Self {
            also: BTreeSet::new(),
            sweep: "leftovers".to_owned(),
            deletes_cluster: false,
            hands_over: false,
        }
    }
}

impl PinnedCluster {
    /// Its VPC, if EKS has reported that. Only then may a listing leave other VPCs out, since `--vpc`
    /// may be mistyped.
    pub fn reported_vpc(&self) -> Option<&String> {
        self.vpc.as_ref().filter(|_| self.created.is_some())
    }

    /// Takes over what EKS says of the cluster.
    pub fn pin(&mut self, cluster: &Cluster) {
        self.created = Some(cluster.created);
        self.vpc.clone_from(&cluster.vpc);
        self.security_group.clone_from(&cluster.security_group);
        self.issuer.clone_from(&cluster.issuer);
        self.stack = cluster.tags.get("aws:cloudformation:stack-name").map(str::to_owned);
    }
}

impl Scope {
    /// The scope of a cluster that EKS does not know, with no plan.
    pub fn named(name: ClusterName, region: Region) -> Self {
        let sweep_command = format!("lastout apply orphans --cluster {name} --region {region}");
        let cluster = PinnedCluster {
            name,
            region,
            created: None,
            vpc: None,
            security_group: None,
            issuer: None,
            stack: None,
        };
        Self { cluster, options: PlanOptions::default(), sweep_command, facts: Rc::default() }
    }

    pub fn cluster_name(&self) -> &str {
        self.cluster.name.as_str()
    }

    /// Whether EKS did not know the cluster when it was last asked.
    pub fn is_gone(&self) -> bool {
        self.cluster.created.is_none() || self.facts.borrow().has_gone
    }

    /// Whether what awaits the cluster may go now. If somebody else has deleted the cluster during the
    /// run, it may not: the preview has called it kept.
    pub fn has_gone_as_previewed(&self) -> bool {
        self.cluster.created.is_none() || (self.options.ends_the_cluster() && self.is_gone())
    }
}
