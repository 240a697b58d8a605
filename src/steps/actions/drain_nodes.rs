//! `drain-nodes`: retires every machine that has a Node or a claim, or those that `select` names.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::plan::{DRAIN_NODES, DrainPolicy, Owner, Select, Stage, key};
use crate::steps::context;
use crate::steps::permissions::{
    API_SERVICES, CLAIMS, NAMING_INTERFACES, POOLS, SCALING_GROUPS, STORAGE, VOLUMES,
};
use crate::steps::retire::{PoolOptIn, Retire, Selection};
use crate::steps::{Action, Definition};

pub const DEFINITION: Definition = Definition::new(DRAIN_NODES, Stage::Open, |keys, kind| {
    let (select, policy) = (Select::read(keys), DrainPolicy::read(keys, kind));
    let action = match select.clone() {
        None => Action::new(move |context| Retire::new(context, Selection::Recorded, policy)),
        Some(select) => selected(&keys.name, select, policy),
    };
    Action { drain: Some((select, policy)), ..action }
        .needing_iam(&["ec2:TerminateInstances", NAMING_INTERFACES, VOLUMES])
        .needing_rbac(&[
            ("nodes volumeattachments.storage.k8s.io", "list watch patch delete"),
            (CLAIMS, "list watch patch delete"),
            ("pods", "list watch delete"),
            ("pods/eviction", "create"),
            ("services poddisruptionbudgets.policy", "list"),
            (API_SERVICES, "list"),
            (STORAGE, "list"),
        ])
})
.live_if(|keys| keys.has("select"))
.with_keys(keys);

fn selected(step: &str, select: Select, policy: DrainPolicy) -> Action {
    let (owner, selection) = (
        select.owner,
        Selection::Selected { maker: context::maker(step, &select), select: select.clone() },
    );
    let drain = move |context| Retire::new(context, selection.clone(), policy);
    let action = if select.pool_deleted {
        Action::new(move |context| {
            PoolOptIn::new(Rc::clone(&context), select.clone(), drain(context))
        })
        .needing_rbac(&[(POOLS, "list patch"), ("namespaces", "get")])
    } else {
        Action::new(drain).needing_rbac(&[(POOLS, "list")])
    };
    match owner {
        Owner::Karpenter => action,
        Owner::Any => {
            action.needing_iam(&[SCALING_GROUPS, "autoscaling:TerminateInstanceInAutoScalingGroup"])
        }
    }
}

fn keys() -> Value {
    json!({"properties": {
        "select": {
            "type": "object",
            "minProperties": 1,
            "description": "Which machines to take. Keys are ANDed. Without it, all, and the plan is a teardown.",
            "additionalProperties": false,
            "properties": {
                "pools": key::names(1, "Machines of any of these pools."),
                "labels": key::labels(),
                "conditions": key::names(1, "Any of these node conditions: Ready=Unknown,3m."),
                "uninitialized_for": key::duration("Nodes that have failed to initialise for this long."),
                "deleting_for": key::duration("Nodes and claims that have hung on Karpenter's finalizer for this long, and claims whose Node is gone."),
                "pool_deleted": {"type": "boolean", "description": "Machines of opted-in pools that have been deleted."},
                "owner": {
                    "enum": ["karpenter", "any"],
                    "description": "With any, members of the cluster's Auto Scaling and managed node groups too.",
                },
            },
        },
        "max_parallel": {
            "type": "integer",
            "minimum": 1,
            "description": "How many machines may be on their way out at once. Default: all.",
        },
        "max_unhealthy": {
            "type": ["integer", "string"],
            "pattern": "%$",
            "description": "With more of a pool or of the cluster unhealthy, none of it is retired. Default 20%.",
        },
        "budgets": {
            "enum": ["respect", "ignore"],
            "description": "Whether disruption budgets and opt-outs hold a pod. Default: respect in a live plan, ignore in a teardown.",
        },
        "force_after": key::duration("From the mark until budgets and opt-outs stop counting. Default: never."),
        "max_grace": key::duration("The longest that a pod gets to stop. Default: its own in a live plan, 2m in a teardown."),
        "detach_timeout": key::duration("The longest that a volume gets to detach. Default: 10m in a live plan, 2m in a teardown."),
    }})
}
