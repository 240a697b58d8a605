//! `delete-load-balancers`: deletes the objects, gives their controller its chance, and then does
//! its work for it.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use crate::aws::{Detail, Resource};
use crate::engine::{Failures, Fault, Findings, Pass, Step, Task};
use crate::inventory::{Family, Inventory, Verdict};
use crate::k8s::balancers::{self, Front, is_balancer_finalizer};
use crate::plan::{CONTROLLERS_CHANCE, Stage, key};
use crate::steps::permissions::BALANCING;
use crate::steps::removal::{IfHeld, Removal, finalizers};
use crate::steps::write::{self, Write};
use crate::steps::{Action, Context, Definition};

/// The tags that name the object behind a resource, and that object's kind.
const STACK_TAGS: [(&str, &str); 5] = [
    ("kubernetes.io/service-name", "service"),
    ("service.k8s.aws/stack", "service"),
    ("ingress.k8s.aws/stack", "ingress"),
    ("gateway.k8s.aws.alb/stack", "gateway"),
    ("gateway.k8s.aws.nlb/stack", "gateway"),
];

const FRONTS: &str = "services ingresses.networking.k8s.io gateways.gateway.networking.k8s.io \
    targetgroupbindings.elbv2.k8s.aws";

pub const DEFINITION: Definition =
    Definition::new("delete-load-balancers", Stage::Open, |keys, _| {
        let takeover_after = keys.get("takeover_after").unwrap_or(CONTROLLERS_CHANCE);
        Action::new(move |context| DeleteLoadBalancers::new(context, takeover_after))
            .needing_iam(&[BALANCING])
            .needing_rbac(&[(FRONTS, "list patch delete")])
    })
    .with_keys(|| {
        let about =
            "How long a controller may make no progress before lastout does its work. Default 30s.";
        json!({"properties": {"takeover_after": key::duration(about)}})
    });

struct DeleteLoadBalancers {
    context: Rc<Context>,
    takeover_after: Duration,
    removal: Removal,
    /// What was left at the last look, and when something last went.
    progress: Option<(HashSet<String>, Instant)>,
    has_taken_over: bool,
}

impl Step for DeleteLoadBalancers {
    type Work = Write;
    const PACE: Duration = Duration::from_secs(2);

    async fn observe(&mut self, pass: &Pass) -> Result<Findings<Write>, Fault> {
        let context = Rc::clone(&self.context);
        let target = &context.target;
        // Objects first: a balancer made after the second read would otherwise seem to have none.
        let fronts = match target.api() {
            Some(api) => balancers::fronts(&api.kube).await?,
            None => Vec::new(),
        };
        let inventory = context.inventory(&[Family::Balancing]).await?;
        if !pass.preview {
            self.note_progress(&fronts, &inventory);
        }

        let mut findings = write::near_misses(&inventory);
        for front in &fronts {
            self.list_front(&mut findings, front, &inventory);
        }
        for resource in &inventory.owned {
            let standing = || fronts.iter().filter(|front| stands_for(front, resource));
            let verdict = match (
                inventory.verdict(resource),
                standing().find(|it| !it.meta.is_deleting()),
                standing().next(),
            ) {
                (Verdict::Free { .. }, Some(front), _) => {
                    Verdict::After(format!("goes with {}", front.kind.of(&front.meta)))
                }
                (Verdict::Free { .. }, None, Some(_)) if !self.has_taken_over => {
                    Verdict::Waiting("waiting for its controller to delete it".to_owned())
                }
                (verdict, ..) => verdict,
            };
            write::list_resource(&mut findings, resource, verdict);
        }
        self.removal.watch_for_returns(&mut findings);
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Write>>) -> Failures {
        write::carry_out(tasks, &self.context.target).await
    }
}

impl DeleteLoadBalancers {
    fn new(context: Rc<Context>, takeover_after: Duration) -> Self {
        Self {
            context,
            takeover_after,
            removal: Removal::default(),
            progress: None,
            has_taken_over: false,
        }
    }

    /// A controller is judged by what it gets done: a Ready one may lack its IAM permissions.
    fn note_progress(&mut self, fronts: &[Front], inventory: &Inventory) {
        let objects = fronts.iter().map(|front| front.meta.uid.clone());
        let left: HashSet<_> =
            objects.chain(inventory.owned.iter().map(|it| it.id.clone())).collect();
        let since = self
            .progress
            .take()
            .filter(|(before, _)| before.is_subset(&left))
            .map_or_else(Instant::now, |(_, since)| since);
        self.has_taken_over |= since.elapsed() >= self.takeover_after;
        self.progress = Some((left, since));
    }

    fn list_front(&mut self, findings: &mut Findings<Write>, front: &Front, inventory: &Inventory) {
        let Front { kind, meta, .. } = front;
        let subject = kind.of(meta).subject();
        let made: Vec<_> =
            inventory.owned.iter().filter(|resource| stands_for(front, resource)).collect();
        // The controller would switch off a protection that was set outside Kubernetes.
        if let Some(balancer) =
            made.iter().flat_map(|it| balancers_of(it)).find(|id| inventory.is_protected(id))
        {
            return findings
                .kept(subject, format!("it stands for {balancer}, which has deletion protection"));
        }
        let is_its_balancer = |it: &&Resource| matches!(&it.detail, Detail::Balancer { dns, .. } if front.keys.contains(dns));
        let ours = finalizers(meta, is_balancer_finalizer);
        let if_held = match (made.first(), inventory.all().find(is_its_balancer)) {
            _ if !meta.is_deleting() || ours.is_empty() => IfHeld::GiveUp,
            _ if !self.has_taken_over => {
                IfHeld::Wait("waiting for its controller to clean up".to_owned())
            }
            (Some(resource), _) => {
                return findings.queued(subject, format!("released once {} is gone", resource.id));
            }
            (None, Some(balancer)) => {
                let reason = format!(
                    "its controller does not delete {}, whose tags do not show it to be this cluster's",
                    balancer.id
                );
                return findings.blocked(subject, reason);
            }
            (None, None) => IfHeld::Release(ours),
        };
        self.removal.list(findings, kind, meta, if_held);
    }
}

fn stands_for(front: &Front, resource: &Resource) -> bool {
    let stacks =
        STACK_TAGS.iter().filter_map(|(tag, kind)| Some(format!("{kind}/{}", resource.tag(tag)?)));
    let dns =
        if let Detail::Balancer { dns, .. } = &resource.detail { Some(dns.clone()) } else { None };
    stacks.chain(dns).chain([resource.id.clone()]).any(|key| front.keys.contains(&key))
}

fn balancers_of(resource: &Resource) -> &[String] {
    match &resource.detail {
        Detail::TargetGroup { balancers } => balancers,
        _ => std::slice::from_ref(&resource.id),
    }
}
