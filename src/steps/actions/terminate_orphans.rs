//! `terminate-orphans`: retires the owned instances that have neither a Node nor a claim.

use serde_json::json;

use crate::plan::{Stage, TERMINATE_ORPHANS, key};
use crate::steps::permissions::{CLAIMS, NAMING_INTERFACES};
use crate::steps::retire::{Retire, Selection};
use crate::steps::{Action, Definition};

pub const DEFINITION: Definition = Definition::new(TERMINATE_ORPHANS, Stage::Open, |keys, _| {
    // Without it, the kind of plan and the state of the cluster decide.
    let min_age = keys.get("min_age");
    Action::new(move |context| {
        let policy = context.drain_policy;
        Retire::new(context, Selection::Orphans { min_age }, policy)
    })
    .needing_iam(&["ec2:TerminateInstances", NAMING_INTERFACES])
    .needing_rbac(&[("nodes", "list watch"), (CLAIMS, "list watch")])
})
.live_if(|_| true)
.with_keys(|| {
    let about = "Younger instances stay. Default: 15m in a live plan while the cluster exists, otherwise none.";
    json!({"properties": {"min_age": key::duration(about)}})
});
