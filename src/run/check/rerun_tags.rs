//! The check that a rerun knows what the first run knew.
//!
//! Some proofs, and some reasons to keep a thing, lie only in Kubernetes or in EKS. Before a delete
//! destroys one, it is written as a tag on the thing itself. If that cannot be done, the delete waits.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::cascade::has_an_operator;
use crate::aws::tag::{DELETABLE_TAG, KEEP_TAG};
use crate::cause::Cause;
use crate::cluster::Target;
use crate::engine::{Fault, Findings};
use crate::item::{Item, Reason, Status, Subject};
use crate::k8s::Kind;
use crate::leftovers::{self, Resource, oidc_provider, snapshot, sources, volume};
use crate::run::programs::ProgramState;
use crate::run::read::context::PassContext;
use crate::run::step::Observed;
use crate::run::write::{Tag, Write};

/// The value of [`KEEP_TAG`] on what has been seen under `Retain`.
const RETAIN: &str = "retain";

/// Holds back each delete in `findings` that would destroy a fact, and adds the writes that tag
/// those facts first.
pub(super) async fn secure(
    ctx: &PassContext<'_>,
    findings: &mut Findings<Write>,
) -> Result<(), Fault> {
    let ends_the_cluster = findings.writes().any(Write::ends_the_cluster);
    if ends_the_cluster && let Some(link) = only_link(ctx).await? {
        findings.overrule(|_, write| {
            write.ends_the_cluster().then(|| (Status::Blocked, Reason::from(link.clone())))
        });
        return Ok(());
    }
    // An operator's resource may take any record along, and a pool's freeze tells which snapshots are new.
    let wants_snapshots = snapshot::KIND.is_requested(&ctx.target.scope.options.also);
    let destroys_facts = |write: &Write| {
        let object = write.deleted_object();
        write.ends_the_cluster()
            || object.is_some_and(|it| {
                has_an_operator(it) || (wants_snapshots && it.kind.group == "karpenter.sh")
            })
    };
    if ctx.pass.preview || !findings.writes().any(destroys_facts) {
        return Ok(());
    }
    let mut first = unwritten(ctx).await?;
    if ends_the_cluster {
        first.include(deletable_tags(ctx).await?);
    }
    let (status, why) = match first.items().find(|item| item.status == Status::Unread) {
        Some(Item { subject, reason, .. }) => {
            let why =
                format!("a rerun could not tell what is to stay: {} are {reason}", subject.id);
            (Status::Blocked, why)
        }
        None if first.has_outstanding() => {
            (Status::Queued, "delete, once the tags that a rerun needs are written".to_owned())
        }
        None => return Ok(()),
    };
    findings.overrule(|_, write| destroys_facts(write).then(|| (status, why.as_str().into())));
    first.retain(|item| item.status != Status::Unread);
    findings.merge(first);
    Ok(())
}

/// Lists the keep tags that have yet to be written: for what is under `Retain`, for a backup that
/// this teardown has made, and for a volume that a stranger has had attached.
pub async fn unwritten(ctx: &PassContext<'_>) -> Observed {
    let scope = &ctx.target.scope;
    let mut findings = Findings::default();
    match to_keep(ctx).await {
        Ok(found) => {
            // By id. The first value for a resource stands.
            let mut due = BTreeMap::new();
            for (resource, value) in found {
                if !resource.tags.has(KEEP_TAG) && scope.is_unshared(&resource.tags).is_ok() {
                    due.entry(resource.id.clone()).or_insert((resource, value));
                }
            }
            for (resource, value) in due.into_values() {
                list(&mut findings, resource, KEEP_TAG, value, "so that no later run takes it");
            }
        }
        Err(fault) if fault.cause != Cause::Denied => return Err(fault),
        Err(fault) => findings.unlisted("the volumes and snapshots under Retain", &fault),
    }
    Ok(findings)
}

/// The resources that need a keep tag, each with its value. Those under `Retain` come last, since
/// the other values hold more firmly.
async fn to_keep(ctx: &PassContext<'_>) -> Result<Vec<(Resource, &'static str)>, Fault> {
    let Target { aws, scope, .. } = ctx.target;
    ctx.read_policies().await?;
    let retained = scope.facts.borrow().retained.clone();
    let (volumes, snapshots): (Vec<_>, Vec<_>) =
        retained.into_iter().partition(|id| id.starts_with("vol-"));
    let backups = async {
        let is_requested = snapshot::KIND.is_requested(&scope.options.also);
        if is_requested { snapshot::list(aws, Some(scope)).await } else { Ok(Vec::new()) }
    };
    // Once a stranger's volume has detached, nothing else shows that it was in use.
    let may_delete_volumes =
        ctx.run.plan.has(volume::KIND.removed_by) || volume::KIND.is_requested(&scope.options.also);
    let is_at_risk = |id: &&String| may_delete_volumes && id.starts_with("vol-");
    let used: Vec<_> = scope.facts.borrow().users.keys().filter(is_at_risk).cloned().collect();
    let (backups, used, volumes, snapshots) = futures::try_join!(
        backups,
        volume::list_by(aws, "volume-id", &used),
        volume::list_by(aws, "volume-id", &volumes),
        snapshot::find(aws, &snapshots)
    )?;
    let backups = backups.into_iter().filter(|it| snapshot::is_new(it, scope));
    let backups = backups.map(|it| (it, snapshot::BACKUP));
    let used = used.into_iter().map(|it| (it, volume::IN_USE));
    let retained = volumes.into_iter().chain(snapshots).map(|it| (it, RETAIN));
    Ok(backups.chain(used).chain(retained).collect())
}

