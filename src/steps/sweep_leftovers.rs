//! `sweep-leftovers`: whatever the cluster's controllers made and did not remove. It needs no
//! Kubernetes.

use std::rc::Rc;
use std::time::Duration;

use super::Context;
use super::write::{self, Write};
use crate::aws::Detail;
use crate::engine::{Failures, Fault, Findings, Pass, Step, Task};
use crate::inventory::{Family, Inventory, Verdict};
use crate::plan::Kind;
use crate::target::Standing;

pub struct SweepLeftovers {
    context: Rc<Context>,
}

impl SweepLeftovers {
    pub fn new(context: Rc<Context>) -> Self {
        Self { context }
    }
}

impl Step for SweepLeftovers {
    type Work = Write;
    const PACE: Duration = Duration::from_secs(2);

    async fn observe(&mut self, _: &Pass) -> Result<Findings<Write>, Fault> {
        let Context { target, kind, .. } = &*self.context;
        if *kind == Kind::Live && target.standing() != Standing::Gone {
            let mut findings = Findings::default();
            findings.warn("the cluster still exists, so a live plan sweeps nothing");
            return Ok(findings);
        }
        let inventory = Inventory::read(&target.aws, &target.scope, Family::ALL).await?;
        let mut findings = write::near_misses(&inventory);
        for resource in &inventory.owned {
            let verdict = match resource.detail {
                Detail::ScalingGroup { .. } => Verdict::Kept(
                    "only `delete-node-groups` deletes Auto Scaling groups".to_owned(),
                ),
                _ => inventory.verdict(resource),
            };
            write::list_resource(&mut findings, resource, verdict);
        }
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Write>>) -> Failures {
        write::carry_out(tasks, &self.context.target).await
    }
}
