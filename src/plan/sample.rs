//! A stand-in for the real actions, so that the compiler is tested and fuzzed without the AWS SDK.

use std::time::Duration;

use super::{
    Catalogue, DRAIN_NODES, Definition, DrainPolicy, FREEZE, Resources, Select, Stage,
    TERMINATE_ORPHANS,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sample {
    Drain(Option<Select>, DrainPolicy),
    Resources(Resources),
    ClosingCheck(Duration),
    Other,
}

const fn plain(name: &'static str, stage: Stage) -> Definition<Sample> {
    Definition::new(name, stage, |_, _| Sample::Other)
}

impl Catalogue for Sample {
    const ACTIONS: &[Definition<Self>] = &[
        plain(FREEZE, Stage::Open),
        Definition::new("delete-resources", Stage::Open, |keys, _| {
            Self::Resources(Resources::read(keys))
        }),
        plain("delete-workloads", Stage::Open),
        Definition::new(DRAIN_NODES, Stage::Open, |keys, kind| {
            Self::Drain(Select::read(keys), DrainPolicy::read(keys, kind))
        })
        .live_if(|keys| keys.has("select")),
        plain(TERMINATE_ORPHANS, Stage::Open).live_if(|_| true),
        plain("delete-volumes", Stage::Drained),
        plain("remove-provisioners", Stage::Emptied),
        plain("delete-karpenter", Stage::Emptied),
        plain("delete-node-groups", Stage::Final),
        plain("sweep-leftovers", Stage::Sweep).live_if(|_| true),
        plain("delete-cluster", Stage::Final),
    ];

    fn freeze() -> Self {
        Self::Other
    }

    fn closing_check(settle: Duration) -> Self {
        Self::ClosingCheck(settle)
    }
}
