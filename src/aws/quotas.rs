//! AWS's published rate limits. EC2 keeps a token bucket for each action, account and region.

use crate::engine::Quota;

pub const EC2_READ: Quota = Quota { burst: 100, per_second: 20 };
pub const EC2_WRITE: Quota = Quota { burst: 50, per_second: 5 };
pub const EC2_FREQUENT_WRITE: Quota = Quota { burst: 100, per_second: 5 };
