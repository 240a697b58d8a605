//! The run's rules, which stand between what a step wants and what is sent. `finish` passes them too.

pub mod approved;
pub mod blast_radius;
pub mod cascade;
pub mod confirm_gone;
pub mod contents;
pub mod dead_webhooks;
pub mod deletes;
pub mod dns_first;
pub mod guards;
pub mod lost_data;
pub mod not_gone;
pub mod protected;
pub mod rerun_tags;
pub mod saved_plan;
pub mod termination_protection;
pub mod webhooks;

use self::confirm_gone::Followed;
use self::dead_webhooks::DeadWebhooks;
use self::deletes::DeleteChecks;
use self::webhooks::Webhooks;
use super::read::context::PassContext;
use super::write::Write;
use crate::engine::{Fault, Findings};

/// What the rules remember of one step, from pass to pass.
pub(super) struct Checks {
    pub deletes: DeleteChecks,
    pub followed: Followed,
    pub webhooks: Webhooks,
}

impl Checks {
    pub fn new(dead_webhooks: DeadWebhooks) -> Self {
        Self {
            deletes: DeleteChecks::default(),
            followed: Followed::default(),
            webhooks: Webhooks::new(dead_webhooks),
        }
    }

    /// Takes out the writes that may not be sent, and puts in what is not yet seen gone.
    pub async fn check(
        &mut self,
        ctx: &PassContext<'_>,
        findings: &mut Findings<Write>,
    ) -> Result<(), Fault> {
        self.deletes.check(ctx, findings).await?;
        saved_plan::enforce(ctx, findings).await?;
        self.followed.follow(ctx, findings).await
    }
}
