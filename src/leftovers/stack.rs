//! CloudFormation stacks. One may hold much besides the cluster, so it is only ever named.

use aws_sdk_cloudformation::types;

use super::kind::{Detail, Family, Resource, ResourceKind};
use crate::aws::tag::EKSCTL_TAGS;
use crate::aws::{Aws, Scope, timestamp, whole};
use crate::engine::{Fault, Operation, Quota};
use crate::item::Veto;

const DESCRIBE: Operation =
    Operation::limited("cloudformation:DescribeStacks", Quota { burst: 5, per_second: 5 });
/// Never called, but IAM asks for this action too when `DescribeStacks` names no stack.
const LIST: Operation = Operation::new("cloudformation:ListStacks");

pub static KIND: ResourceKind = ResourceKind {
    reads: &[DESCRIBE, LIST],
    recall: |scope| {
        scope.cluster.stack.iter().map(|name| named(name.clone(), Stack::default())).collect()
    },
    ..ResourceKind::only_named("stack", Family("CloudFormation stacks"), |aws, _| {
        Box::pin(list(aws))
    })
};

/// The detail of a CloudFormation stack.
#[derive(Debug, Default)]
pub struct Stack {
    status: String,
}

impl Detail for Stack {
    fn kind(&self) -> &'static ResourceKind {
        &KIND
    }

    fn prove(&self, it: &Resource, scope: &Scope) -> Result<(), Veto> {
        let place = format!("--stack-name {} --region {}", it.name, scope.cluster.region);
        let mut command = format!("aws cloudformation delete-stack {place}");
        let why = if it.names(scope) || it.name == format!("eksctl-{}-cluster", scope.cluster.name)
        {
            let unprotect = "update-termination-protection --no-enable-termination-protection";
            command = format!("aws cloudformation {unprotect} {place} && {command}");
            "eksctl has made it, and the cluster's own stack must go last"
        } else if is_karpenters(it, scope) {
            "it is named as in Karpenter's guide, where it holds the roles and the interruption queue"
        } else {
            "CloudFormation has made the cluster from it, and it may hold much else"
        };
        KIND.if_requested(scope, why, command)
    }

    /// eksctl makes the stack before the cluster, which would seem to be a deleted one meanwhile.
    fn clusters<'a>(&self, it: &'a Resource) -> Vec<&'a str> {
        if self.status == "CREATE_IN_PROGRESS" {
            return Vec::new();
        }
        EKSCTL_TAGS.iter().filter_map(|key| it.tag(key)).collect()
    }

    fn concerns(&self, it: &Resource, scope: &Scope) -> bool {
        it.names(scope)
            || is_karpenters(it, scope)
            || scope.cluster.stack.as_ref() == Some(&it.name)
    }

    fn about(&self, _: &Resource) -> String {
        self.status.clone()
    }
}

fn is_karpenters(it: &Resource, scope: &Scope) -> bool {
    it.name.strip_prefix("Karpenter-") == Some(scope.cluster_name())
}

fn named(name: String, detail: Stack) -> Resource {
    Resource::new(format!("stack/{name}"), name, detail)
}

async fn list(aws: &Aws) -> Result<Vec<Resource>, Fault> {
    let exists =
        |it: &Resource| it.detail().is_some_and(|stack: &Stack| stack.status != "DELETE_COMPLETE");
    aws.pages_keeping(DESCRIBE, exists, async |token| {
        let page = aws.cloudformation.describe_stacks().set_next_token(token).send().await?;
        Ok((whole(page.stacks, resource)?, page.next_token))
    })
    .await
}

fn resource(it: types::Stack) -> Option<Resource> {
    Some(Resource {
        tags: it.tags.into_iter().flatten().filter_map(|tag| tag.key.zip(tag.value)).collect(),
        created: it.creation_time.and_then(timestamp),
        ..named(it.stack_name?, Stack { status: it.stack_status?.to_string() })
    })
}
