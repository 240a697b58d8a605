//! Gone means seen gone. What a step has taken on and no longer lists is asked for by its id, in
//! the system that holds it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{Look, Presence, Write};
use crate::aws::{Instance, InstanceId, Resource, Veto};
use crate::cause::Cause;
use crate::engine::{Effect, Fault, Findings, Item, Patience, Reason, Status, StepReport, Subject};
use crate::inventory::{Family, goes_with_its_host};
use crate::k8s::{Kind, Kube, Meta, Ref, kind};
use crate::target::Target;

/// A listing and a read by id get this long to agree.
const LAG: Duration = Duration::from_secs(5);

/// Why something that was taken on is not done.
#[derive(Clone, Debug, thiserror::Error)]
enum Astray {
    #[error("this run took it on, and it still exists, but {0}")]
    Unproven(Veto),
    #[error("it is no longer listed, but has not been seen gone")]
    Unconfirmed,
    #[error("this run took it on, and it still exists, though its step no longer finds it")]
    Lost,
    #[error("it is no longer selected, and nothing has deleted it")]
    Deselected,
    #[error("it cannot be read: {0}")]
    Unreadable(Fault),
    #[error("it was deleted, and has not been seen gone yet")]
    Stopping,
}

/// What has been learnt of one thing that has not been seen gone.
enum Sighting {
    /// It is on its way, or the system has yet to make up its mind.
    Going,
    Exists(Option<Veto>),
    /// It exists, and is nobody's leftover.
    Released,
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
        look: &Look<'_>,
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
            instances(look, &unlisted),
            objects(look, &unlisted),
            resources(look, &unlisted)
        )?;
        let mut sightings: BTreeMap<_, _> =
            instances.into_iter().chain(objects).chain(resources).collect();

        for subject in unlisted {
            let standing = self.0.get_mut(&subject.id).zip(sightings.remove(&subject.id));
            let standing = standing.map(|(taken, sighting)| taken.standing(sighting));
            if standing.as_ref().is_none_or(|(status, _)| *status == Status::Kept) {
                self.0.remove(&subject.id);
            }
            if let Some((status, reason)) = standing {
                findings.add(Item { subject, status, reason: Reason::new(reason) });
            }
        }
        Ok(())
    }

    /// Losing its tags does not hand a thing back. Somebody's claim to it does.
    fn unproven(&self, item: &Item) -> Option<(Status, Reason)> {
        let veto = item
            .reason
            .get::<Veto>()
            .filter(|veto| item.status == Status::Kept && !veto.is_a_claim())?;
        self.0.get(&item.subject.id).filter(|taken| taken.was_to_go)?;
        Some((Status::Blocked, Reason::new(Astray::Unproven(veto.clone()))))
    }

    fn note(&mut self, Item { subject, status, reason }: &Item) {
        let can_be_followed = subject.handle::<InstanceId>().is_some()
            || subject.handle::<Ref>().is_some()
            || subject.handle::<Resource>().is_some();
        if *status == Status::Kept {
            self.0.remove(&subject.id);
        } else if can_be_followed && reason.get::<Astray>().is_none() {
            let was_to_go = status.goes() || self.0.get(&subject.id).is_some_and(|it| it.was_to_go);
            self.0.insert(
                subject.id.clone(),
                Taken { subject: subject.clone(), was_to_go, unlisted_since: None },
            );
        }
    }
}

impl Taken {
    fn standing(&mut self, sighting: Sighting) -> (Status, Astray) {
        let may_lag = self.unlisted_since.get_or_insert_with(Instant::now).elapsed() < LAG;
        match sighting {
            Sighting::Going => (Status::Waiting, Astray::Unconfirmed),
            Sighting::Unreadable(fault) => (Status::Blocked, Astray::Unreadable(fault)),
            Sighting::Released => (Status::Kept, Astray::Deselected),
            Sighting::Exists(Some(veto)) if veto.is_a_claim() => {
                (Status::Kept, Astray::Unproven(veto))
            }
            Sighting::Exists(_) if !self.was_to_go => (Status::Kept, Astray::Deselected),
            Sighting::Exists(_) if may_lag => (Status::Waiting, Astray::Unconfirmed),
            Sighting::Exists(veto) => {
                (Status::Blocked, veto.map_or(Astray::Lost, Astray::Unproven))
            }
        }
    }
}

/// By id. What has been seen gone is not among them.
type Sightings = Result<Vec<(String, Sighting)>, Fault>;