/// Lists the tags for what `also` is to take after the cluster, where a rerun could not tell that
/// by itself: its proof goes with the cluster, or a guard or a program had to pass first.
async fn deletable_tags(ctx: &PassContext<'_>) -> Observed {
    let scope = &ctx.target.scope;
    let mut findings = Findings::default();
    let programs = ctx.run.programs.before_deletion();
    let has_passed_more = !ctx.run.guards.spec.require_tags.is_empty() || !programs.is_empty();
    let may_need_it = |kind: &&&leftovers::ResourceKind| {
        let may_lose_its_proof =
            [volume::FAMILY, oidc_provider::KIND.family].contains(&kind.family);
        kind.is_requested(&scope.options.also)
            && kind.tagged_by.is_some()
            && (has_passed_more || may_lose_its_proof)
    };
    let families: Vec<_> =
        leftovers::KINDS.iter().filter(may_need_it).map(|kind| kind.family).collect();
    let inventory = ctx.inventory(&families).await?;
    for (family, fault) in &inventory.unknown {
        findings.unlisted(family.0, fault);
    }
    let are_done = programs.iter().all(|it| *it == ProgramState::Succeeded);
    for it in inventory.later.iter().filter(|it| !scope.is_tagged_deletable(&it.tags)) {
        if (has_passed_more || !it.detail.has_lasting_proof(it, scope))
            && (are_done || !it.kind().holds_data)
        {
            let why = "so that a rerun still takes it";
            list(&mut findings, it.clone(), DELETABLE_TAG, scope.cluster.name.as_str(), why);
        }
    }
    Ok(findings)
}

fn list(findings: &mut Findings<Write>, on: Resource, key: &'static str, value: &str, why: &str) {
    let subject = Subject::new("tag", format!("tag/{}", on.id)).changing();
    let tag = Tag { on: Rc::new(on), key, value: value.to_owned() };
    findings.ready(subject, format!("write {key}={value}, {why}"), Write::Tag(tag));
}

/// Why the cluster must stay, if only a record in Kubernetes leads to something in AWS that this
/// plan should remove.
async fn only_link(ctx: &PassContext<'_>) -> Result<Option<String>, Fault> {
    if ctx.target.api().is_none() {
        return Ok(None);
    }
    let balancer = unproven_balancer(ctx).await?;
    if balancer.is_some() || ctx.pass.preview || !ctx.run.plan.has(volume::KIND.removed_by) {
        return Ok(balancer);
    }
    let Target { aws, scope, .. } = ctx.target;
    let records = ctx.volumes().await?.iter().filter(|(it, _)| it.is_disposable());
    let ids: Vec<_> = records.filter_map(|(it, _)| it.ebs_id()).map(str::to_owned).collect();
    let deletable = ids.iter().map(String::as_str).collect();
    let volumes = volume::list_by(aws, "volume-id", &ids).await?;
    let is_due = |it: &&Resource| {
        !it.goes_with_its_host()
            && !scope.facts.borrow().retained.contains(&it.id)
            && volume::own(scope, it, &deletable).is_ok()
    };
    Ok(volumes.iter().find(is_due).map(|it| {
        format!("only a PersistentVolume shows that {} may go, and that is still there", it.id)
    }))
}

/// Why the cluster must stay, if a balancer source may be all that ties a load balancer to it.
async fn unproven_balancer(ctx: &PassContext<'_>) -> Result<Option<String>, Fault> {
    let objects = ctx.sources().await?;
    if objects.items.is_empty() && objects.denied.is_empty() {
        return Ok(None);
    }
    let inventory = ctx.inventory(&[leftovers::balancing::FAMILY]).await?;
    if let Some((_, fault)) = inventory.unknown.first() {
        return Ok(Some(format!(
            "nothing shows whether its Services and Ingresses have left a load balancer: {fault}"
        )));
    }
    let scope = &ctx.target.scope;
    let is_unproven = |it: &&Resource| {
        sources::address(it).is_some()
            && inventory.find_proven(&it.id).is_none()
            && !scope.own(*it).is_err_and(|veto| veto.is_explicit() && it.names(scope))
    };
    for balancer @ Resource { id, .. } in inventory.all().filter(is_unproven) {
        if let Some(source) = objects.items.iter().find(|it| it.may_have_caused(balancer)) {
            let object = source.kind.of(&source.meta);
            return Ok(Some(format!(
                "only {object} ties {id} to this cluster. Delete that balancer and the object, and run again"
            )));
        }
        let may_link =
            |kind: &Kind| balancer.vpc == scope.cluster.vpc && sources::is_made_for(balancer, kind);
        if let Some((_, fault)) = objects.denied.iter().find(|(kind, _)| may_link(kind)) {
            return Ok(Some(format!("nothing shows whether {id} is this cluster's: {fault}")));
        }
    }
    Ok(None)
}
