//! The check that shows a reviewer which instances will refuse to go. No listing says so, and each
//! instance takes two calls.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use crate::aws::Instance;
use crate::engine::{Fault, StepPreview, Unread};
use crate::item::{Item, Status};
use crate::run::state::Run;
use crate::words::counted;

/// The time limit of the whole check: some 150 instances, at the rate that EC2 allows.
const WITHIN: Duration = Duration::from_secs(12);
const AT_ONCE: usize = 16;
const WHAT: &str = "termination protection";

impl Run {
    /// Marks as blocked each instance in `previews` that is to go and must not, and the group that
    /// it is in. It asks only about the ids that are `wanted`.
    pub async fn look_for_protection(
        &self,
        previews: &mut [StepPreview],
        wanted: impl Fn(&str) -> bool,
    ) -> Result<(), Fault> {
        let mut asked = BTreeMap::new();
        {
            let states = &self.instances.lock().await.states;
            let items = previews.iter().flat_map(|preview| &preview.items);
            let planned = items.filter(|it| it.status.is_planned());
            for id in planned.filter_map(|it| it.subject.instance_id()).filter(|id| wanted(id)) {
                // The drain's scan leaves out a group's member that lacks the cluster's tag.
                let instance = match states.presence(id) {
                    Some(presence) => presence.seen().cloned(),
                    None => Some(Instance { id: id.clone(), ..Instance::default() }),
                };
                asked.extend(instance.filter(|it| !it.is_deleting()).map(|it| (id.clone(), it)));
            }
        }
        let mut answers = BTreeMap::new();
        let unread = Unread::default();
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
}

/// Blocks each instance for whose id `objection` has a reason, and then its group.
fn block(items: &mut [Item], objection: impl Fn(&String) -> Option<String>) {
    let mut groups = BTreeMap::new();
    for Item { subject, status, reason } in items.iter_mut() {
        if let Some(why) = objection(&subject.id) {
            let for_group = format!("member {}: {why}", subject.id);
            groups.extend(subject.pool.clone().map(|pool| (pool, for_group)));
            (*status, *reason) = (Status::Blocked, why.into());
        }
    }
    for Item { subject, status, reason } in items {
        if status.is_planned()
            && subject.kind.ends_with(" group")
            && let Some(why) = subject.pool.as_ref().and_then(|pool| groups.get(pool))
        {
            (*status, *reason) = (Status::Blocked, why.as_str().into());
        }
    }
}
