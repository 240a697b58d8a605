//! IAM: instance profiles. Roles are never deleted.

use aws_sdk_iam::types::InstanceProfile;

use super::calls::{flattened, timestamp};
use super::error::classify;
use super::ownership::cluster_in_profile_name;
use super::{Aws, Detail, Owned, Resource, Scope};
use crate::engine::Call;
use crate::engine::Fault;
use crate::run::Permit;

impl Aws {
    /// Those named as Karpenter names them for this cluster, or without one, for any.
    pub async fn instance_profiles(&self, scope: Option<&Scope>) -> Result<Vec<Resource>, Fault> {
        let mut listed = self
            .pages("iam:ListInstanceProfiles", async |marker| {
                let request = self.iam.list_instance_profiles().max_items(1000);
                let page = request.set_marker(marker).send().await.map_err(classify)?;
                Ok((Some(page.instance_profiles), page.marker.filter(|_| page.is_truncated)))
            })
            .await?;
        let region = self.region().unwrap_or_default();
        listed.retain(|it| {
            let cluster = cluster_in_profile_name(&it.path, &it.instance_profile_name, region);
            cluster.is_some_and(|cluster| scope.is_none_or(|scope| scope.name.as_str() == cluster))
        });
        // The listing leaves the tags out.
        flattened(listed.iter().map(async |it| {
            let described = self.gate.read("iam:GetInstanceProfile", async || {
                let request = self
                    .iam
                    .get_instance_profile()
                    .instance_profile_name(&it.instance_profile_name);
                let found = request.send().await.map_err(classify)?.instance_profile;
                found.map(profile).ok_or_else(|| Fault::transient("the answer holds no profile"))
            });
            Fault::unless_gone(described.await)
        }))
        .await
    }

    pub(super) async fn delete_instance_profile(
        &self,
        permit: &Permit,
        profile: &Owned<Resource>,
        roles: &[String],
    ) -> Result<(), Fault> {
        let name = &profile.name;
        for role in roles {
            let request = self
                .iam
                .remove_role_from_instance_profile()
                .instance_profile_name(name)
                .role_name(role);
            Fault::unless_gone(
                self.send(
                    permit,
                    Call::on("iam:RemoveRoleFromInstanceProfile", name),
                    request.send(),
                )
                .await,
            )?;
        }
        let request = self.iam.delete_instance_profile().instance_profile_name(name);
        self.send(permit, Call::on("iam:DeleteInstanceProfile", name), request.send()).await
    }
}

fn profile(it: InstanceProfile) -> Resource {
    Resource {
        id: format!("instance-profile/{}", it.instance_profile_name),
        name: it.instance_profile_name,
        tags: it.tags.into_iter().flatten().map(|tag| (tag.key, tag.value)).collect(),
        vpc: None,
        created: timestamp(it.create_date),
        detail: Detail::InstanceProfile {
            path: it.path,
            roles: it.roles.into_iter().map(|it| it.role_name).collect(),
        },
    }
}
