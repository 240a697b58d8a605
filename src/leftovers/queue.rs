//! Karpenter's interruption queue. A stack or Terraform has made it, so it is only ever named.
//!
//! Only the controller's settings say which queue it is, so listing it takes no call to AWS.

use futures::future::ok;

use super::kind::{Detail, Family, Resource, ResourceKind};
use crate::aws::Scope;
use crate::item::Veto;

pub static KIND: ResourceKind = ResourceKind {
    recall: |scope| {
        let queue = |name: &String| Resource::new(format!("queue/{name}"), name.clone(), Queue);
        scope.facts.borrow().queues.iter().map(queue).collect()
    },
    ..ResourceKind::only_named("queue", Family("queues"), |_, _| Box::pin(ok(Vec::new())))
};

/// The detail of an SQS queue, of which only the name is known.
#[derive(Debug)]
pub struct Queue;

impl Detail for Queue {
    fn kind(&self) -> &'static ResourceKind {
        &KIND
    }

    fn prove(&self, it: &Resource, scope: &Scope) -> Result<(), Veto> {
        let region = format!("--region {}", scope.cluster.region);
        let url = format!("aws sqs get-queue-url --queue-name {} {region} --output text", it.name);
        let why = "Karpenter's settings name it; the stack or the Terraform state that made it also holds its EventBridge rules";
        KIND.if_requested(scope, why, format!("aws sqs delete-queue --queue-url $({url}) {region}"))
    }
}
