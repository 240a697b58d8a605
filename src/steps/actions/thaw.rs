//! `lastout thaw`: undoes what an unfinished run has changed, in the reverse order.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use crate::engine::{Failures, Fault, Findings, Pass, Step, Task};
use crate::k8s::karpenter::Pool;
use crate::k8s::{Crd, Kind, Node, Object, gitops, kind, opt_in, storage};
use crate::steps::write::{self, Write};
use crate::steps::{Action, Context, Plan};

pub fn plan() -> Plan {
    Plan::single("thaw", Action::new(|context| Thaw { context }))
}

struct Thaw {
    context: Rc<Context>,
}

impl Step for Thaw {
    type Work = Write;

    async fn observe(&mut self, _: &Pass) -> Result<Findings<Write>, Fault> {
        let mut findings = Findings::default();
        let Some(api) = self.context.target.api() else { return Ok(findings) };
        for node in
            api.kube.list::<Node>(&kind::NODE).await?.into_iter().filter(Node::has_trace_of_mark)
        {
            let target = kind::NODE.of(&node.meta);
            let subject = target.subject().changing();
            findings.ready(
                subject,
                "unmark",
                Write::Patch(target, node.meta.resource_version.clone(), node.unmark_patch()),
            );
        }
        for (volume, claim) in
            storage::volumes(&api.kube).await?.into_iter().filter(|(it, _)| it.is_saved())
        {
            let subject = kind::VOLUME.of(&volume.meta).subject().changing();
            if claim.is_some_and(|claim| !claim.is_deleting()) {
                findings.ready(
                    subject,
                    "restore the reclaim policy Delete",
                    Write::UnsaveVolume(volume.meta),
                );
            } else {
                findings.kept(subject, "its claim is gone, so restoring the reclaim policy Delete would delete its data");
            }
        }
        for kind in api.karpenter.iter().filter_map(|it| it.pools.as_ref().map(Crd::kind)) {
            for pool in api.kube.list::<Pool>(&kind).await? {
                if pool.meta.has_finalizer(opt_in::FINALIZER) {
                    let (target, ours) = (kind.of(&pool.meta), vec![opt_in::FINALIZER.to_owned()]);
                    findings.ready(
                        target.subject().changing(),
                        "remove the finalizer of `watch`",
                        Write::Release(target, pool.meta, ours),
                    );
                } else {
                    list(&mut findings, &kind, &pool, "restore its limits");
                }
            }
        }
        // Parents last: one that is resumed would overwrite its children, and their saved originals.
        let reconcilers = gitops::reconcilers(&api.kube, &api.addresses).await?;
        let mut levels = BTreeMap::<_, Findings<_>>::new();
        for (reconciler, depth) in reconcilers.iter().zip(gitops::depths(&reconcilers)) {
            list(levels.entry(depth).or_default(), &reconciler.kind, &reconciler.object, "resume");
        }
        for level in levels.into_values().rev() {
            findings.then(level, "resume, after what it applies");
        }
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Write>>) -> Failures {
        write::carry_out(tasks, &self.context.target).await
    }
}

fn list(findings: &mut Findings<Write>, kind: &Kind, object: &Object<Value>, what: &str) {
    let target = kind.of(&object.meta);
    let subject = target.subject().changing();
    match object.thaw_patch() {
        Ok(Some(patch)) => findings.ready(
            subject,
            what,
            Write::Patch(target, object.meta.resource_version.clone(), patch),
        ),
        Ok(None) => {}
        Err(unreadable) => findings.blocked(subject, unreadable.to_string()),
    }
}
