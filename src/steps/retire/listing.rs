//! From a machine's next move to an item of its step.

use std::sync::Arc;

use crate::engine::{Findings, Pass, Subject};
use crate::k8s::Node;
use crate::machine::{Machine, Next};
use crate::run::{Act, Retirement, Write};

pub fn unmark(node: Arc<Node>) -> Write {
    Write::Retire(Retirement { act: Act::Unmark(node), takes_along: Vec::new(), has_claims: false })
}

fn retire(machine: &Machine, act: Act) -> Write {
    let pods = machine.pods.iter().map(|tenant| &tenant.pod);
    let records = machine.records().map(|record| Arc::from(record.uid.as_str()));
    Write::Retire(Retirement {
        act,
        has_claims: pods.clone().any(|pod| pod.traits.has_claim),
        takes_along: pods.map(|pod| Arc::clone(&pod.uid)).chain(records).collect(),
    })
}

pub fn list(findings: &mut Findings<Write>, machine: &Machine, next: Next, pass: &Pass) {
    let subject = machine.subject();
    match next {
        Next::Do(act @ (Act::Mark(..) | Act::Stop(_))) if pass.preview => {
            findings.ready(subject, "drain and terminate", retire(machine, act));
        }
        Next::Do(act) => findings.ready(subject, act.to_string(), retire(machine, act)),
        Next::Wait(wait) => findings.waiting(subject, wait),
        Next::Blocked(reason) => findings.blocked(subject, reason),
        // Under an id of its own, because the instance counts as done.
        Next::Kept(reason) if machine.instance.seen().is_none() => {
            findings.kept(
                Subject::new(subject.kind, format!("records/{}", machine.id)).about(subject.about),
                reason,
            );
        }
        Next::Kept(reason) => findings.kept(subject, reason),
        Next::Retired => {}
    }
}
