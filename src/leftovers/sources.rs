//! Matches load balancers, target groups and security groups to their balancer source: the Service,
//! Ingress, Gateway or TargetGroupBinding that they serve.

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

    /// Whether a controller may have made this balancer for it. The address alone does not show
    /// that: ingress-nginx gives every Ingress the address of whichever balancer is in front of it.
    pub fn may_have_caused(&self, balancer: &Resource) -> bool {
        self.is_served_by(balancer)
            && (self.has_a_controllers_finalizer() || made_for(balancer).is_some())
    }

    /// Whether the resource matches this source by address, ARN or stack. That is no proof of
    /// ownership: another cluster may have a stack of the same name.
    pub fn stands_for(&self, resource: &Resource) -> bool {
        keys_of(resource).any(|key| self.keys.contains(&key))
    }
}

/// Whether this run has seen a balancer source in the cluster that stands for the resource.
pub fn has_had_an_object(resource: &Resource, scope: &Scope) -> bool {
    keys_of(resource).any(|key| scope.facts.borrow().source_keys.contains(&key))
}

/// The kind of balancer source, in lower case, that the resource's tags say it was made for.
pub fn made_for(resource: &Resource) -> Option<&'static str> {
    stacks(resource).next().map(|(kind, _)| kind)
}

/// Whether the resource's tags say that it was made for a balancer source of this kind.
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
