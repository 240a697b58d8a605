//! The check that deletes a DNS record before its load balancer, which is the only proof of whose
//! the record is.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::protected::ProtectedObjects;
use crate::engine::{Failures, Fault, Findings, Task};
use crate::item::{Reason, Status};
use crate::leftovers::dns_record::DnsRecord;
use crate::leftovers::{Inventory, Readiness, Resource, balancing, dns_record, sources};
use crate::run::read::context::PassContext;
use crate::run::write::Write;

/// The state of that check, for one step.
#[derive(Default)]
pub struct DnsFirst {
    /// The ids of the records whose delete has been sent. A living external-dns may put one back,
    /// and that must not hold its balancer for ever.
    deleted: BTreeSet<String>,
}

impl DnsFirst {
    /// Holds back each write that would end a balancer, and adds the deletes of its records.
    pub async fn order(
        &self,
        ctx: &PassContext<'_>,
        protected: &ProtectedObjects,
        findings: &mut Findings<Write>,
    ) -> Result<(), Fault> {
        let may_end_one = |write: &Write| match write {
            Write::DeleteResource(it, _) => sources::address(it).is_some(),
            _ => write.ends_the_cluster() || protected.sources_reached_by(write).next().is_some(),
        };
        if ctx.pass.preview
            || !dns_record::KIND.is_requested(&ctx.target.scope.options.also)
            || !findings.writes().any(may_end_one)
        {
            return Ok(());
        }
        // The workloads show how external-dns names and signs its records.
        ctx.workloads().await?;
        let inventory = ctx.inventory(&[balancing::FAMILY, dns_record::KIND.family]).await?;
        let mut first = Findings::default();
        findings.overrule(|_, write| {
            if let Some((_, fault)) = inventory.unknown.first()
                && may_end_one(write)
                && !write.ends_the_cluster()
            {
                let why =
                    format!("its DNS records would lose their proof, and are unknown: {fault}");
                return Some((Status::Blocked, why.into()));
            }
            let ends = |balancer: &Resource| match write {
                Write::DeleteResource(it, _) => it.id == balancer.id,
                _ if write.ends_the_cluster() => balancer.detail.awaits_cluster(balancer),
                _ => protected.sources_reached_by(write).any(|source| source.stands_for(balancer)),
            };
            let mut must_wait = false;
            for owned in &inventory.owned {
                let Some(record) = owned.detail::<DnsRecord>() else { continue };
                if inventory.proven().any(|balancer| record.points_at(balancer) && ends(balancer))
                    && has_no_lasting_target(record, &inventory)
                {
                    must_wait |= !self.deleted.contains(&owned.id);
                    if first.items().all(|item| item.subject.id != owned.id) {
                        let delete = Write::DeleteResource(Rc::clone(owned), Vec::new());
                        first.ready(owned.subject(), "delete, before its balancer", delete);
                    }
                }
            }
            must_wait.then(|| (Status::Queued, Reason::from("delete, after its DNS records")))
        });
        first.merge(std::mem::take(findings));
        *findings = first;
        Ok(())
    }

    pub fn note_sending(&mut self, tasks: &[Task<Write>]) {
        for Task { id, work } in tasks {
            if matches!(work, Write::DeleteResource(it, _) if it.detail::<DnsRecord>().is_some()) {
                self.deleted.insert(id.clone());
            }
        }
    }

    pub fn note_failures(&mut self, failures: &Failures) {
        for (id, _) in failures {
            self.deleted.remove(id);
        }
    }
}

/// Whether every balancer that the record points at is to go. One that stays must stay reachable.
fn has_no_lasting_target(record: &DnsRecord, inventory: &Inventory) -> bool {
    inventory.all().filter(|it| record.points_at(it)).all(|balancer| {
        let proven = inventory.find_proven(&balancer.id);
        proven.is_some_and(|it| matches!(inventory.readiness(it), Readiness::Free { .. }))
    })
}
