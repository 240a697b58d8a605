//! The reasons that a report gives for something that is already being deleted, and needs no write.

pub const INSTANCE: &str = "waiting for EC2 to report it terminated";
pub const IN_EKS: &str = "EKS is deleting it";
pub const RESOURCE: &str = "AWS is deleting it";
