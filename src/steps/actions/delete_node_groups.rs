//! `delete-node-groups`: managed node groups, Fargate profiles and the cluster's Auto Scaling groups.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use crate::aws::{Child, ChildKind, Cluster, Instance, Owned};
use crate::engine::{Failures, Fault, Findings, Pass, Step, Subject, Task};
use crate::inventory::Family;
use crate::machine::{RUNNING_HERE, instance_subject};
use crate::plan::Stage;
use crate::steps::permissions::{CHILDREN, NAMING_INTERFACES, SCALING_GROUPS};
use crate::steps::write::{self, Write};
use crate::steps::{Action, Context, Definition};
use crate::target::UNCONFIRMED;

/// A deletion that failed before this run is tried once more. EKS gets this long to show that.
const RETRY_SHOWS_WITHIN: Duration = Duration::from_secs(5);

pub const DEFINITION: Definition = Definition::new("delete-node-groups", Stage::Final, |_, _| {
    let deleting =
        "eks:DeleteNodegroup eks:DeleteFargateProfile autoscaling:DeleteAutoScalingGroup";
    Action::new(DeleteNodeGroups::new)
        .needing_iam(&[CHILDREN, SCALING_GROUPS, NAMING_INTERFACES, deleting])
        .needing_rbac(&[("pods", "get")])
});

struct DeleteNodeGroups {
    context: Rc<Context>,
    /// Every group seen in this run: their members outlive them.
    node_groups: BTreeSet<String>,
    scaling_groups: BTreeSet<String>,
    /// Their members, as last seen.
    doomed: Vec<Owned<Instance>>,
    /// By child, since when a failure to delete it is this run's own.
    fails_from: HashMap<String, Instant>,
}

impl Step for DeleteNodeGroups {
    type Work = Write;
    const PACE: Duration = Duration::from_secs(2);

    async fn observe(&mut self, pass: &Pass) -> Result<Findings<Write>, Fault> {
        let context = Rc::clone(&self.context);
        let target = &context.target;
        let inventory = context.inventory(&[Family::ScalingGroups]).await?;
        self.scaling_groups.extend(inventory.owned.iter().map(|group| group.name.clone()));
        let mut findings = write::list_inventory(&inventory);
        if let Some(cluster) = target.cluster_now().await? {
            let children = target.aws.children(&cluster).await?;
            self.list_children(&mut findings, &Rc::new(cluster), children, pass);
        }

        let has_groups = findings.has_outstanding();
        if let Some(api) = target.api().filter(|_| pass.preview && has_groups)
            && target.myself.is_inside(&api.kube).await?
        {
            findings.blocked(Subject::new("node", "a node of this cluster"), RUNNING_HERE);
        }
        let members = if pass.preview && !has_groups { Vec::new() } else { self.members().await? };
        let groups: Vec<_> = inventory.all().cloned().collect();
        self.doomed =
            members.iter().filter_map(|it| target.scope.own_member(it, &groups).ok()).collect();
        for member in members {
            let subject = instance_subject(&member);
            if member.private_dns.iter().chain([&member.id]).any(|name| target.myself.is_host(name))
            {
                findings.blocked(subject, RUNNING_HERE);
            } else if has_groups && !member.is_going() {
                findings.queued(subject, "goes with its group");
            } else {
                findings.waiting(subject, "waiting for EC2 to report it terminated");
            }
        }
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Write>>) -> Failures {
        let target = &self.context.target;
        let fault = match target.prepare_to_lose(&self.doomed.iter().collect::<Vec<_>>()).await {
            Ok(doubtful) => match doubtful.iter().min() {
                None => return write::carry_out(tasks, target).await,
                Some(id) => Fault::transient(format!("member {id}: {UNCONFIRMED}")),
            },
            Err(fault) => fault,
        };
        tasks.into_iter().map(|task| (task.id, fault.clone())).collect()
    }
}

impl DeleteNodeGroups {
    fn new(context: Rc<Context>) -> Self {
        Self {
            context,
            node_groups: BTreeSet::new(),
            scaling_groups: BTreeSet::new(),
            doomed: Vec::new(),
            fails_from: HashMap::new(),
        }
    }

    fn list_children(
        &mut self,
        findings: &mut Findings<Write>,
        cluster: &Rc<Owned<Cluster>>,
        children: Vec<Child>,
        pass: &Pass,
    ) {
        let is_profile = |child: &Child| child.kind == ChildKind::FargateProfile;
        let mut is_fargate_busy =
            children.iter().any(|child| is_profile(child) && child.is_deleting);
        for child in children {
            let subject = child.subject();
            self.node_groups.extend((!is_profile(&child)).then(|| child.name.clone()));
            let has_had_its_try =
                self.fails_from.get(&subject.id).is_some_and(|from| *from <= Instant::now());
            if child.is_deleting {
                self.fails_from.insert(subject.id.clone(), Instant::now());
                findings.waiting(subject, "EKS is deleting it");
            } else if let Some(cause) = child.failure.as_ref().filter(|_| has_had_its_try) {
                findings.blocked(subject, format!("EKS failed to delete it: {cause}"));
            } else if is_profile(&child) && std::mem::replace(&mut is_fargate_busy, true) {
                findings.queued(subject, "delete; EKS takes one Fargate profile at a time");
            } else {
                if !pass.preview {
                    self.fails_from
                        .entry(subject.id.clone())
                        .or_insert_with(|| Instant::now() + RETRY_SHOWS_WITHIN);
                }
                findings.ready(subject, "delete", Write::DeleteChild(Rc::clone(cluster), child));
            }
        }
    }

    /// Warm pools' instances too. They are only watched here: their groups terminate them.
    async fn members(&self) -> Result<Vec<Instance>, Fault> {
        let Context { target, .. } = &*self.context;
        let (aws, cluster, tag) =
            (&target.aws, target.scope.name.as_str(), target.scope.cluster_tag());
        let (tagged, managed, scaled) = futures::try_join!(
            aws.members_tagged(&tag, "owned"),
            aws.members_tagged("eks:cluster-name", cluster),
            try_join_all(
                self.scaling_groups
                    .iter()
                    .map(|name| aws.members_tagged("aws:autoscaling:groupName", name))
            ),
        )?;
        let is_in = |groups: &BTreeSet<String>, name: Option<&str>| {
            name.is_some_and(|name| groups.contains(name))
        };
        // One that is shutting down may have lost its group to an earlier run.
        let is_member = |it: &Instance| {
            is_in(&self.node_groups, it.node_group())
                || is_in(&self.scaling_groups, it.scaling_group())
                || (it.is_going() && it.node_group().or(it.scaling_group()).is_some())
        };
        let found = [tagged, managed, scaled.concat()].into_iter().flatten().filter(is_member);
        Ok(found.map(|it| (it.id.clone(), it)).collect::<BTreeMap<_, _>>().into_values().collect())
    }
}
