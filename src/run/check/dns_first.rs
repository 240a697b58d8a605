//! A DNS record's only proof is the balancer that it points at, so it goes before that balancer does.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::protected::ProtectedObjects;
use crate::engine::{Failures, Fault, Findings, Task};
use crate::item::{Reason, Status};
use crate::leftovers::dns_record::DnsRecord;
use crate::leftovers::{Inventory, Readiness, Resource, balancing, dns_record, sources};
use crate::run::read::context::PassContext;
use crate::run::write::Write;

#[derive(Default)]
pub struct DnsFirst {
    /// By id. A living external-dns may put one back, and that must not hold its balancer for ever.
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
        // They say how external-dns names and signs its records.
        ctx.workloads().await?;
        let inventory = ctx.inventory(&[balancing::FAMILY, dns_record::KIND.family]).await?;
        let mut first = Findings::default();
        findings.overrule(|_, write| {
            if let Some((_, fault)) = inventory
                .unknown
                .first()
                .filter(|_| may_end_one(write) && !write.ends_the_cluster())
            {
                return Some((
                    Status::Blocked,
                    Reason::from(format!(
                        "its DNS records would lose their proof, and are unknown: {fault}"
                    )),
                ));
            }
            let ends = |balancer: &Resource| match write {
                Write::DeleteResource(it, _) => it.id == balancer.id,
                _ if write.ends_the_cluster() => balancer.detail.awaits_cluster(balancer),
                _ => protected.sources_reached_by(write).any(|source| source.stands_for(balancer)),
            };
            let mut must_wait = false;
            for it in &inventory.owned {
                let Some(record) = it.detail::<DnsRecord>() else { continue };
                if inventory.proven().any(|balancer| record.points_at(balancer) && ends(balancer))
                    && has_no_lasting_target(record, &inventory)
                {
                    must_wait |= !self.deleted.contains(&it.id);
                    let mut delete = Findings::default();
                    delete.ready(
                        it.subject(),
                        "delete, before its balancer",
                        Write::DeleteResource(Rc::clone(it), Vec::new()),
                    );
                    first.merge(delete);
                }
            }
            must_wait.then(|| (Status::Queued, Reason::from("delete, after its DNS records")))
        });
        first.merge(std::mem::take(findings));
        *findings = first;
        Ok(())
    }

    pub fn note_sending(&mut self, tasks: &[Task<Write>]) {
        let is_a_record = |task: &&Task<Write>| match &task.work {
            Write::DeleteResource(it, _) => it.detail::<DnsRecord>().is_some(),
            _ => false,
        };
        self.deleted.extend(tasks.iter().filter(is_a_record).map(|task| task.id.clone()));
    }

    pub fn note_failures(&mut self, failures: &Failures) {
        for (id, _) in failures {
            self.deleted.remove(id);
        }
    }
}

/// A balancer that stays must stay reachable.
fn has_no_lasting_target(record: &DnsRecord, inventory: &Inventory) -> bool {
    let goes = |it: &Resource| {
        let proven = inventory.find_proven(&it.id);
        proven.is_some_and(|it| matches!(inventory.readiness(it), Readiness::Free { .. }))
    };
    inventory.all().filter(|it| record.points_at(it)).all(goes)
}
