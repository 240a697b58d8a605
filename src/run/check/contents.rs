//! The check of what goes with an instance or a group: deleting a container deletes its contents.
//!
//! EC2 enforces an instance's protection only against a direct call, so deleting its group gets
//! past it. And EC2 deletes the volumes that go with an instance, whatever their tags say.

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
        if instance.scaling_group().is_some() {
            self.protection_of(instance).await
        } else {
            self.data_lost_with(instance).await
        }
    }

    /// Why this instance must not end: EC2 protects it, or it would take data along.
    pub(super) async fn protection_of(&self, instance: &Instance) -> Result<Option<String>, Fault> {
        let Target { aws, identity, .. } = &self.target;
        match aws.protection_of(&instance.id).await? {
            Some(protection) => Ok(Some(protection.words(&instance.id, &identity.region))),
            None => self.data_lost_with(instance).await,
        }
    }

    /// Names a volume that is to stay, and that EC2 would delete together with the instance.
    async fn data_lost_with(&self, instance: &Instance) -> Result<Option<String>, Fault> {
        let Target { aws, scope, .. } = &self.target;
        let disks = volume::list_by(aws, "volume-id", &instance.disks).await?;
        let facts = scope.facts.borrow();
        let kept = disks.iter().find(|Resource { id, tags, .. }| {
            let is_recorded = facts.disposable.contains(id);
            let may_go = is_recorded && self.plan.has(volume::KIND.removed_by);
            tags.has(KEEP_TAG)
                || facts.retained.contains(id)
                || (!may_go && (is_recorded || tags.has("CSIVolumeName")))
        });
        let advice = "Detach the volume, or switch its DeleteOnTermination off";
        Ok(kept
            .map(|it| format!("EC2 would delete {} with it, and that is to stay. {advice}", it.id)))
    }
}
