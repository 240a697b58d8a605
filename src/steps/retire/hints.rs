//! Warnings about pools, for a drain that would otherwise do nothing, or stall, with no word of why.

use std::collections::BTreeSet;

use crate::engine::Fault;
use crate::k8s::karpenter::{self, ListedPool, PoolId};
use crate::machine::Machine;
use crate::plan::{Kind, Select};
use crate::run::Look;

/// Each is given once.
#[derive(Default)]
pub struct Hints {
    has_checked_names: bool,
    checked_limits: BTreeSet<PoolId>,
}

impl Hints {
    pub async fn unknown_pools(
        &mut self,
        look: &Look<'_>,
        select: &Select,
        machines: &[Machine],
    ) -> Result<Vec<String>, Fault> {
        if std::mem::replace(&mut self.has_checked_names, true) {
            return Ok(Vec::new());
        }
        let mut unknown: Vec<_> = select
            .pools
            .iter()
            .filter(|name| !machines.iter().any(|it| it.pool() == Some(name)))
            .collect();
        if !unknown.is_empty() {
            let pools = pools(look).await?;
            unknown.retain(|name| !pools.iter().any(|it| it.pool.meta.name == **name));
        }
        let warning = |name| {
            format!("`select.pools` names {name}, and no pool or machine by that name was found")
        };
        Ok(unknown.into_iter().map(warning).collect())
    }

    /// Karpenter leaves a machine out of its pool's limit only while it is deleting that itself.
    pub async fn full_pools(
        &mut self,
        look: &Look<'_>,
        machines: &[Machine],
        held: &BTreeSet<String>,
    ) -> Result<Vec<String>, Fault> {
        let stalled = machines
            .iter()
            .filter(|it| look.run.kind == Kind::Live && it.has_lost_pods && held.contains(&it.id));
        let new: Vec<_> = stalled
            .filter_map(Machine::pool_id)
            .filter(|id| self.checked_limits.insert(id.clone()))
            .collect();
        let pools = if new.is_empty() { Vec::new() } else { pools(look).await? };
        let limited = pools.iter().filter(|it| new.contains(&it.id()) && it.pool.has_a_limit());
        let warning = |it: &ListedPool<'_>| {
            format!(
                "pool {} has a limit, and a cordoned machine counts against it; if the evicted pods stay pending, raise the limit or `replicas`",
                it.pool.meta.name
            )
        };
        Ok(limited.map(warning).collect())
    }
}

async fn pools<'a>(look: &Look<'a>) -> Result<Vec<ListedPool<'a>>, Fault> {
    let Some(api) = look.target.api() else { return Ok(Vec::new()) };
    Ok(look
        .unread
        .attempt("pools", karpenter::pools(&api.kube, &api.karpenter))
        .await?
        .unwrap_or_default())
}
