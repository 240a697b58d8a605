//! One call from lastout to the model, and what can become of it.

use std::time::Duration;

use super::aws_request::AwsRequest;
use super::basics::Reply;
use super::kube_request::KubeRequest;

/// One API call by a run of lastout.
pub struct Call {
    pub run: usize,
    /// The name that hooks match, such as `ec2:TerminateInstances` or `PATCH nodes/node-1`.
    pub name: String,
    pub request: Request,
}

/// The parsed request of a call, to either API.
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

    /// Whether the call's name starts with any of the prefixes that `|` separates in `pattern`.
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

/// What becomes of a call on the wire.
pub enum Fate {
    Served,
    /// The call has no effect, and gets this answer.
    Instead(Reply),
    /// The call has no effect, and the connection is reset.
    Reset,
    /// The call has its effect, and the connection is reset.
    ReplyLost,
    /// The call has no effect, and hangs for ever.
    Unanswered,
    /// The answer is on its way for this much longer, and so is each event of a watch.
    Slow(Duration),
}
