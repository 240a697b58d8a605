//! Checks what a report calls done, kept and clean against the model.

use lastout::{Fate, Report};

use super::events::NEWS_IN_TROUBLE;
use super::record::{Promise, RunRecord};
use super::terms::Terms;
use crate::model::{Actor, CLUSTER, CLUSTER_TAG, Object, Sort, State, Thing, World, each};

impl World {
    /// Checks the report of a run, or of one pass of `watch`.
    pub fn judge_report(&mut self, run: usize, report: &Report) {
        let record = &self.judge.runs[run];
        let (started, mut kept) = (record.started, record.called_kept.clone());
        if report.exit_code == 3 && !record.writes.is_empty() {
            self.rule(
                Promise::GuardsHold,
                "exit 3 says that nothing was changed, and something was".to_owned(),
            );
        }
        for item in report.items().filter(|item| !item.change) {
            let is_old = |it: &Object| self.judge.born[it.uid()] <= started;
            let object_is_left =
                || self.has_api() && self.objects().any(|it| it.id() == item.id && is_old(it));
            match item.status {
                Fate::Done
                    if self.things.get(&item.id).map_or_else(object_is_left, |it| {
                        it.state != State::Gone
                            && it.since
                                <= self.judge.destroyed.get(&it.id).map_or(self.now, |it| it.1)
                    }) =>
                {
                    self.rule(
                        Promise::GoneMeansSeenGone,
                        format!("{} was called done, and is still there", item.id),
                    );
                }
                Fate::Kept => drop(kept.insert(item.id.clone())),
                Fate::Blocked if item.reason.is_empty() => {
                    self.rule(Promise::NoStall, format!("{} is blocked for no reason", item.id));
                }
                _ => {}
            }
        }
        let is_teardown = self.judge.runs[run].terms.is_teardown;
        for id in kept.iter().filter(|id| is_teardown && !id.starts_with("pod/")) {
            let has_changed_hands = self
                .things
                .get(id)
                .is_some_and(|it| it.since + NEWS_IN_TROUBLE > started && !it.since.is_zero());
            // A NodeClaim with no machine is called kept once only a stranger's finalizer holds it.
            let stays = |it: &Object| !it.is_deleting() || id.starts_with("nodeclaim/");
            if !has_changed_hands
                && !self.objects().any(|it| it.id() == *id && stays(it))
                && matches!(self.judge.destroyed.get(id), Some((Actor::Lastout { run: by, .. }, _)) if *by == run)
            {
                self.rule(Promise::KeptMeansKept, format!("{id} was called kept, and is gone"));
            }
        }
        let Terms { is_sleep, is_thaw, only_reads, .. } = self.judge.runs[run].terms;
        if report.exit_code == 0 && (is_teardown || (is_sleep && !is_thaw)) && !only_reads {
            self.judge_clean(run);
        }
        // What a sleep stops comes back with `wake`.
        if report.exit_code == 0 && report.has_run() && !is_sleep {
            self.judge_needs(run, report);
        }
        let is_data = |it: &Thing| {
            (it.is_ours || it.is_retained)
                && matches!(it.sort, Sort::Volume | Sort::Snapshot | Sort::LogGroup)
                && it.tags.keys().any(|key| key.starts_with("CSI"))
                && it.since.is_zero()
        };
        let data = self.alive().find(|it| is_data(it)).filter(|_| is_teardown && report.has_run());
        if let Some(data) = data.filter(|_| report.summary.starts_with("Clean")) {
            self.rule(Promise::GoneMeansSeenGone, format!("it said \"Clean\" beside {}", data.id));
        }
    }

    /// Whether `finish` is to remove this, once the cluster is gone.
    pub(super) fn is_swept_last(&self, run: usize, thing: &Thing) -> bool {
        let terms = &self.judge.runs[run].terms;
        let is_data = matches!(thing.sort, Sort::Volume | Sort::Snapshot | Sort::LogGroup);
        // Only a run that deletes the cluster can pass on that the backup was made, or whose a thing is.
        let was_released =
            matches!(self.judge.destroyed.get(CLUSTER), Some((Actor::Lastout { .. }, _)));
        let has_failed = (terms.has("run") && !was_released)
            || (terms.wants_a_backup() && !self.judge.is_backed_up);
        let is_provable = was_released || !thing.tags.is_empty() || thing.sort == Sort::LogGroup;
        thing.awaits_cluster
            && terms.has("sweep-leftovers")
            && thing.sort.request().is_none_or(|word| terms.asks_for(word))
            && is_provable
            && !self.may_be_a_namesakes(thing)
            && !(is_data && has_failed)
    }

