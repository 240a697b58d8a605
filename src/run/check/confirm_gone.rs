//! The check that gone means seen gone. An item that a step has taken on and no longer lists is
//! asked for by its id, in the system that holds it.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::not_gone::{LAG, NotGone, find};
use crate::aws::Instance;
use crate::cluster::Target;
use crate::engine::{Class, Fault, Findings};
use crate::item::{Effect, Item, Reason, Status, Subject, Veto};
use crate::k8s::kind;
use crate::leftovers::volume::EbsVolume;
use crate::leftovers::{self, Resource};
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

/// The items that one step has taken on and that have not been seen gone, by id.
#[derive(Default)]
pub struct Followed(BTreeMap<String, Taken>);

struct Taken {
    subject: Subject,
    /// Whether it was planned for removal, and has not been kept since. One that has only ever been
    /// blocked was not.
    was_to_go: bool,
    unlisted_since: Option<Instant>,
}

impl Followed {
    /// Notes what this pass lists, asks for each earlier item that it no longer lists, and adds
    /// those that are not seen gone to `findings`.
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
            let taken = self.0.get_mut(&subject.id);
            let Some((taken, sighting)) = taken.zip(sightings.remove(&subject.id)) else {
                self.0.remove(&subject.id);
                if subject.object().is_some() {
                    ctx.run.recreation.note_gone();
                }
                continue;
            };
            let (status, reason) = taken.status_after(sighting);
            if status == Status::Kept {
                taken.was_to_go = false;
            }
            findings.add(Item { subject, status, reason: Reason::from(reason) });
        }
        Ok(())
    }

    /// Blocks an item that was to go, and is now kept only because it has lost its tags. Only an
    /// explicit veto, such as a rival's tag, lets such an item stay.
    fn unproven(&self, item: &Item) -> Option<(Status, Reason)> {
        let veto =
            item.reason.veto().filter(|veto| item.status == Status::Kept && !veto.is_explicit())?;
        self.0.get(&item.subject.id).filter(|taken| taken.was_to_go)?;
        Some((Status::Blocked, Reason::from(NotGone::Unproven(veto.clone()))))
    }

    /// Follows an item that another step's loop has left, even one that it listed only because it
    /// was following it.
    pub fn resume(&mut self, item: &Item) {
        let was_to_go = item.status.is_planned() || matches!(item.reason, Reason::NotGone(_));
        self.take(&item.subject, was_to_go);
    }

    fn note(&mut self, Item { subject, status, reason }: &Item) {
        let taken = self.0.get_mut(&subject.id);
        if *status == Status::Kept {
            // It stays followed: what a step has taken on and no longer lists would count as done.
            if let Some(taken) = taken {
                taken.was_to_go = false;
            }
        } else if !matches!(reason, Reason::NotGone(_)) {
            let was_to_go = status.is_planned() || taken.is_some_and(|it| it.was_to_go);
            self.take(subject, was_to_go);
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
    fn status_after(&mut self, sighting: Sighting) -> (Status, NotGone) {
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

/// The sighting of each item, with its id. An item that has been seen gone has none.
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
    let Target { aws, scope, .. } = ctx.target;
    let mut sightings = Vec::new();
    for kind in leftovers::KINDS {
        let is_of_kind = |it: &&Subject| it.resource().is_some() && it.kind == kind.noun;
        let ids: Vec<_> = subjects.iter().filter(is_of_kind).map(|it| it.id.clone()).collect();
        if ids.is_empty() {
            continue;
        }
        let found = async {
            if kind.find.is_none() || ctx.run.silent.borrow().contains_key(&kind.family) {
                ctx.list(kind.family).await?;
            }
            ctx.listing().find(kind, &ids, aws, scope).await
        };
        // Only a preview has listed such a resource. The sweep takes it on once the cluster has
        // gone.
        let is_for_later = |it: &Resource| {
            !scope.has_gone_as_previewed() && it.detail.awaits_cluster(it) && scope.own(it).is_ok()
        };
        let sighting = |resource: &Resource| match resource.detail::<EbsVolume>() {
            Some(_) if resource.goes_with_its_host() => Sighting::Deleting,
            Some(_) => Sighting::Exists(scope.own(resource).err().filter(Veto::is_explicit)),
            None if resource.goes_with_its_host() => Sighting::Deselected,
            None => Sighting::Exists(scope.own(resource).err()),
        };
        match found.await {
            Ok(found) => {
                let due = found.iter().filter(|it| !is_for_later(it));
                sightings.extend(due.map(|it| (it.id.clone(), sighting(it))));
            }
            Err(fault) if fault.class == Class::Fatal => return Err(fault),
            Err(fault) => {
                let unreadable = |id| (id, Sighting::Unreadable(fault.clone()));
                sightings.extend(ids.into_iter().map(unreadable));
            }
        }
    }
    Ok(sightings)
}
