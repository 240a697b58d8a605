//! `delete-node-groups`: managed node groups, Fargate profiles and the cluster's Auto Scaling groups.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use tokio::time::Instant;

use super::shared::action::{Action, Definition};
use super::shared::permissions::{CHILDREN, NAMING_INTERFACES};
use super::shared::{resources, stage};
use crate::aws::tag::{EKS_CLUSTER_TAG, SCALING_GROUP_TAG};
use crate::aws::{Child, ChildKind, Instance, deleting};
use crate::cluster::Target;
use crate::engine::{Fault, Findings, Pass};
use crate::item::{Reason, Status, Subject};
use crate::leftovers::{Readiness, Surroundings, interface, scaling_group, volume};
use crate::run::{Group, Observed, PassContext, Run, Step, Write};

/// A deletion that failed before this run is tried once more. EKS gets this long to show that.
const RETRY_SHOWS_WITHIN: Duration = Duration::from_secs(5);

pub const DEFINITION: Definition =
    Definition::new(stage::DELETE_NODE_GROUPS, stage::FINAL, |_, _| {
        let deleting = "eks:DeleteNodegroup eks:DeleteFargateProfile";
        Action::new(|_| DeleteNodeGroups::default())
            .removing(&[scaling_group::FAMILY, interface::FAMILY])
            .needing_iam(&[CHILDREN, NAMING_INTERFACES, deleting])
            .needing_rbac(&[("pods", "get")])
    });

#[derive(Default)]
struct DeleteNodeGroups {
    /// Every group seen in this run: their members outlive them.
    node_groups: BTreeSet<String>,
    scaling_groups: BTreeSet<String>,
    /// By child, since when a failure to delete it is this run's own.
    fails_from: BTreeMap<String, Instant>,
}

#[async_trait(?Send)]
impl Step for DeleteNodeGroups {
    fn pace(&self) -> Duration {
        Duration::from_secs(2)
    }

    /// `max_instances` counts its members, and only its preview looks whether lastout runs on one.
    fn is_prerequisite(&self, run: &Run) -> bool {
        run.has_max_instances() || run.target.runner.is_in_a_pod
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let target = ctx.target;
        let inventory = ctx.inventory(&[scaling_group::FAMILY]).await?;
        self.scaling_groups.extend(inventory.owned.iter().map(|group| group.name.clone()));
        let handed_back = inventory.near_misses.iter().filter(|(_, veto)| veto.is_explicit());
        let handed_back: BTreeMap<_, _> =
            handed_back.map(|(group, veto)| (group.name.as_str(), veto)).collect();
        let cluster = target.cluster_now().await?.map(Rc::new);
        let mut children = match &cluster {
            Some(cluster) => target.aws.children(cluster).await?,
            None => Vec::new(),
        };
        self.node_groups.extend(
            children.iter().filter(|it| it.kind == ChildKind::NodeGroup).map(|it| it.name.clone()),
        );
        let has_none = children.is_empty() && inventory.owned.is_empty();
        let members =
            if ctx.pass.preview && has_none { Vec::new() } else { self.members(target).await? };
        let mut findings = resources::unowned(&inventory);
        for group in &inventory.owned {
            match inventory.readiness(group) {
                Readiness::Free { .. } => {
                    let members =
                        members.iter().filter(|it| it.scaling_group() == Some(&group.name));
                    list_group(
                        ctx,
                        &mut findings,
                        group.subject(),
                        Group::Scaling(Rc::clone(group)),
                        members,
                    );
                }
                stays @ Readiness::Stays(..) => resources::list(&mut findings, group, stays),
            }
        }
        if let Some(cluster) = cluster {
            // With no sweep after this step, a reviewer would not see them, and a rerun would miss them.
            let sweeps_first = !ctx.run.plan.has(stage::SWEEP_LEFTOVERS);
            let awaits_leaks = |it: &Child| {
                it.kind == ChildKind::NodeGroup
                    && (it.failure.is_some() || (sweeps_first && !it.is_deleting))
            };
            if children.iter().any(awaits_leaks)
                && list_leaks(ctx, &mut findings).await?
                && !ctx.pass.preview
            {
                for child in children.extract_if(.., |it| awaits_leaks(it)) {
                    self.fails_from.remove(&child.subject().id);
                    findings.queued(child.subject(), "delete, once the leaked interfaces are gone");
                }
            }
            let delete = |findings: &mut Findings<Write>, child: Child| {
                let name = Some(child.name.clone()).filter(|_| child.kind == ChildKind::NodeGroup);
                let members = members
                    .iter()
                    .filter(|it| name.is_some() && it.node_group() == name.as_deref());
                list_group(
                    ctx,
                    findings,
                    child.subject(),
                    Group::Managed(Rc::clone(&cluster), child),
                    members,
                );
            };
            self.list_children(&mut findings, children, delete, ctx.pass);
        }
        let has_groups = findings.has_outstanding();
        if let Some(api) = target.api().filter(|_| ctx.pass.preview && has_groups)
            && target.runner.is_inside(&api.kube).await?
        {
            findings.blocked(Subject::new("node", "a node of this cluster"), Reason::RunningHere);
        }
        for member in members {
            let subject = member.subject();
            if let Some(veto) = member.scaling_group().and_then(|group| handed_back.get(group)) {
                findings.kept(subject, format!("its group stays: {veto}"));
            } else if target.runner.is_instance(&member) {
                findings.blocked(subject, Reason::RunningHere);
            } else if has_groups && !member.is_deleting() {
                findings.queued(subject, "goes with its group");
            } else {
                findings.waiting(subject, deleting::INSTANCE);
            }
        }
        list_deferred_volumes(ctx, &mut findings).await?;
        Ok(findings)
    }
}

