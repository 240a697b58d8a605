//! Gone means seen gone. What a step has taken on and no longer lists is asked for by its id, in
//! the system that holds it.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::not_gone::{LAG, NotGone, find};
use crate::aws::Instance;
use crate::cluster::Target;
use crate::engine::{Class, Fault, Findings};
use crate::item::{Effect, Item, Reason, Status, Subject, Veto};
use crate::k8s::kind;
use crate::leftovers;
use crate::leftovers::Resource;
use crate::leftovers::volume::EbsVolume;
use crate::run::read::context::PassContext;
use crate::run::read::instance_states::Presence;
use crate::run::write::Write;

/// What has been learnt of one thing that has not been seen gone.
enum Sighting {
    /// It is on its way, or the system has yet to make up its mind.
    Deleting,
    Exists(Option<Veto>),
    /// It exists, and is nobody's leftover.
    Deselected,
    Unreadable(Fault),
}

#[derive(Default)]
pub struct Followed(BTreeMap<String, Taken>);

struct Taken {
    subject: Subject,
    /// It has been more than blocked.
    was_to_go: bool,
    unlisted_since: Option<Instant>,
}

impl Followed {
    pub async fn follow(
        &mut self,
        ctx: &PassContext<'_>,
        findings: &mut Findings<Write>,
    ) -> Result<(), Fault> {
        findings.amend(|item| self.unproven(item));
        let mut listed = BTreeSet::new();
        for item in findings.items().filter(|item| item.subject.effect == Effect::Remove) {
            listed.insert(item.subject.id.as_str());
            self.note(item);
        }
        let unlisted = self.0.iter().filter(|(id, _)| !listed.contains(id.as_str()));
        let unlisted: Vec<_> = unlisted.map(|(_, taken)| taken.subject.clone()).collect();
        let (instances, objects, resources) = futures::try_join!(
            instances(ctx, &unlisted),
            objects(ctx, &unlisted),
            resources(ctx, &unlisted)
        )?;
        let mut sightings: BTreeMap<_, _> =
            instances.into_iter().chain(objects).chain(resources).collect();

        for subject in unlisted {
            let standing = self.0.get_mut(&subject.id).zip(sightings.remove(&subject.id));
            let standing = standing.map(|(taken, sighting)| taken.standing(sighting));
            let Some((status, reason)) = standing else {
                self.0.remove(&subject.id);
                if subject.object().is_some() {
                    ctx.run.recreation.note_gone();
                }
                continue;
            };
            if status == Status::Kept {
                self.hand_back(&subject.id);
            }
            findings.add(Item { subject, status, reason: Reason::from(reason) });
        }
        Ok(())
    }

    /// Losing its tags does not hand a thing back. Somebody's claim to it does.
    fn unproven(&self, item: &Item) -> Option<(Status, Reason)> {
        let veto =
            item.reason.veto().filter(|veto| item.status == Status::Kept && !veto.is_explicit())?;
        self.0.get(&item.subject.id).filter(|taken| taken.was_to_go)?;
        Some((Status::Blocked, Reason::from(NotGone::Unproven(veto.clone()))))
    }

    /// It is still followed: what a step has taken on and no longer lists would count as done.
    fn hand_back(&mut self, id: &str) {
        self.0.get_mut(id).into_iter().for_each(|taken| taken.was_to_go = false);
    }

    /// Goes on where another look has left off, also with what that one listed only because it followed it.
    pub fn resume(&mut self, item: &Item) {
        self.take(
            &item.subject,
            item.status.is_planned() || matches!(item.reason, Reason::NotGone(_)),
        );
    }

    pub fn note(&mut self, Item { subject, status, reason }: &Item) {
        if *status == Status::Kept {
            self.hand_back(&subject.id);
        } else if !matches!(reason, Reason::NotGone(_)) {
            self.take(
                subject,
                status.is_planned() || self.0.get(&subject.id).is_some_and(|it| it.was_to_go),
            );
        }
    }

    fn take(&mut self, subject: &Subject, was_to_go: bool) {
        if subject.handle.is_some() {
            let taken = Taken { subject: subject.clone(), was_to_go, unlisted_since: None };
            self.0.insert(subject.id.clone(), taken);
        }
    }
}

