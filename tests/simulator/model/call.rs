//! One call from lastout to the model, and what can become of it.

use std::time::Duration;

use futures::stream::StreamExt;

use super::aws_request::AwsRequest;
use super::basics::Reply;
use super::kube_request::KubeRequest;

pub struct Call {
    pub run: usize,
    /// `ec2:TerminateInstances`, `LIST pods` or `PATCH nodes/node-1`.
    pub name: String,
    pub request: Request,
}

pub enum Request {
    Aws(AwsRequest),
    Kube(KubeRequest),
}

impl Call {
    pub fn is_write(&self) -> bool {
        match &self.request {
            Request::Aws(request) => request.is_write(),
            Request::Kube(request) => request.is_write(),
        }
    }

    /// A pattern is starts of names, with `|` between them.
    pub fn matches(&self, pattern: &str) -> bool {
        pattern.split('|').any(|start| self.name.starts_with(start))
    }

    pub fn refusal(&self, status: u16, code: &str) -> Reply {
        match &self.request {
            Request::Aws(request) => request.refusal(status, code, "refused by the model"),
            Request::Kube(_) => KubeRequest::refusal(status, code, "refused by the model"),
        }
    }

    pub fn refuse(&self, status: u16, code: &str) -> Fate {
        Fate::Instead(self.refusal(status, code))
    }
}

/// What becomes of a call.
pub enum Fate {
    Served,
    /// It has no effect, and gets this answer.
    Instead(Reply),
    Reset,
    /// It has its effect, and the connection is reset.
    ReplyLost,
    Unanswered,
    /// Its answer is on its way for this much longer, and so is each event of a watch.
    Slow(Duration),
}
