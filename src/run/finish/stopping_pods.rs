//! Pods that were deleted, and have yet to be seen gone.

use std::cell::RefCell;
use std::collections::BTreeSet;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::cluster::Target;
use crate::engine::StepReport;
use crate::item::{Item, Reason, Status};
use crate::k8s::Ref;
use crate::run::check::not_gone::{LAG, NotGone, find};

/// Deleted pods. Their step does not wait for them, since the drain does.
#[derive(Default)]
pub struct StoppingPods(pub RefCell<Vec<Ref>>);

impl StoppingPods {
    /// At the end of a run: those that have not been seen gone no longer count as done.
    pub async fn confirm(
        &self,
        target: &Target,
        reports: &mut [StepReport],
        stop: &CancellationToken,
    ) {
        let pods = self.0.take();
        let (pods, Some(api)): (Vec<_>, _) = (pods.iter().collect(), target.api()) else { return };
        let left: BTreeSet<_> =
            match stop.run_until_cancelled(timeout(LAG, find(&api.kube, &pods))).await {
                Some(Ok(Ok(found))) => found.into_iter().map(|(pod, _)| pod.to_string()).collect(),
                _ => pods.iter().map(ToString::to_string).collect(),
            };
        for StepReport { done, left: stays, .. } in reports {
            let unconfirmed = done.extract_if(.., |item| left.contains(&item.subject.id));
            stays.extend(unconfirmed.map(|item| Item {
                status: Status::Kept,
                reason: Reason::from(NotGone::Stopping),
                ..item
            }));
        }
    }
}
