//! EC2: launch templates.

use aws_sdk_ec2::types::LaunchTemplate;

use super::calls::{ec2_tags, timestamp, whole};
use super::error::classify;
use super::{Aws, Detail, Owned, Resource};
use crate::engine::Call;
use crate::engine::Fault;
use crate::run::Permit;

impl Aws {
    /// All of them: which tag names the cluster has changed from release to release.
    pub async fn launch_templates(&self) -> Result<Vec<Resource>, Fault> {
        self.pages("ec2:DescribeLaunchTemplates", async |token| {
            let request = self.ec2.describe_launch_templates().max_results(200);
            let page = request.set_next_token(token).send().await.map_err(classify)?;
            Ok((whole(page.launch_templates, template)?, page.next_token))
        })
        .await
    }

    pub(super) async fn delete_launch_template(
        &self,
        permit: &Permit,
        template: &Owned<Resource>,
    ) -> Result<(), Fault> {
        let request = self.ec2.delete_launch_template().launch_template_id(&template.id);
        self.send(permit, Call::on("ec2:DeleteLaunchTemplate", &template.id), request.send()).await
    }
}

fn template(it: LaunchTemplate) -> Option<Resource> {
    Some(Resource {
        id: it.launch_template_id?,
        name: it.launch_template_name?,
        tags: ec2_tags(it.tags),
        vpc: None,
        created: it.create_time.and_then(timestamp),
        detail: Detail::LaunchTemplate {
            is_managed: it.operator.and_then(|it| it.managed) == Some(true),
        },
    })
}
