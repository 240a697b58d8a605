//! Which of a balancer's resources a Service, Ingress or Gateway stands for.

use super::balancer::Balancer;
use super::balancing::SERVICE_TAG;
use super::classic_balancer::ClassicBalancer;
use super::kind::Resource;
use crate::aws::Scope;
use crate::aws::tag::{AUTO_MODE_STACK_TAGS, STACK_TAGS};
use crate::k8s::Kind;
use crate::k8s::balancers::BalancerSource;

/// The DNS name of a balancer of either kind.
pub fn address(resource: &Resource) -> Option<&String> {
    let classic = resource.detail().map(|it: &ClassicBalancer| &it.dns);
    classic.or(resource.detail().map(|it: &Balancer| &it.dns))
}

impl BalancerSource {
    /// Whether its status shows the address of this balancer.
    pub fn is_served_by(&self, resource: &Resource) -> bool {
        address(resource).is_some_and(|dns| self.keys.contains(dns))
    }

    /// By address, ARN or stack. Another cluster may have a stack of the same name.
    pub fn stands_for(&self, resource: &Resource) -> bool {
        keys_of(resource).any(|key| self.keys.contains(&key))
    }
}

/// Whether this run has seen an object of the cluster that stands for it.
pub fn has_had_an_object(resource: &Resource, scope: &Scope) -> bool {
    keys_of(resource).any(|key| scope.facts.borrow().source_keys.contains(&key))
}

/// The kind of object, in lower case, for which its tags say that a controller has made it.
pub fn made_for(resource: &Resource) -> Option<&'static str> {
    stacks(resource).next().map(|(kind, _)| kind)
}

/// Whether its tags say that a controller has made it for an object of this kind.
pub fn is_made_for(resource: &Resource, kind: &Kind) -> bool {
    made_for(resource).is_some_and(|name| kind.name.eq_ignore_ascii_case(name))
}

fn keys_of(resource: &Resource) -> impl Iterator<Item = String> {
    let stacks = stacks(resource).map(|(kind, stack)| format!("{kind}/{stack}"));
    address(resource).into_iter().chain([&resource.id]).cloned().chain(stacks)
}

fn stacks(resource: &Resource) -> impl Iterator<Item = (&'static str, &str)> {
    let tags = STACK_TAGS.iter().chain(&AUTO_MODE_STACK_TAGS).chain(&[(SERVICE_TAG, "service")]);
    tags.filter_map(|(tag, kind)| Some((*kind, resource.tag(tag)?)))
}