impl Taken {
    fn standing(&mut self, sighting: Sighting) -> (Status, NotGone) {
        let may_lag = self.unlisted_since.get_or_insert_with(Instant::now).elapsed() < LAG;
        match sighting {
            Sighting::Deleting => (Status::Waiting, NotGone::Unconfirmed),
            Sighting::Unreadable(fault) => (Status::Unread, NotGone::Unreadable(fault)),
            // A lagging replica may still show what has just been deleted.
            Sighting::Deselected if self.was_to_go && may_lag => {
                (Status::Waiting, NotGone::Unconfirmed)
            }
            Sighting::Deselected => (Status::Kept, NotGone::Deselected),
            Sighting::Exists(Some(veto)) if veto.is_explicit() => {
                (Status::Kept, NotGone::Unproven(veto))
            }
            Sighting::Exists(_) if !self.was_to_go => (Status::Kept, NotGone::Deselected),
            Sighting::Exists(_) if may_lag => (Status::Waiting, NotGone::Unconfirmed),
            Sighting::Exists(veto) => {
                (Status::Blocked, veto.map_or(NotGone::Lost, NotGone::Unproven))
            }
        }
    }
}

/// By id. What has been seen gone is not among them.
type Sightings = Result<Vec<(String, Sighting)>, Fault>;

async fn instances(ctx: &PassContext<'_>, subjects: &[Subject]) -> Sightings {
    let ids: Vec<_> = subjects.iter().filter_map(Subject::instance_id).cloned().collect();
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut instances = ctx.run.instances.lock().await;
    instances.follow(ctx.target, &ids).await?;
    let sighting = |id: &str| match instances.states.presence(id)? {
        Presence::Terminated
        | Presence::Unlaunched
        | Presence::Missing { is_settled: true, .. } => None,
        presence if presence.seen().is_none_or(Instance::is_deleting) => Some(Sighting::Deleting),
        Presence::Foreign(_, veto) => Some(Sighting::Exists(Some(veto.clone()))),
        _ => Some(Sighting::Exists(None)),
    };
    Ok(ids.into_iter().filter_map(|id| sighting(&id).map(|it| (id, it))).collect())
}

async fn objects(ctx: &PassContext<'_>, subjects: &[Subject]) -> Sightings {
    // Objects go with their cluster.
    let Some(api) = ctx.target.api() else { return Ok(Vec::new()) };
    let objects: Vec<_> = subjects.iter().filter_map(Subject::object).collect();
    let mut sightings = Vec::new();
    for (object, found) in find(&api.kube, &objects).await? {
        match (found.is_deleting(), object.kind == kind::POD) {
            (true, true) => ctx.run.stopping.0.borrow_mut().push(object.clone()),
            (true, false) => sightings.push((object.to_string(), Sighting::Exists(None))),
            (false, _) => sightings.push((object.to_string(), Sighting::Deselected)),
        }
    }
    Ok(sightings)
}

async fn resources(ctx: &PassContext<'_>, subjects: &[Subject]) -> Sightings {
    let (Target { aws, scope, .. }, mut sightings) = (ctx.target, Vec::new());
    for kind @ leftovers::ResourceKind { family, .. } in leftovers::KINDS {
        let is_of_kind = |it: &&Subject| it.resource().is_some() && it.kind == kind.noun;
        let ids: Vec<_> = subjects.iter().filter(is_of_kind).map(|it| it.id.clone()).collect();
        if ids.is_empty() {
            continue;
        }
        let found = async {
            if kind.find.is_none() || ctx.run.silent.borrow().contains_key(family) {
                ctx.list(*family).await?;
            }
            ctx.listing().find(kind, &ids, aws, scope).await
        };
        // Only a preview has listed it. The sweep takes it on once the cluster has gone.
        let is_for_later = |it: &Resource| {
            !scope.has_gone_as_previewed() && it.detail.awaits_cluster(it) && scope.own(it).is_ok()
        };
        let sighting = |it: Resource| match it.detail::<EbsVolume>() {
            Some(_) if it.goes_with_its_host() => (it.id, Sighting::Deleting),
            Some(_) => {
                (it.id.clone(), Sighting::Exists(scope.own(&it).err().filter(Veto::is_explicit)))
            }
            None if it.goes_with_its_host() => (it.id, Sighting::Deselected),
            None => (it.id.clone(), Sighting::Exists(scope.own(&it).err())),
        };
        match found.await {
            Ok(found) => {
                sightings.extend(found.into_iter().filter(|it| !is_for_later(it)).map(sighting));
            }
            Err(fault) if fault.class != Class::Fatal => {
                sightings
                    .extend(ids.into_iter().map(|id| (id, Sighting::Unreadable(fault.clone()))));
            }
            Err(fault) => return Err(fault),
        }
    }
    Ok(sightings)
}