    /// Whether a thing may belong to a living namesake of the deleted cluster. That goes for what
    /// is in no VPC, unless a run has tagged it deletable.
    pub(super) fn may_be_a_namesakes(&self, thing: &Thing) -> bool {
        let is_in_no_vpc = thing.sort.request().is_some()
            || matches!(thing.sort, Sort::LaunchTemplate | Sort::InstanceProfile);
        let is_a_sign_of_life = |it: &Thing| {
            it.sort == Sort::Instance
                && it.tags.contains_key(CLUSTER_TAG)
                && (it.vpc == "vpc-2" || it.host.is_some())
        };
        // A log group goes by the name alone, so a namesake may be writing to it, whatever its
        // tags.
        let is_released =
            thing.tags.contains_key("lastout.sh/released") && thing.sort != Sort::LogGroup;
        is_in_no_vpc && !is_released && !self.exists(CLUSTER) && self.alive().any(is_a_sign_of_life)
    }

    fn judge_clean(&mut self, run: usize) {
        let RunRecord { terms, had_api, .. } = &self.judge.runs[run];
        let any = |actions: &[&str]| actions.iter().any(|action| terms.has(action));
        let sees_objects = *had_api && self.has_api() && !terms.leaves_kubernetes_out;
        let started = self.judge.runs[run].started;
        let is_gone = any(&["delete-cluster"])
            || self.judge.ended.get(CLUSTER).is_some_and(|at| *at <= started);
        let mut left = self.left_behind(run, |it| match it.sort {
            // Its proof is a balancer, which an earlier run may have deleted.
            Sort::DnsRecord | Sort::Endpoint | Sort::EndpointService => false,
            _ if it.awaits_cluster => is_gone && self.is_swept_last(run, it),
            Sort::Snapshot
            | Sort::LogGroup
            | Sort::OidcProvider
            | Sort::Stack
            | Sort::NatGateway
            | Sort::Address => false,
            Sort::Instance if it.host.is_none() => true,
            Sort::Instance | Sort::ScalingGroup | Sort::NodeGroup | Sort::FargateProfile => {
                any(&["delete-node-groups"])
                    || (it.sort == Sort::Instance && any(&["scale-node-groups"]))
            }
            Sort::Balancer | Sort::ClassicBalancer | Sort::TargetGroup | Sort::SecurityGroup => {
                any(&["delete-load-balancers", "sweep-leftovers"])
            }
            Sort::LaunchTemplate | Sort::InstanceProfile => {
                any(&["remove-provisioners", "sweep-leftovers"]) && !self.may_be_a_namesakes(it)
            }
            Sort::Interface => it.host.is_none() && any(&["sweep-leftovers"]),
            Sort::Volume => {
                sees_objects && any(&["delete-volumes"]) && !it.tags.contains_key("lastout.sh/keep")
            }
            Sort::Cluster | Sort::Capability => any(&["delete-cluster"]),
        });
        let is_left = |it: &Object| match it.kind {
            "NodePool" | "Provisioner" => {
                any(&["remove-provisioners"])
                    || (it.can_launch() && self.should_know(run, self.judge.thawed_at, self.now))
            }
            "Service" | "Ingress" => {
                it["spec"]["type"] == "LoadBalancer" && any(&["delete-load-balancers"])
            }
            "Pod" => {
                let host = self.kubelets.get(it.node_name()).map(|it| &it.instance);
                // A tolerant pod's binding may land after its Node has gone.
                let is_held = each(&it["metadata"]["finalizers"]).next().is_some()
                    || !it.annotation("model/pinned").is_empty()
                    || each(&it["spec"]["tolerations"]).next().is_some()
                    || self.judge.erased.contains(it.node_name())
                    || self.get("Node", it.node_name()).is_some();
                !is_held
                    && host.is_some_and(|id| {
                        self.judge.runs[run].terminated.contains(id)
                            && self.things[id].host.is_none()
                    })
            }
            _ => false,
        };
        let objects = self
            .objects()
            .filter(|it| sees_objects && is_left(it) && !self.judge.untouchable.contains(&it.id()));
        left.extend(
            objects
                .filter(|it| self.should_know(run, self.judge.born[it.uid()], self.now))
                .map(|it| it.id()),
        );
        // AWS deletes a balancer's interfaces some time after the balancer, and they hold the
        // subnet.
        let has_deleted = |id: &String| matches!(self.judge.destroyed.get(id), Some((Actor::Lastout { run: by, .. }, _)) if *by == run);
        let lingers =
            |it: &&Thing| it.name.starts_with("ELB ") && it.host.as_ref().is_some_and(has_deleted);
        left.extend(self.alive().filter(lingers).map(|it| it.id.clone()));
        let has_lost_the_link = matches!(self.judge.destroyed.get(CLUSTER), Some((Actor::Lastout { run, .. }, _)) if !self.judge.runs[*run].terms.leaves_kubernetes_out);
        left.extend(
            self.judge
                .known_only_by
                .keys()
                .filter(|id| has_lost_the_link && self.exists(id))
                .cloned(),
        );
        for id in left {
            self.rule(Promise::GoneMeansSeenGone, format!("{id} was left at exit 0"));
        }
    }
}
