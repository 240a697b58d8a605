//! EC2's published rate limits. It keeps a token bucket for each action, account and region.

use crate::engine::Quota;

const READ: Quota = Quota { burst: 100, per_second: 20 };
const WRITE: Quota = Quota { burst: 50, per_second: 5 };
const FREQUENT_WRITE: Quota = Quota { burst: 100, per_second: 5 };

/// Counts instances, not calls.
pub const TERMINATED_INSTANCES: &str = "instances";

pub const QUOTAS: &[(&str, Quota)] = &[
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