async fn instances(look: &Look<'_>, subjects: &[Subject]) -> Sightings {
    let ids: Vec<_> =
        subjects.iter().filter_map(Subject::handle).map(|InstanceId(id)| id.clone()).collect();
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut instances = look.run.instances.lock().await;
    instances.follow(look.target, &ids).await?;
    let sighting = |id: &str| match instances.census.presence(id)? {
        Presence::Terminated
        | Presence::Unlaunched
        | Presence::Missing { is_settled: true, .. } => None,
        presence if presence.seen().is_none_or(Instance::is_going) => Some(Sighting::Going),
        Presence::Foreign(_, veto) => Some(Sighting::Exists(Some(veto.clone()))),
        _ => Some(Sighting::Exists(None)),
    };
    Ok(ids.into_iter().filter_map(|id| sighting(&id).map(|it| (id, it))).collect())
}

async fn objects(look: &Look<'_>, subjects: &[Subject]) -> Sightings {
    // Objects go with their cluster.
    let Some(api) = look.target.api() else { return Ok(Vec::new()) };
    let objects: Vec<&Ref> = subjects.iter().filter_map(Subject::handle).collect();
    let mut sightings = Vec::new();
    for (object, found) in find(&api.kube, &objects).await? {
        match (found.is_deleting(), object.kind == kind::POD) {
            (true, true) => look.run.stopping.0.borrow_mut().push(object.clone()),
            (true, false) => sightings.push((object.to_string(), Sighting::Exists(None))),
            (false, _) => sightings.push((object.to_string(), Sighting::Released)),
        }
    }
    Ok(sightings)
}

/// Those that still exist.
async fn find<'a>(kube: &Kube, objects: &[&'a Ref]) -> Result<Vec<(&'a Ref, Meta)>, Fault> {
    let mut by_kind = BTreeMap::<&Kind, Vec<_>>::new();
    for object in objects {
        by_kind
            .entry(&object.kind)
            .or_default()
            .push((object.namespace.as_deref(), object.uid.as_str()));
    }
    let found = try_join_all(by_kind.iter().map(|(kind, wanted)| kube.find(kind, wanted))).await?;
    let mut found: BTreeMap<_, _> =
        found.into_iter().flatten().map(|it| (it.uid.clone(), it)).collect();
    Ok(objects.iter().filter_map(|object| Some((*object, found.remove(&object.uid)?))).collect())
}

async fn resources(look: &Look<'_>, subjects: &[Subject]) -> Sightings {
    let (Target { aws, scope, .. }, mut sightings) = (look.target, Vec::new());
    for family in Family::ALL {
        let resources = subjects.iter().filter_map(Subject::handle::<Resource>);
        let ids: Vec<_> =
            resources.filter(|it| Family::of(it) == *family).map(|it| it.id.clone()).collect();
        if ids.is_empty() {
            continue;
        }
        let found = async {
            if look.run.unreachable.borrow().contains_key(family) {
                look.list(*family, Patience::Brief).await?;
            }
            look.listing().find(*family, &ids, aws, scope).await
        };
        let sighting = |it: Resource| match it.as_volume() {
            Some(_) if goes_with_its_host(&it) => (it.id, Sighting::Going),
            Some(_) => (it.id, Sighting::Exists(None)),
            None if goes_with_its_host(&it) => (it.id, Sighting::Released),
            None => (it.id.clone(), Sighting::Exists(scope.own(&it).err())),
        };
        match found.await {
            Ok(found) => sightings.extend(found.into_iter().map(sighting)),
            Err(fault) if fault.cause == Cause::Unreachable => {
                sightings
                    .extend(ids.into_iter().map(|id| (id, Sighting::Unreadable(fault.clone()))));
            }
            Err(fault) => return Err(fault),
        }
    }
    Ok(sightings)
}

/// Deleted pods. Their step does not wait for them, since the drain does.
#[derive(Default)]
pub struct StoppingPods(RefCell<Vec<Ref>>);

impl StoppingPods {
    /// At the end of a run: those that have not been seen gone no longer count as done.
    pub async fn confirm(
        &self,
        target: &Target,
        reports: &mut [StepReport],
        stop: &CancellationToken,
    ) {
        let pods = self.0.take();
        let (pods, Some(api)): (Vec<_>, _) = (pods.iter().collect(), target.api()) else { return };
        let left: BTreeSet<_> =
            match stop.run_until_cancelled(timeout(LAG, find(&api.kube, &pods))).await {
                Some(Ok(Ok(found))) => found.into_iter().map(|(pod, _)| pod.to_string()).collect(),
                _ => pods.iter().map(ToString::to_string).collect(),
            };
        for StepReport { done, left: stays, .. } in reports {
            let unconfirmed = done.extract_if(.., |item| left.contains(&item.subject.id));
            stays.extend(unconfirmed.map(|item| Item {
                status: Status::Kept,
                reason: Reason::new(Astray::Stopping),
                ..item
            }));
        }
    }
}
