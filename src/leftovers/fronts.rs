//! Which of a balancer's resources a Service, Ingress or Gateway stands for.

use super::balancer::Balancer;
use super::balancing::SERVICE_TAG;
use super::classic_balancer::ClassicBalancer;
use super::kind::Resource;
use crate::aws::tag::{AUTO_MODE_STACK_TAGS, STACK_TAGS};
use crate::k8s::balancers::Front;

/// The DNS name of a balancer of either kind.
pub fn address(resource: &Resource) -> Option<&String> {
    let classic = resource.detail().map(|it: &ClassicBalancer| &it.dns);
    classic.or(resource.detail().map(|it: &Balancer| &it.dns))
}

impl Front {
    /// Whether its status shows the address of this balancer.
    pub fn is_served_by(&self, resource: &Resource) -> bool {
        address(resource).is_some_and(|dns| self.keys.contains(dns))
    }

    /// By address, ARN or stack. Another cluster may have a stack of the same name.
    pub fn stands_for(&self, resource: &Resource) -> bool {
        let tags =
            STACK_TAGS.iter().chain(&AUTO_MODE_STACK_TAGS).chain(&[(SERVICE_TAG, "service")]);
        let mut stacks =
            tags.filter_map(|(tag, kind)| Some(format!("{kind}/{}", resource.tag(tag)?)));
        self.is_served_by(resource)
            || self.keys.contains(&resource.id)
            || stacks.any(|it| self.keys.contains(&it))
    }
}
