//! The polling of EC2 for instances: when it is asked, and for how much.
//!
//! A scan lists every instance of the cluster, so it is slow for a large one. Between two scans,
//! only the instances whose fate is open are followed up.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join;
use tokio::time::Instant;

use super::instance_states::{InstanceStates, Presence};
use crate::aws::tag::KARPENTER_CLUSTER_TAG;
use crate::aws::{Instance, MOST_FILTER_VALUES};
use crate::cluster::Target;
use crate::engine::Fault;

const SOONEST_SCAN: Duration = Duration::from_millis(400);
const LATEST_SCAN: Duration = Duration::from_secs(30);
/// How long a scan stays fresh for each owned instance that it found, within the two limits above.
const SCAN_LASTS_PER_INSTANCE: Duration = Duration::from_millis(250);
/// How long a follow-up stays fresh for each call that it took. That is a quarter of the rate that
/// EC2 allows.
const FOLLOW_UP_LASTS_PER_CALL: Duration = Duration::from_millis(200);

/// While no instance changes, the pause before a scan or a follow-up grows to the idle time divided
/// by these.
const IDLE_TIME_PER_SCAN: u32 = 4;
const IDLE_TIME_PER_FOLLOW_UP: u32 = 30;
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// The instance states of a run, and the schedule on which they are refreshed.
#[derive(Default)]
pub struct InstancePoller {
    pub states: InstanceStates,
    scanned_at: Option<Instant>,
    scan_lasts: Duration,
    next_follow_up: Option<Instant>,
}

impl InstancePoller {
    pub fn scan_next_time(&mut self) {
        self.scanned_at = None;
    }

    /// Makes a scan due once the last one is this old, if not sooner.
    pub fn scan_again_after(&mut self, age: Duration) {
        self.scan_lasts = self.scan_lasts.min(age);
    }

    pub fn scan_soon(&mut self) {
        self.scan_lasts = SOONEST_SCAN;
    }

    /// Lists the cluster's instances, or returns `None` if no scan is due. Pass the result to
    /// [`Self::complete`].
    pub async fn scan(&self, target: &Target) -> Result<Option<Vec<Instance>>, Fault> {
        if self.scanned_at.is_some_and(|at| at.elapsed() < self.scan_lasts) {
            return Ok(None);
        }
        let Target { aws, scope, .. } = target;
        let tag = scope.cluster_tag();
        if self.states.scans > 0 {
            return aws.instances_of(&scope.cluster.name).await.map(Some);
        }
        // The first scan also goes by Karpenter's tag. That alone proves nothing, but is worth a
        // line in the report.
        let mut found = aws.instances_with_tag_key(&[&tag, KARPENTER_CLUSTER_TAG]).await?;
        let name = scope.cluster.name.as_str();
        found.retain(|it| it.tags.has(&tag) || it.tags.get(KARPENTER_CLUSTER_TAG) == Some(name));
        Ok(Some(found))
    }

    /// Asks EC2 for each of these that it has not yet reported terminated, whatever its tags.
    pub async fn follow(&mut self, target: &Target, ids: &[String]) -> Result<(), Fault> {
        let is_open = |id: &&String| self.states.presence(id) != Some(&Presence::Terminated);
        let asked: Vec<_> = ids.iter().filter(is_open).cloned().collect();
        let found = target.aws.instances_by_id(&asked).await?;
        self.states.record(&found, &asked, &target.scope, target.clock.now().steady);
        Ok(())
    }

    /// Brings the states up to date, after a scan or without one. `wanted` are the ids that records
    /// name. They are looked up without tag filters: a missing tag must not read as a missing instance.
    pub async fn complete(
        &mut self,
        target: &Target,
        scanned: Option<Vec<Instance>>,
        wanted: &BTreeSet<&str>,
    ) -> Result<(), Fault> {
        let Target { aws, scope, clock, .. } = target;
        let states = &mut self.states;
        let is_scan = scanned.is_some();
        let (mut found, asked, terminating) = match scanned {
            Some(found) => {
                let asked = states.to_look_up(wanted, &found);
                (found, asked, Vec::new())
            }
            None if self.next_follow_up.is_some_and(|at| Instant::now() < at)
                && wanted.iter().all(|id| states.presence(id).is_some()) =>
            {
                return Ok(());
            }
            None => (Vec::new(), states.unanswered(wanted), states.shutting_down()),
        };
        let (named, terminated) =
            try_join(aws.instances_by_id(&asked), aws.terminated_among(&terminating)).await?;
        found.extend(named.into_iter().chain(terminated));
        states.scans += u64::from(is_scan);
        let now = clock.now().steady;
        states.record(&found, &asked, scope, now);
        // With no instance at all, the time counts from the first scan.
        if states.scans == 1 && is_scan {
            states.changed_at = now;
        }
        let idle = now.duration_since(states.changed_at).unsigned_abs();
        let backoff = |part: u32| (idle / part).min(LONGEST_BACKOFF);
        if is_scan {
            let lasts = times(SCAN_LASTS_PER_INSTANCE, states.owned());
            self.scan_lasts =
                lasts.max(backoff(IDLE_TIME_PER_SCAN)).clamp(SOONEST_SCAN, LATEST_SCAN);
            self.scanned_at = Some(Instant::now());
        }
        let calls = (asked.len() + terminating.len()).div_ceil(MOST_FILTER_VALUES).max(1);
        let lasts = times(FOLLOW_UP_LASTS_PER_CALL, calls).max(backoff(IDLE_TIME_PER_FOLLOW_UP));
        self.next_follow_up = Some(Instant::now() + lasts);
        Ok(())
    }
}

fn times(span: Duration, count: usize) -> Duration {
    span.saturating_mul(count.try_into().unwrap_or(u32::MAX))
}
