//! Shows a reviewer which instances will refuse to go. No listing says so, and each takes two calls.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use crate::aws::Instance;
use crate::engine::{Fault, StepPreview, Unread};
use crate::item::{Item, Reason, Status};
use crate::run::read::instance_states::Presence;
use crate::run::state::Run;
use crate::words::counted;

/// That is some 150 instances, at the rate that EC2 allows.
const WITHIN: Duration = Duration::from_secs(12);
const AT_ONCE: usize = 16;
const WHAT: &str = "termination protection";

impl Run {
    /// Shows as blocked each instance that is `wanted`, is to go and must not, and the group that it is in.
    pub async fn look_for_protection(
        &self,
        previews: &mut [StepPreview],
        wanted: impl Fn(&str) -> bool,
    ) -> Result<(), Fault> {
        let mut asked = BTreeMap::new();
        {
            let states = &self.instances.lock().await.states;
            let going =
                previews.iter().flat_map(|it| &it.items).filter(|it| it.status.is_planned());
            for id in going.filter_map(|it| it.subject.instance_id()).filter(|id| wanted(id)) {
                // The drain's scan leaves out a group's member that lacks the cluster's tag.
                let unscanned = || Instance { id: id.clone(), ..Instance::default() };
                let instance = states
                    .presence(id)
                    .map_or_else(|| Some(unscanned()), |it| Presence::seen(it).cloned());
                asked.extend(instance.filter(|it| !it.is_deleting()).map(|it| (id.clone(), it)));
            }
        }
        let (mut answers, unread) = (BTreeMap::new(), Unread::default());
        let reads = stream::iter(&asked)
            .map(async |(id, instance)| Ok((id, self.protection_of(instance).await?)))
            .buffer_unordered(AT_ONCE)
            .try_for_each(|(id, why)| {
                answers.insert(id, why);
                async { Ok(()) }
            });
        if timeout(WITHIN, unread.attempt(WHAT, reads)).await.ok().transpose()?.is_none() {
            let rest = counted(asked.len() - answers.len(), "instance");
            unread.note(&format!("{WHAT} for {rest}"), &"EC2 allows too few calls for that");
        }
        let mut warnings = unread.warnings();
        for StepPreview { items, warnings: shown, .. } in previews {
            if items.iter().any(|it| asked.contains_key(&it.subject.id)) {
                // First, so that a folded preview keeps them.
                shown.splice(..0, warnings.drain(..));
            }
            block(items, |id| answers.get(id).cloned().flatten());
        }
        Ok(())
    }

    async fn protection_of(&self, instance: &Instance) -> Result<Option<String>, Fault> {
        match self.target.aws.protection_of(&instance.id).await? {
            Some(protection) => {
                Ok(Some(protection.words(&instance.id, &self.target.identity.region)))
            }
            None => self.data_lost_with(instance).await,
        }
    }
}

/// `objection` says by id why an instance must not go.
fn block(items: &mut [Item], objection: impl Fn(&String) -> Option<String>) {
    let mut groups = BTreeMap::new();
    for item in items.iter_mut() {
        if let Some(why) = objection(&item.subject.id) {
            groups.extend(
                item.subject
                    .pool
                    .clone()
                    .map(|pool| (pool, format!("member {}: {why}", item.subject.id))),
            );
            (item.status, item.reason) = (Status::Blocked, Reason::from(why));
        }
    }
    for item in
        items.iter_mut().filter(|it| it.status.is_planned() && it.subject.kind.ends_with(" group"))
    {
        if let Some(why) = item.subject.pool.as_ref().and_then(|pool| groups.get(pool)) {
            (item.status, item.reason) = (Status::Blocked, Reason::from(why.clone()));
        }
    }
}
