//! `delete-load-balancers`: deletes the objects, gives their controller its chance, and then does
//! its work for it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::shared::action::{Action, Definition};
use super::shared::permissions::FRONTS;
use super::shared::removal::{CONTROLLERS_CHANCE, IfLingering, Removal, finalizers};
use super::shared::{resources, stage};
use crate::engine::{Findings, Status};
use crate::k8s::balancers::{Front, is_balancer_finalizer};
use crate::leftovers::{Inventory, Resource, SWEEP, Serving, Verdict, balancing, sources};
use crate::plan::key;
use crate::run::{Look, Observed, Observer, Write};

pub const DEFINITION: Definition =
    Definition::new("delete-load-balancers", stage::OPEN, |keys, _| {
        let takeover_after = keys.get("takeover_after").unwrap_or(CONTROLLERS_CHANCE);
        Action::new(move |_| DeleteLoadBalancers::new(takeover_after))
            .removing(&[balancing::FAMILY])
            .needing_rbac(&[(FRONTS, "list patch delete")])
    })
    .with_keys(|| {
        let about =
            "How long a controller may make no progress before lastout does its work. Default 30s.";
        json!({"properties": {"takeover_after": key::duration(about)}})
    });

struct DeleteLoadBalancers {
    takeover_after: Duration,
    removal: Removal,
    /// What was left at the last look, and when something last went.
    progress: Option<(BTreeSet<String>, Instant)>,
    has_taken_over: bool,
}

impl Observer for DeleteLoadBalancers {
    const PACE: Duration = Duration::from_secs(2);

    async fn observe(&mut self, look: &Look<'_>) -> Observed {
        let objects = look.fronts().await?;
        let fronts = objects.items.as_slice();
        let inventory = look.inventory(&[balancing::FAMILY]).await?;
        if !look.pass.preview {
            self.note_progress(fronts, &inventory);
        }

        let mut findings = resources::unowned(&inventory);
        findings.include(objects.unlisted());
        for front in fronts {
            self.list_front(&mut findings, front, &inventory);
        }
        let is_hidden =
            |it: &Resource| objects.denied.iter().any(|(kind, _)| sources::is_made_for(it, kind));
        let mut serving = Vec::new();
        // What EKS has made is the sweep's, whose preview lists it.
        for resource in inventory.owned.iter().filter(|it| !it.detail.awaits_cluster(it)) {
            let standing = || fronts.iter().filter(|front| front.stands_for(resource));
            let verdict = match (
                inventory.verdict(resource),
                standing().find(|it| !it.meta.is_deleting()),
                standing().next(),
            ) {
                // It may serve the cluster's own pods, and those stop before the sweep.
                (Verdict::Stays(_, reason), ..)
                    if reason.get::<Serving>().is_some() && look.run.outline.has(SWEEP) =>
                {
                    serving.push(&resource.id);
                    continue;
                }
                (Verdict::Free { .. }, _, None) if is_hidden(resource) => Verdict::stays(
                    Status::Unread,
                    "its object may be among those that cannot be listed",
                ),
                (Verdict::Free { .. }, Some(front), _) => Verdict::stays(
                    Status::Queued,
                    format!("goes with {}", front.kind.of(&front.meta)),
                ),
                (Verdict::Free { .. }, None, Some(_)) if !self.has_taken_over => {
                    Verdict::stays(Status::Waiting, "waiting for its controller to delete it")
                }
                (verdict, ..) => verdict,
            };
            resources::list(&mut findings, resource, verdict);
        }
        let parts: Vec<_> = serving.into_iter().flat_map(|id| inventory.parts_of(id)).collect();
        findings.retain(|item| !parts.contains(&item.subject.id));
        self.removal.watch_for_returns(look, &mut findings);
        Ok(findings)
    }
}

impl DeleteLoadBalancers {
    fn new(takeover_after: Duration) -> Self {
        Self { takeover_after, removal: Removal::default(), progress: None, has_taken_over: false }
    }

    /// A controller is judged by what it gets done: a Ready one may lack its IAM permissions.
    fn note_progress(&mut self, fronts: &[Front], inventory: &Inventory) {
        let objects = fronts.iter().map(|front| front.meta.uid.clone());
        let left: BTreeSet<_> =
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
        let made = inventory.owned.iter().find(|resource| front.stands_for(resource));
        let ours = finalizers(meta, is_balancer_finalizer);
        let if_lingering = match (made, inventory.all().find(|it| front.is_served_by(it))) {
            // Its controller is part of EKS, and does not die.
            _ if inventory.later.iter().any(|it| front.stands_for(it)) => {
                IfLingering::Wait("waiting for EKS Auto Mode to clean up".to_owned())
            }
            _ if !meta.is_deleting() || ours.is_empty() => IfLingering::GiveUp,
            _ if !self.has_taken_over => {
                IfLingering::Wait("waiting for its controller to clean up".to_owned())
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
            (None, None) => IfLingering::Release(ours),
        };
        self.removal.list(findings, kind, meta, if_lingering);
    }
}
