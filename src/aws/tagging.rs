//! Writes tags in EC2.

use aws_sdk_ec2::types::Tag;

use super::client::Aws;
use super::quotas;
use crate::engine::{Fault, Operation};
use crate::run::Permit;

pub const CREATE_TAGS: Operation = Operation::limited("ec2:CreateTags", quotas::EC2_WRITE);
/// EC2 takes 1,000 resources in a call, and advises fewer.
const BATCH: usize = 500;

impl Aws {
    /// Puts one tag on these resources, in batches. One resource that has gone fails its whole
    /// batch.
    pub async fn create_tags(
        &self,
        permit: &Permit,
        ids: &[String],
        key: &str,
        value: &str,
    ) -> Result<(), Fault> {
        for ids in ids.chunks(BATCH) {
            let tag = Tag::builder().key(key).value(value).build();
            let request = self.ec2.create_tags().set_resources(Some(ids.to_vec())).tags(tag);
            self.send(permit, CREATE_TAGS.on_all(ids), request.send()).await?;
        }
        Ok(())
    }
}
