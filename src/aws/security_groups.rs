//! EC2: security groups.

use aws_sdk_ec2::types::{IpPermission, SecurityGroup, UserIdGroupPair};

use super::calls::{ec2_tags, whole};
use super::error::classify;
use super::{Aws, Detail, Owned, Resource};
use crate::engine::Call;
use crate::engine::Fault;
use crate::run::Permit;

impl Aws {
    /// All of them: any one may hold a rule that names a group of the cluster's.
    pub async fn security_groups(&self) -> Result<Vec<Resource>, Fault> {
        self.pages("ec2:DescribeSecurityGroups", async |token| {
            let request = self.ec2.describe_security_groups().max_results(1000);
            let page = request.set_next_token(token).send().await.map_err(classify)?;
            Ok((whole(page.security_groups, security_group)?, page.next_token))
        })
        .await
    }

    /// Revokes the rules of `holder` that name `group`, and nothing that shares a port with them.
    pub async fn revoke_rules(
        &self,
        permit: &Permit,
        holder: &Resource,
        group: &Owned<Resource>,
    ) -> Result<(), Fault> {
        let [ingress, egress] = holder.rules_naming(&group.id);
        let what = |action| Call::on(action, format!("in {}, of {}", holder.id, group.id));
        if !ingress.is_empty() {
            let request = self.ec2.revoke_security_group_ingress().group_id(&holder.id);
            Fault::unless_gone(
                self.send(
                    permit,
                    what("ec2:RevokeSecurityGroupIngress"),
                    request.set_ip_permissions(Some(ingress)).send(),
                )
                .await,
            )?;
        }
        if !egress.is_empty() {
            let request = self.ec2.revoke_security_group_egress().group_id(&holder.id);
            Fault::unless_gone(
                self.send(
                    permit,
                    what("ec2:RevokeSecurityGroupEgress"),
                    request.set_ip_permissions(Some(egress)).send(),
                )
                .await,
            )?;
        }
        Ok(())
    }

    pub(super) async fn delete_security_group(
        &self,
        permit: &Permit,
        group: &Owned<Resource>,
    ) -> Result<(), Fault> {
        let request = self.ec2.delete_security_group().group_id(&group.id);
        self.send(permit, Call::on("ec2:DeleteSecurityGroup", &group.id), request.send()).await
    }
}

impl Resource {
    pub fn has_rule_naming(&self, group: &str) -> bool {
        self.id != group && self.rules_naming(group).iter().any(|rules| !rules.is_empty())
    }

    /// Inbound, then outbound.
    fn rules_naming(&self, group: &str) -> [Vec<IpPermission>; 2] {
        let Detail::SecurityGroup { ingress, egress } = &self.detail else {
            return Default::default();
        };
        let narrowed = |rule: &IpPermission| {
            let named =
                rule.user_id_group_pairs().iter().find(|pair| pair.group_id() == Some(group))?;
            let pair =
                UserIdGroupPair::builder().group_id(group).set_user_id(named.user_id.clone());
            let ports =
                IpPermission::builder().set_from_port(rule.from_port).set_to_port(rule.to_port);
            Some(
                ports
                    .set_ip_protocol(rule.ip_protocol.clone())
                    .user_id_group_pairs(pair.build())
                    .build(),
            )
        };
        [ingress, egress].map(|rules| rules.iter().filter_map(narrowed).collect())
    }
}

fn security_group(it: SecurityGroup) -> Option<Resource> {
    Some(Resource {
        id: it.group_id?,
        name: it.group_name?,
        tags: ec2_tags(it.tags),
        vpc: it.vpc_id,
        created: None,
        detail: Detail::SecurityGroup {
            ingress: it.ip_permissions.unwrap_or_default(),
            egress: it.ip_permissions_egress.unwrap_or_default(),
        },
    })
}
