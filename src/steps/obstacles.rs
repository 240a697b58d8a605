//! Two troubles that any step can meet: a webhook with nothing behind it, and a cluster that
//! somebody else deletes meanwhile.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::Either;

use super::Context;
use crate::engine::{Class, Failures, Fault, Findings, Pass, Step, Task, each, split};
use crate::k8s::webhooks::{Hook, Obstacle};
use crate::plan::{DeadWebhooks, Kind};

/// Karpenter's, and the load balancer controller's.
const KNOWN_DOMAINS: [&str; 3] = [".karpenter.sh", ".karpenter.k8s.aws", ".elbv2.k8s.aws"];
/// Passes in a row that a webhook may spoil without being found dead.
const MOST_SPOILT_PASSES: u32 = 10;

pub struct Clearing<S> {
    context: Rc<Context>,
    step: S,
    allowed: DeadWebhooks,
    /// Those that have blocked this step, and may be removed.
    obstacles: HashSet<Obstacle>,
    spoilt_passes: u32,
}

impl<S: Step> Step for Clearing<S> {
    type Work = Either<S::Work, Hook>;
    const PACE: Duration = S::PACE;

    async fn observe(&mut self, pass: &Pass) -> Result<Findings<Self::Work>, Fault> {
        let mut findings = match self.step.observe(pass).await {
            Ok(findings) => {
                self.spoilt_passes = 0;
                findings
            }
            Err(fault) => self.recover(fault, pass).await?,
        }
        .map(Either::Left);
        for obstacle in std::mem::take(&mut self.obstacles) {
            for hook in obstacle.locate(self.context.target.kube()?).await? {
                if let Some(service) = hook.dead_service.clone().filter(|_| self.may_remove(&hook))
                {
                    let reason = format!(
                        "remove: it blocks the run, and its Service {service} has no backend"
                    );
                    findings.ready(hook.subject(), reason, Either::Right(hook));
                    self.obstacles.insert(obstacle.clone());
                }
            }
        }
        Ok(findings)
    }

    async fn act(&mut self, tasks: Vec<Task<Self::Work>>) -> Failures {
        let (own, hooks) = split(tasks);
        let target = &self.context.target;
        let mut failures = each(hooks, async |hook: Hook| hook.remove(target.kube()?).await).await;
        let mut rulings = HashMap::new();
        for (id, mut fault) in self.step.act(own).await {
            if let Some(obstacle) = Obstacle::blamed_in(&fault.message) {
                let ruling = match rulings.entry(obstacle.clone()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(self.rule_on(&obstacle).await),
                };
                fault = ruling.amend(&fault);
            }
            failures.push((id, fault));
        }
        failures
    }

    async fn rest(&mut self, longest: Duration) {
        self.step.rest(longest).await;
    }
}

/// What follows from a call that a webhook has failed.
struct Ruling {
    class: Class,
    advice: String,
}

impl Ruling {
    fn amend(&self, fault: &Fault) -> Fault {
        Fault::new(self.class, format!("{fault}{}", self.advice))
    }
}

impl<S: Step> Clearing<S> {
    pub fn new(context: Rc<Context>, step: S, allowed: DeadWebhooks) -> Self {
        Self { context, step, allowed, obstacles: HashSet::new(), spoilt_passes: 0 }
    }

    /// From a failed observation.
    async fn recover(&mut self, fault: Fault, pass: &Pass) -> Result<Findings<S::Work>, Fault> {
        let Some(obstacle) = Obstacle::blamed_in(&fault.message) else {
            let Context { target, kind, .. } = &*self.context;
            let may_go_on =
                *kind == Kind::Teardown && fault.class != Class::Fatal && target.api().is_some();
            if !may_go_on
                || pass.preview
                || !target.api_has_gone().await.is_ok_and(|has_gone| has_gone)
            {
                return Err(fault);
            }
            let mut findings = self.step.observe(pass).await?;
            findings.warn("somebody else has deleted the cluster meanwhile; going on by AWS alone");
            return Ok(findings);
        };
        let ruling = self.rule_on(&obstacle).await;
        self.spoilt_passes += u32::from(ruling.class == Class::Transient);
        let is_worth_a_retry = ruling.class == Class::Transient
            && !pass.preview
            && self.spoilt_passes <= MOST_SPOILT_PASSES;
        if ruling.class != Class::Waiting && !is_worth_a_retry {
            return Err(ruling.amend(&fault));
        }
        let mut findings = Findings::default();
        findings.hold(format!("the {obstacle} to be out of the way"));
        if pass.preview {
            self.context.is_half_blind.set(true);
            findings.warn(format!(
                "the {obstacle} is dead and hides objects, so more may go than is listed here"
            ));
        }
        Ok(findings)
    }

    async fn rule_on(&mut self, obstacle: &Obstacle) -> Ruling {
        let located = async { obstacle.locate(self.context.target.kube()?).await };
        let hooks = match located.await {
            Ok(hooks) => hooks,
            Err(fault) => {
                return Ruling {
                    class: fault.class.max(Class::Transient),
                    advice: format!("; {fault}"),
                };
            }
        };
        let dead: Vec<_> =
            hooks.iter().filter_map(|hook| Some((hook, hook.dead_service.as_ref()?))).collect();
        match dead.iter().find(|(hook, _)| !self.may_remove(hook)) {
            Some((hook, service)) => {
                let next = match (&self.allowed, hook.names.last()) {
                    (DeadWebhooks::KnownAnd(_), Some(name)) => {
                        format!("set remove_dead_webhooks = [\"{name}\"] in the plan")
                    }
                    _ => format!("delete {}", hook.holder),
                };
                Ruling {
                    class: Class::Permanent,
                    advice: format!(
                        "; its Service {service} has no backend: restore that, or {next}"
                    ),
                }
            }
            // It has a backend, or has just been removed: the next try may get through.
            None if dead.is_empty() => Ruling { class: Class::Transient, advice: String::new() },
            None => {
                self.obstacles.insert(obstacle.clone());
                Ruling {
                    class: Class::Waiting,
                    advice: "; that webhook is dead, and is being removed".to_owned(),
                }
            }
        }
    }

    fn may_remove(&self, hook: &Hook) -> bool {
        let is_known = |name: &String| KNOWN_DOMAINS.iter().any(|domain| name.ends_with(domain));
        match &self.allowed {
            DeadWebhooks::Report => false,
            DeadWebhooks::KnownAnd(others) => {
                hook.names.iter().any(|name| is_known(name) || others.contains(name))
            }
            DeadWebhooks::Any => true,
        }
    }
}
