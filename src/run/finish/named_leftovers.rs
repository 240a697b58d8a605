//! What is the cluster's and stays, of the kinds that no delete rests on. They are dear to list.

use futures::future::try_join_all;

use crate::cluster::Target;
use crate::engine::{Fault, Findings};
use crate::leftovers;
use crate::leftovers::{Family, Inventory};
use crate::run::read::context::PassContext;
use crate::run::step::Observed;

pub async fn named(ctx: &PassContext<'_>) -> Observed {
    let (Target { aws, scope, .. }, mut findings) = (ctx.target, Findings::default());
    if !ctx.target.is_deleting() && scope.facts.borrow().registries.is_none() {
        ctx.unread.attempt("workloads", ctx.workloads()).await?;
    }
    let list = async |family: Family| {
        // A service that has given no answer is not waited for a second time.
        let silent = ctx.run.silent.borrow().get(&family).cloned();
        let read = async {
            silent.map_or(Ok(()), Err)?;
            ctx.list(family).await
        };
        Ok::<_, Fault>(ctx.unread.attempt(family.0, read).await?.map(|()| family))
    };
    let readable =
        try_join_all(leftovers::named_families(&scope.options.also).into_iter().map(list)).await?;
    let readable: Vec<_> = readable.into_iter().flatten().collect();
    let listed = ctx.listing().of(&readable, aws, Some(scope)).await?;
    for (resource, veto) in Inventory::sort(listed, scope).recalling(scope).near_misses {
        findings.kept(resource.subject(), veto);
    }
    Ok(findings)
}
