//! The targets that a load balancer or a target group sends its traffic to, which count as its
//! users.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use aws_sdk_elasticloadbalancingv2::types::TargetHealthStateEnum::{Draining, Healthy};

use super::kind::{Inquiry, Resource, Use, User};
use super::{balancing, interface};
use crate::aws::{Aws, flattened, whole};
use crate::engine::{Fault, Operation};

pub const DESCRIBE_HEALTH: Operation = balancing::read("elasticloadbalancing:DescribeTargetHealth");

/// One target of a load balancer. Its id is an instance id, an IP address, or the ARN of a function
/// or of another balancer.
pub struct RegisteredTarget {
    pub id: String,
    pub is_healthy: bool,
}

/// Reads the targets of a target group, but not those that are being taken out of it.
pub async fn of_group(aws: &Aws, group: &str) -> Result<Vec<RegisteredTarget>, Fault> {
    let described = aws.limiter.read(DESCRIBE_HEALTH, async || {
        let request = aws.elbv2.describe_target_health().target_group_arn(group);
        let described = request.send().await?.target_health_descriptions;
        let targets = whole(described, |it| {
            Some((it.target?.id?, it.target_health.and_then(|health| health.state)))
        })?;
        targets.ok_or_else(|| Fault::transient("the answer has no list"))
    });
    let targets = Fault::unless_gone(described.await)?.into_iter().flatten();
    let targets = targets.filter(|(_, state)| *state != Some(Draining));
    let target = |(id, state)| RegisteredTarget { id, is_healthy: state == Some(Healthy) };
    Ok(targets.map(target).collect())
}

/// Finds the users of resources that send through target groups, which `groups_of` gives.
pub async fn uses_through<'a>(
    inquiry: Inquiry<'a>,
    groups_of: impl Fn(&'a Resource) -> Vec<&'a str>,
) -> Result<Vec<Use>, Fault> {
    let groups =
        inquiry.about.iter().flat_map(|it| groups_of(it).into_iter().map(move |group| (it, group)));
    let targets = flattened(groups.map(async |(it, group)| {
        Ok(of_group(inquiry.aws, group).await?.into_iter().map(move |target| (it, target)))
    }));
    uses(inquiry, targets.await?).await
}

/// Finds the instance behind each target.
pub async fn uses(
    inquiry: Inquiry<'_>,
    targets: Vec<(&Resource, RegisteredTarget)>,
) -> Result<Vec<Use>, Fault> {
    let Inquiry { aws, scope, listed, .. } = inquiry;
    let place = |it: &Resource, target: &RegisteredTarget| {
        (it.vpc.clone().unwrap_or_default(), target.id.clone())
    };
    let mut unplaced = BTreeMap::<_, BTreeSet<_>>::new();
    for (it, target) in &targets {
        let place = place(it, target);
        if let Ok(address) = target.id.parse::<IpAddr>()
            && !scope.facts.borrow().address_holders.contains_key(&place)
        {
            unplaced.entry(place.0).or_default().insert(address);
        }
    }
    for (vpc, addresses) in unplaced {
        let holders = interface::holders_of(aws, &vpc, &addresses).await?;
        let placed =
            addresses.iter().map(|it| ((vpc.clone(), it.to_string()), holders.get(it).cloned()));
        scope.facts.borrow_mut().address_holders.extend(placed);
    }
    let instance_of = |it: &Resource, target: &RegisteredTarget| {
        if target.id.starts_with("i-") {
            return Some(target.id.clone());
        }
        let holder = scope.facts.borrow().address_holders.get(&place(it, target)).cloned()?;
        // An address passes from pod to pod, so one that does not answer may be long out of date.
        holder.filter(|_| target.is_healthy)
    };
    let instances =
        aws.hosts(targets.iter().filter_map(|(it, target)| instance_of(it, target))).await?;
    let user = |it, target: &RegisteredTarget| {
        if let Some(id) = instance_of(it, target) {
            instances.get(&id).cloned().map(User::Instance)
        } else if let Some(balancer) = listed.iter().find(|other| other.id == target.id) {
            scope.own(balancer.as_ref()).is_err().then(|| User::Stranger(balancer.id.clone()))
        } else {
            target.is_healthy.then(|| User::Unknown(target.id.clone()))
        }
    };
    Ok(targets.iter().filter_map(|(it, target)| Some(it.use_by(user(it, target)?))).collect())
}