/// Deleting a group ends all its members, so one that has to stay keeps the group too.
fn list_group<'a>(
    ctx: &PassContext<'_>,
    findings: &mut Findings<Write>,
    subject: Subject,
    group: Group,
    members: impl Iterator<Item = &'a Instance>,
) {
    let mut doomed = Vec::new();
    for member in members {
        match ctx.target.scope.own_member(member, |_| true) {
            Ok(owned) => doomed.push(owned),
            Err(veto) if veto.is_explicit() && !member.is_deleting() => {
                return findings.blocked(subject, format!("member {}: {veto}", member.id));
            }
            Err(_) => {}
        }
    }
    findings.ready(subject, "delete", Write::DeleteGroup { group, members: doomed.into() });
}

/// Returns whether there are any. One that a member leaks as it dies holds the group's security group,
/// and the sweep that would remove it comes after this step.
async fn list_leaks(ctx: &PassContext<'_>, findings: &mut Findings<Write>) -> Result<bool, Fault> {
    let inventory = ctx.inventory(&[interface::FAMILY]).await?;
    let mut has_any = false;
    for it in &inventory.owned {
        if let readiness @ (Readiness::Free { .. } | Readiness::Stays(Status::Waiting, _)) =
            inventory.readiness(it)
        {
            resources::list(findings, it, readiness);
            has_any = true;
        }
    }
    Ok(has_any)
}

/// Before the cluster goes, and with it the PersistentVolumes that would show a rerun that these may.
async fn list_deferred_volumes(
    ctx: &PassContext<'_>,
    findings: &mut Findings<Write>,
) -> Result<(), Fault> {
    let Target { aws, scope, .. } = ctx.target;
    let ids = Vec::from_iter(&*ctx.run.deferred_volumes.borrow() - &scope.facts.borrow().retained);
    let (mut volumes, is_busy) =
        (volume::list_by(aws, "volume-id", &ids).await?, findings.has_outstanding());
    let mut held = ctx.examiner().examine(&mut volumes, &[]).await?;
    let deletable = ids.iter().map(String::as_str).collect();
    for it in volumes.iter().filter_map(|it| volume::own(scope, it, &deletable).ok()) {
        let readiness = held
            .remove(&it.id)
            .unwrap_or_else(|| it.detail.readiness(&it, Surroundings::default()));
        let readiness = match readiness {
            Readiness::Stays(Status::Kept, _) if is_busy => {
                Readiness::stays(Status::Queued, "delete, once its node is gone")
            }
            Readiness::Stays(Status::Kept, reason) => Readiness::Stays(Status::Blocked, reason),
            readiness => readiness,
        };
        resources::list(findings, &Rc::new(it), readiness);
    }
    Ok(())
}

impl DeleteNodeGroups {
    fn list_children(
        &mut self,
        findings: &mut Findings<Write>,
        children: Vec<Child>,
        delete: impl Fn(&mut Findings<Write>, Child),
        pass: &Pass,
    ) {
        let is_profile = |child: &Child| child.kind == ChildKind::FargateProfile;
        let mut is_fargate_busy =
            children.iter().any(|child| is_profile(child) && child.is_deleting);
        for child in children {
            let subject = child.subject();

            let has_had_its_try =
                self.fails_from.get(&subject.id).is_some_and(|from| *from <= Instant::now());
            if child.is_deleting {
                self.fails_from.insert(subject.id.clone(), Instant::now());
                findings.waiting(subject, deleting::IN_EKS);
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
                delete(findings, child);
            }
        }
    }

    /// Warm pools' instances too. They are only watched here: their groups terminate them.
    async fn members(&self, target: &Target) -> Result<Vec<Instance>, Fault> {
        let (aws, cluster, tag) =
            (&target.aws, target.scope.cluster.name.as_str(), target.scope.cluster_tag());
        let (tagged, managed, scaled) = futures::try_join!(
            aws.members_tagged(&tag, "owned"),
            aws.members_tagged(EKS_CLUSTER_TAG, cluster),
            try_join_all(
                self.scaling_groups.iter().map(|name| aws.members_tagged(SCALING_GROUP_TAG, name))
            ),
        )?;
        let is_in = |groups: &BTreeSet<String>, name: Option<&str>| {
            name.is_some_and(|name| groups.contains(name))
        };
        // One that is shutting down may have lost its group to an earlier run.
        let is_member = |it: &Instance| {
            is_in(&self.node_groups, it.node_group())
                || is_in(&self.scaling_groups, it.scaling_group())
                || (it.is_deleting() && it.group().is_some())
        };
        let found = [tagged, managed, scaled.concat()].into_iter().flatten().filter(is_member);
        Ok(found.map(|it| (it.id.clone(), it)).collect::<BTreeMap<_, _>>().into_values().collect())
    }
}
