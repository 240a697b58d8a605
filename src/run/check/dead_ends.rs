//! Whether one webhook or APIService is dead, and whether the plan may remove it.

use super::dead_webhooks::DeadWebhooks;
use crate::aws::InstanceState;
use crate::engine::Fault;
use crate::k8s::backend::{Backend, ServiceRef};
use crate::k8s::extension::Role;
use crate::k8s::provider_id::instance_id;
use crate::k8s::{Extension, Meta, PodState, pod_state};
use crate::needs::{Health, Nodes, Standing};
use crate::run::Presence;
use crate::run::read::context::PassContext;

/// What is to be done about an extension that is in the way.
pub enum Verdict {
    /// It has a backend, or nothing here can tell.
    Answers,
    /// It has no backend now, and a minute will show whether that lasts.
    Undecided,
    /// It is dead, and the plan does not let it go.
    Stays,
    Remove {
        why: String,
        /// Its Service, if that still has a workload which could be brought back.
        service: Option<Box<Meta>>,
    },
}

/// Judges an extension. One that has failed a call of lastout's, and that the plan names, needs only
/// to have no backend. Any other must be dead for good.
pub async fn judge(
    ctx: &PassContext<'_>,
    allowed: &DeadWebhooks,
    extension: &Extension,
    has_failed_a_call: bool,
) -> Result<Verdict, Fault> {
    let Some(service) = &extension.service else { return Ok(Verdict::Answers) };
    let backend = ctx.backend(service).await?;
    // The endpoints on a deleted node group stay for a minute.
    if backend.answers && !ctx.run.has_lost_groups.get() {
        return Ok(Verdict::Answers);
    }
    let is_named = allowed.names(extension);
    if !is_named && (!allowed.allows_others() || matches!(extension.role, Role::Conversion)) {
        return Ok(Verdict::Stays);
    }
    let Standing { health, has_a_home } =
        standing(ctx, service, &backend, &ctx.nodes().await?.so_far()).await?;
    let remove = |why| {
        let service =
            backend.service.clone().filter(|_| !health.is_absent()).map(|it| Box::new(it.meta));
        Verdict::Remove { why, service }
    };
    Ok(match health {
        _ if backend.answers && has_a_home => Verdict::Answers,
        _ if is_named && has_failed_a_call => {
            remove(format!("its Service {service} has no backend"))
        }
        // A backend with no home is one that this run takes away for good.
        _ if !is_named && has_a_home && ctx.run.plan.settlings.is_empty() => Verdict::Stays,
        Health::Dead(_) => remove(format!("the backend of its Service {service} {health}")),
        Health::Unsettled => Verdict::Undecided,
        Health::Running
            if (has_failed_a_call || !has_a_home)
                && !backend.answers
                && has_lost_its_hosts(ctx, extension).await? =>
        {
            remove(format!("the backend of its Service {service} has lost its node"))
        }
        Health::Running => Verdict::Answers,
    })
}

/// Whether the extension's backend has no node to run on among those of `nodes` that stay.
pub async fn loses_its_backend(
    ctx: &PassContext<'_>,
    extension: &Extension,
    nodes: &Nodes,
) -> Result<bool, Fault> {
    let Some(service) = &extension.service else { return Ok(false) };
    let backend = ctx.backend(service).await?;
    Ok(!standing(ctx, service, &backend, nodes).await?.has_a_home)
}

/// Whether each pod of the extension's backend has lost its Node or its instance. Such a pod still
/// says that it is ready: for a minute, or for ever if its own webhook refuses its deletion.
pub async fn has_lost_its_hosts(
    ctx: &PassContext<'_>,
    extension: &Extension,
) -> Result<bool, Fault> {
    let Some(service) = &extension.service else { return Ok(false) };
    let selector = ctx.backend(service).await?.selector();
    let pods = pod_state::selected(ctx.target.kube()?, &service.namespace, &selector);
    let (pods, nodes) = futures::try_join!(pods, ctx.nodes())?;
    let states = &ctx.run.instances.lock().await.states;
    // An instance that EC2 leaves out of a listing may well be running.
    let is_down = |it: &Presence| {
        *it == Presence::Terminated
            || it.seen().is_some_and(|it| it.state != InstanceState::Running)
    };
    let is_lost = |pod: &PodState| match nodes.host_of(pod) {
        Some(node) => instance_id(&node.spec.provider_id)
            .and_then(|id| states.presence(id))
            .is_some_and(is_down),
        None => !pod.spec.node_name.is_empty(),
    };
    Ok(!pods.is_empty() && pods.iter().all(is_lost))
}

async fn standing(
    ctx: &PassContext<'_>,
    service: &ServiceRef,
    backend: &Backend,
    nodes: &Nodes,
) -> Result<Standing, Fault> {
    ctx.standing(&service.namespace, &backend.selector(), nodes).await
}
