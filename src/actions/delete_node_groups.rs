//! `delete-node-groups`: deletes the cluster's managed node groups, Fargate profiles and Auto
//! Scaling groups, and waits for their instances to go.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::shared::action::{Action, Definition};
use super::shared::groups::{self, SeenGroups};
use super::shared::permissions::{CHILDREN, NAMING_INTERFACES};
use super::shared::{resources, stage};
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
    seen: SeenGroups,
    /// For each node group or Fargate profile, the time from which a failed deletion is this run's
    /// own, and not an earlier run's.
    fails_from: BTreeMap<String, Instant>,
}

#[async_trait(?Send)]
impl Step for DeleteNodeGroups {
    fn pace(&self) -> Duration {
        Duration::from_secs(2)
    }

    /// `max_instances` counts the groups' members, and only this step's preview checks whether
    /// lastout runs on one.
    fn is_prerequisite(&self, run: &Run) -> bool {
        run.has_max_instances() || run.target.runner.is_in_a_pod
    }

    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed {
        let target = ctx.target;
        let inventory = ctx.inventory(&[scaling_group::FAMILY]).await?;
        self.seen.scaling_groups.extend(inventory.owned.iter().map(|group| group.name.clone()));
        let kept_groups = inventory.near_misses.iter().filter(|(_, veto)| veto.is_explicit());
        let kept_groups: BTreeMap<_, _> =
            kept_groups.map(|(group, veto)| (group.name.as_str(), veto)).collect();
        let cluster = target.cluster_now().await?.map(Rc::new);
        let mut children = match &cluster {
            Some(cluster) => target.aws.children(cluster).await?,
            None => Vec::new(),
        };
        let node_groups = children.iter().filter(|child| child.kind == ChildKind::NodeGroup);
        self.seen.node_groups.extend(node_groups.map(|child| child.name.clone()));
        let has_none = children.is_empty() && inventory.owned.is_empty();
        let members = if ctx.pass.preview && has_none {
            Vec::new()
        } else {
            self.seen.members(target).await?
        };
        let mut findings = resources::unowned(&inventory);
        for group in &inventory.owned {
            match inventory.readiness(group) {
                Readiness::Free { .. } => {
                    list_group(&mut findings, ctx, Group::Scaling(Rc::clone(group)), &members);
                }
                stays @ Readiness::Stays(..) => resources::list(&mut findings, group, stays),
            }
        }
        if let Some(cluster) = cluster {
            // In a plan with no sweep, leaked interfaces go before the groups. Otherwise a reviewer
            // would not see them, and a rerun would miss them.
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
            let delete = |findings: &mut Findings<Write>, child| {
                list_group(findings, ctx, Group::Managed(Rc::clone(&cluster), child), &members);
            };
            self.list_children(&mut findings, children, delete, ctx.pass);
        }
        let has_groups = findings.has_outstanding();
        if ctx.pass.preview
            && has_groups
            && let Some(api) = target.api()
            && target.runner.is_inside(&api.kube).await?
        {
            findings.blocked(Subject::new("node", "a node of this cluster"), Reason::RunningHere);
        }
        for member in members {
            let subject = member.subject();
            if let Some(veto) = member.scaling_group().and_then(|group| kept_groups.get(group)) {
                findings.kept(subject, format!("its group stays: {veto}"));
            } else if target.runner.is_instance(&member) {
                findings.blocked(subject, Reason::RunningHere);
            } else if has_groups && !member.is_deleting() {
                findings.queued(subject, "goes with its group");
            } else {
                findings.waiting(subject, deleting::INSTANCE);
            }
        }
        if !ctx.pass.preview && findings.is_settled() && !findings.has(Status::Unread) {
            ctx.run.has_lost_groups.set(true);
        }
        list_deferred_volumes(ctx, &mut findings).await?;
        Ok(findings)
    }
}

fn list_group(
    findings: &mut Findings<Write>,
    ctx: &PassContext<'_>,
    group: Group,
    instances: &[Instance],
) {
    match groups::doomed_members(&ctx.target.scope, &group, instances) {
        Ok(members) => {
            findings.ready(group.subject(), "delete", Write::DeleteGroup { group, members });
        }
        Err(why) => findings.blocked(group.subject(), why),
    }
}

/// Lists the leaked network interfaces, and returns whether there are any. One that a member leaks
/// as it dies holds the group's security group, and the sweep that would remove it comes after this
/// step.
async fn list_leaks(ctx: &PassContext<'_>, findings: &mut Findings<Write>) -> Result<bool, Fault> {
    let inventory = ctx.inventory(&[interface::FAMILY]).await?;
    let mut has_any = false;
    for leak in &inventory.owned {
        let readiness = inventory.readiness(leak);
        if matches!(readiness, Readiness::Free { .. } | Readiness::Stays(Status::Waiting, _)) {
            resources::list(findings, leak, readiness);
            has_any = true;
        }
    }
    Ok(has_any)
}

/// Lists the volumes that `delete-volumes` has left to this step. They must go before the cluster
/// does, since only its PersistentVolumes would show a rerun that they may be deleted.
async fn list_deferred_volumes(
    ctx: &PassContext<'_>,
    findings: &mut Findings<Write>,
) -> Result<(), Fault> {
    let Target { aws, scope, .. } = ctx.target;
    let ids = Vec::from_iter(&*ctx.run.deferred_volumes.borrow() - &scope.facts.borrow().retained);
    let mut volumes = volume::list_by(aws, "volume-id", &ids).await?;
    let is_busy = findings.has_outstanding();
    let mut held = ctx.examiner().examine(&mut volumes, &[]).await?;
    let deletable = ids.iter().map(String::as_str).collect();
    for volume in volumes.iter().filter_map(|it| volume::own(scope, it, &deletable).ok()) {
        let by_itself = || volume.detail.readiness(&volume, Surroundings::default());
        let readiness = match held.remove(&volume.id).unwrap_or_else(by_itself) {
            Readiness::Stays(Status::Kept, _) if is_busy => {
                Readiness::stays(Status::Queued, "delete, once its node is gone")
            }
            Readiness::Stays(Status::Kept, reason) => Readiness::Stays(Status::Blocked, reason),
            readiness => readiness,
        };
        resources::list(findings, &Rc::new(volume), readiness);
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
                // If an earlier run has begun this deletion, this run has yet to have its try.
                self.fails_from.entry(subject.id.clone()).and_modify(|it| *it = Instant::now());
                findings.waiting(subject, deleting::IN_EKS);
            } else if let Some(cause) = child.failure.as_ref().filter(|_| has_had_its_try) {
                findings.blocked(subject, format!("EKS failed to delete it: {cause}"));
            } else if is_profile(&child) && std::mem::replace(&mut is_fargate_busy, true) {
                findings.queued(subject, "delete; EKS takes one Fargate profile at a time");
            } else {
                if !pass.preview {
                    self.fails_from
                        .entry(subject.id)
                        .or_insert(Instant::now() + RETRY_SHOWS_WITHIN);
                }
                delete(findings, child);
            }
        }
    }
}
