//! Pods that were deleted, and have yet to be seen gone.

use std::cell::RefCell;
use std::collections::BTreeSet;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::cluster::Target;
use crate::engine::StepReport;
use crate::item::{Item, Status};
use crate::k8s::Ref;
use crate::run::check::not_gone::{LAG, NotGone, find};

/// The deleted pods that were still terminating when last read. The step that deleted them does not
/// wait for them, since the drain does.
#[derive(Default)]
pub struct StoppingPods(pub RefCell<Vec<Ref>>);

impl StoppingPods {
    /// Reads the pods once more at the end of a run. One that is not seen gone is reported as kept,
    /// and no longer as done.
    pub async fn confirm(
        &self,
        target: &Target,
        reports: &mut [StepReport],
        stop: &CancellationToken,
    ) {
        let pods = self.0.take();
        let Some(api) = target.api() else { return };
        let pods = Vec::from_iter(&pods);
        let read = stop.run_until_cancelled(timeout(LAG, find(&api.kube, &pods)));
        let left: BTreeSet<_> = match read.await {
            Some(Ok(Ok(found))) => found.into_iter().map(|(pod, _)| pod.to_string()).collect(),
            _ => pods.iter().map(ToString::to_string).collect(),
        };
        for StepReport { done, left: stays, .. } in reports {
            for Item { subject, .. } in done.extract_if(.., |it| left.contains(&it.subject.id)) {
                let reason = NotGone::Stopping.into();
                stays.push(Item { subject, status: Status::Kept, reason });
            }
        }
    }
}
