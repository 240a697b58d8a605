//! Whose credentials these are, and which regions that account uses.

use super::calls::whole;
use super::client::Aws;
use super::error::classify;
use crate::engine::Fault;
use crate::plan::{Account, Region};

impl Aws {
    pub async fn enabled_regions(&self) -> Result<Vec<Region>, Fault> {
        self.limiter
            .read("ec2:DescribeRegions", async || {
                let regions = self.ec2.describe_regions().send().await.map_err(classify)?.regions;
                let regions = whole(regions, |region| region.region_name?.parse().ok())?;
                regions
                    .filter(|all| !all.is_empty())
                    .ok_or_else(|| Fault::transient("the answer names no region"))
            })
            .await
    }

    pub async fn account(&self) -> Result<Account, Fault> {
        self.limiter
            .read("sts:GetCallerIdentity", async || {
                let caller = self.sts.get_caller_identity().send().await.map_err(classify)?;
                let account = caller.account().and_then(|account| account.parse().ok());
                account.ok_or_else(|| Fault::transient("the answer names no account"))
            })
            .await
            .map_err(|fault| match &self.profile {
                Some(profile) => {
                    fault.worded(|fault| format!("with the profile {profile}: {fault}"))
                }
                None => fault,
            })
    }
}
