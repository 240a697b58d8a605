//! AWS's published rate limits. EC2 keeps a token bucket for each action, account and region.

use crate::engine::Quota;

const READ: Quota = Quota { burst: 100, per_second: 20 };
const WRITE: Quota = Quota { burst: 50, per_second: 5 };
const FREQUENT_WRITE: Quota = Quota { burst: 100, per_second: 5 };

/// All reads of one load balancing API share a bucket of 40 tokens that refills at 10 a second, and
/// share it with every controller in the account. This leaves those a fifth.
const BALANCING_READ: Quota = Quota { burst: 32, per_second: 8 };
pub const BALANCER_READS: &str = "elbv2 reads";
pub const CLASSIC_BALANCER_READS: &str = "elb reads";

/// Counts instances, not calls.
pub const TERMINATED_INSTANCES: &str = "instances";

pub const QUOTAS: &[(&str, Quota)] = &[
    (BALANCER_READS, BALANCING_READ),
    (CLASSIC_BALANCER_READS, BALANCING_READ),
    ("ec2:DescribeInstances", READ),
    ("ec2:DescribeLaunchTemplates", READ),
    ("ec2:DescribeNetworkInterfaces", READ),
    ("ec2:DescribeSecurityGroups", READ),
    ("ec2:DescribeSubnets", READ),
    ("ec2:DescribeVolumes", READ),
    ("ec2:CreateTags", WRITE),
    ("ec2:DeleteLaunchTemplate", WRITE),
    ("ec2:DeleteSecurityGroup", WRITE),
    ("ec2:RevokeSecurityGroupEgress", WRITE),
    ("ec2:RevokeSecurityGroupIngress", WRITE),
    ("ec2:DeleteNetworkInterface", FREQUENT_WRITE),
    ("ec2:DeleteVolume", FREQUENT_WRITE),
    ("ec2:TerminateInstances", FREQUENT_WRITE),
    (TERMINATED_INSTANCES, Quota { burst: 1000, per_second: 20 }),
];
