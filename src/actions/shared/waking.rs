//! Lists what would keep a sleeping cluster from waking. Each such item refuses the sleep, before its
//! first write.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::{Fault, Findings};
use crate::item::{Reason, Subject};
use crate::k8s::workloads::Workload;
use crate::k8s::{Controller, Extension, Kind, Meta, Pod, karpenter, kind, pod_state};
use crate::labels::Labels;
use crate::needs::Nodes;
use crate::run::{Observed, PassContext, Write, loses_its_backend};

/// The daemons without which no node becomes Ready, or no Service answers.
const NETWORK_DAEMONS: [&str; 4] = ["aws-node", "calico-node", "cilium", "kube-proxy"];

/// The labels of each namespace, which a webhook's selector goes by.
pub struct Namespaces(BTreeMap<String, Labels>);

impl Namespaces {
    pub async fn read(ctx: &PassContext<'_>) -> Result<Self, Fault> {
        ctx.namespace_labels().await.map(Self)
    }

    /// Whether the operation fails on this object while the webhook does not answer.
    pub fn is_barred(
        &self,
        webhook: &Extension,
        operation: &str,
        kind: &Kind,
        object: &Meta,
    ) -> bool {
        let namespace = object.namespace.as_ref().and_then(|name| self.0.get(name));
        webhook.may_block_in_scope(operation, kind, Some(object.namespace.is_some()))
            && webhook.selects(&object.labels, namespace)
    }
}

pub async fn obstacles(ctx: &PassContext<'_>) -> Observed {
    let (nodes, workloads) = futures::try_join!(ctx.nodes(), ctx.workloads())?;
    let mut findings = Findings::default();
    // A cluster that sleeps already is none the worse for another sleep.
    if !nodes.loses_any() {
        return Ok(findings);
    }
    let lasting: Vec<_> = workloads.whole()?.iter().filter(|it| it.is_lasting()).collect();
    let those =
        |controller| lasting.iter().copied().filter(move |it| it.controller == Some(controller));
    let mut launchers: Vec<_> = those(Controller::Karpenter).collect();
    if launchers.is_empty() {
        findings.warn("the cluster has no Deployment of Karpenter, so `wake` rests on one that runs elsewhere");
    } else if launchers.iter().any(|it| it.spec.needs_cluster_dns()) {
        let answers = |it: &&Workload| it.wants_a_pod() && !it.meta.name.contains("autoscaler");
        launchers.extend(those(Controller::Dns).filter(answers));
    }
    // `wake` restores the node groups first.
    let awake = nodes.so_far();
    for it in launchers.iter().filter(|_| awake.loses_any()) {
        let (subject, namespace) = (it.kind.subject(&it.meta), it.meta.namespace.as_deref());
        let name = it.controller.map_or("it", Controller::name);
        if !it.wants_a_pod() {
            refuse(
                &mut findings,
                subject,
                format!("{name} is scaled to zero"),
                "scale it up first",
            );
        } else if !ctx.standing(namespace.unwrap_or_default(), &it.labels, &awake).await?.has_a_home
        {
            let why = format!("Karpenter's own nodes are all that {name} can run on");
            refuse(&mut findings, subject, why, "let it run on a node group or on Fargate");
        }
    }
    findings.include(webhooks(ctx, &nodes, &lasting, &launchers).await?);
    Ok(findings)
}

