//! Deleting a container is deleting its contents, so their protection and their data count too.
//!
//! EC2 enforces an instance's protection only against a direct call. A group gets past it, and so
//! does an instance past the tags of the volumes that go with it.

use crate::aws::Instance;
use crate::aws::tag::KEEP_TAG;
use crate::cluster::Target;
use crate::engine::Fault;
use crate::leftovers::{Resource, volume};
use crate::run::state::Run;

impl Run {
    /// Why this instance must not end, of the reasons that AWS would not enforce by itself.
    pub(in crate::run) async fn objection_to_ending(
        &self,
        instance: &Instance,
    ) -> Result<Option<String>, Fault> {
        let Target { aws, identity, .. } = &self.target;
        if instance.scaling_group().is_some()
            && let Some(protection) = aws.protection_of(&instance.id).await?
        {
            return Ok(Some(protection.words(&instance.id, &identity.region)));
        }
        self.data_lost_with(instance).await
    }

    /// A volume that is to stay, and that EC2 would delete together with the instance.
    pub(super) async fn data_lost_with(
        &self,
        instance: &Instance,
    ) -> Result<Option<String>, Fault> {
        let Target { aws, scope, .. } = &self.target;
        let disks = volume::list_by(aws, "volume-id", &instance.disks).await?;
        let facts = scope.facts.borrow();
        let is_to_stay = |it: &&Resource| {
            let is_recorded = facts.disposable.contains(&it.id);
            let may_go = is_recorded && self.plan.has(volume::KIND.removed_by);
            it.tags.has(KEEP_TAG)
                || facts.retained.contains(&it.id)
                || (!may_go && (is_recorded || it.tags.has("CSIVolumeName")))
        };
        let advice = "Detach the volume, or switch its DeleteOnTermination off";
        Ok(disks
            .iter()
            .find(is_to_stay)
            .map(|it| format!("EC2 would delete {} with it, and that is to stay. {advice}", it.id)))
    }
}
