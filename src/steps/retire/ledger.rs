//! What `watch` keeps of each retirement: the count, the Event, and the pool's record of failures.

use std::collections::BTreeMap;

use crate::k8s::kind;
use crate::machine::{Machine, Next};
use crate::plan::Select;
use crate::run::Act;
use crate::steps::Context;

#[derive(Default)]
pub struct Ledger {
    /// By id, the machines that are about to be terminated or released.
    ending: BTreeMap<String, Machine>,
}

impl Ledger {
    pub fn note(&mut self, machine: &Machine, next: &Next) {
        if matches!(next, Next::Do(Act::Terminate(_) | Act::Release(_))) {
            self.ending.insert(machine.id.clone(), machine.clone());
        }
    }

    /// Once that move has been accepted.
    pub async fn record_end(&mut self, id: &str, context: &Context, select: Option<&Select>) {
        let Some(machine) = self.ending.remove(id).filter(|_| context.run.target.api().is_some())
        else {
            return;
        };
        if machine.is_alive() {
            context.terminated.update(|count| count + 1);
            let is_for_a_stall = select.is_some_and(|select| select.uninitialized_for.is_some());
            if let Some(pool) = machine.pool().filter(|_| is_for_a_stall) {
                context.memory.strikes.borrow_mut().note_retired(
                    pool,
                    machine.started_at(),
                    context.run.target.clock.now().kubernetes,
                );
            }
        }
        let claim = machine.claims.first().map(|(kind, claim)| kind.of(&claim.meta));
        let record = machine.node.as_ref().map(|node| kind::NODE.of(&node.meta)).or(claim);
        let otherwise = if machine.maker.is_some() {
            "it was selected"
        } else {
            "it had neither a Node nor a claim"
        };
        let why = machine.symptom.as_deref().unwrap_or(otherwise);
        let message = format!("lastout retired {id}: {why}");
        if let Err(fault) = context.run.announce(id, record.as_ref(), &message).await {
            tracing::warn!("no Event was written for {id}: {fault}");
        }
    }
}