/// Lists each webhook that would refuse, while it sleeps, a write without which it cannot wake.
async fn webhooks(
    ctx: &PassContext<'_>,
    nodes: &Nodes,
    lasting: &[&Workload],
    launchers: &[&Workload],
) -> Observed {
    let mut findings = Findings::default();
    let awake = nodes.so_far();
    let (namespaces, writes) =
        futures::try_join!(Namespaces::read(ctx), writes_of_a_thaw(ctx, nodes))?;
    let joining = writes_of_a_new_node(ctx, nodes).await?;
    let mut homeless = Vec::new();
    for it in launchers {
        let namespace = it.meta.namespace.as_deref().unwrap_or_default();
        let pods = pod_state::selected(ctx.target.kube()?, namespace, &it.labels).await?;
        homeless.extend((!pods.iter().any(|pod| nodes.keeps(pod))).then_some(*it));
    }
    for webhook in ctx.extensions().await?.iter().filter(|it| it.can_block() && !it.is_an_api()) {
        let Some(service) = &webhook.service else { continue };
        if !loses_its_backend(ctx, webhook, nodes).await? {
            continue;
        }
        let selector =
            ctx.backend(service).await?.service.map(|it| it.spec.selector).unwrap_or_default();
        let backends = lasting.iter().filter(|it| it.is_behind(&service.namespace, &selector));
        let bars_pods_of = |it: &&&Workload| {
            let pod = Meta { labels: it.labels.clone(), ..it.meta.clone() };
            namespaces.is_barred(webhook, "CREATE", &kind::POD, &pod)
        };
        let mut barred = backends
            .chain(&homeless)
            .find(bars_pods_of)
            .map(|it| format!("the pods of {}", it.kind.of(&it.meta)));
        let first_of = |writes: &[Request]| {
            let mut writes = writes.iter();
            let (_, kind, object) = writes.find(|(operation, kind, object)| {
                namespaces.is_barred(webhook, operation, kind, object)
            })?;
            let daemon = object.owner_references.first().filter(|_| *kind == kind::POD);
            Some(daemon.map_or(format!("writes to {}", kind.plural), |it| {
                format!("the pods of {}", it.name)
            }))
        };
        if barred.is_none() && awake.loses_any() && loses_its_backend(ctx, webhook, &awake).await? {
            barred = first_of(&writes);
        }
        let barred = barred.or_else(|| first_of(&joining));
        if let Some(barred) = barred {
            let why = format!("it would refuse {barred} while its backend sleeps");
            let advice = "exempt those objects from the webhook, let it fail open, or run its backend on a node that stays";
            refuse(&mut findings, webhook.subject(), why, advice);
        }
    }
    Ok(findings)
}

/// An operation on a kind, and an object like those that it will be for.
type Request = (&'static str, Kind, Meta);

/// The writes by which any machine joins the cluster and becomes Ready.
async fn writes_of_a_new_node(ctx: &PassContext<'_>, nodes: &Nodes) -> Result<Vec<Request>, Fault> {
    let node = nodes.all.iter().find(|it| !nodes.outlasts(it));
    let mut writes = Vec::from_iter(node.map(|it| ("CREATE", kind::NODE, it.meta.clone())));
    let pods = ctx.run.pods.read(ctx.target.kube()?).await?;
    for name in NETWORK_DAEMONS {
        let is_its = |pod: &&Arc<Pod>| {
            pod.traits.is_daemon
                && pod.traits.meta.owner_references.iter().any(|it| it.name == name)
        };
        writes.extend(pods.iter().flatten().find(is_its).map(|pod| {
            let labels = Labels::clone(&pod.labels);
            ("CREATE", kind::POD, Meta { labels, ..pod.traits.meta.clone() })
        }));
    }
    Ok(writes)
}

/// The writes by which Karpenter's last machine goes and its first comes back.
async fn writes_of_a_thaw(ctx: &PassContext<'_>, nodes: &Nodes) -> Result<Vec<Request>, Fault> {
    let Some(api) = ctx.target.api() else { return Ok(Vec::new()) };
    let (pools, reconcilers) =
        futures::try_join!(karpenter::pools(&api.kube, &api.karpenter), ctx.reconcilers())?;
    let pools =
        pools.into_iter().filter(|it| !it.pool.is_auto_mode()).map(|it| (it.kind, it.pool.meta));
    let paused = reconcilers.iter().filter(|it| !it.pause.is_empty());
    let updated = pools.chain(paused.map(|it| (it.kind.clone(), it.object.meta.clone())));
    let mut writes: Vec<_> = updated.map(|(kind, object)| ("UPDATE", kind, object)).collect();
    let claims = api.karpenter.iter().filter_map(|it| Some(it.node_claims.as_ref()?.kind()));
    let node = nodes.all.iter().find(|it| karpenter::pool_of(&it.meta.labels).is_some());
    for kind in claims.chain([kind::NODE]) {
        let each = ["CREATE", "UPDATE", "DELETE"].into_iter().zip(node.into_iter().cycle());
        writes.extend(each.map(|(operation, node)| (operation, kind.clone(), node.meta.clone())));
    }
    Ok(writes)
}

fn refuse(findings: &mut Findings<Write>, subject: Subject, why: String, advice: &str) {
    let why = why + ", so the cluster could not wake";
    findings.blocked(subject.changing(), Reason::Harm { why, advice: advice.to_owned() });
}
