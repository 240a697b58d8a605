//! The table of actions. A new one is a file in this folder, and a row here.

mod closing_check;
mod delete_cluster;
mod delete_karpenter;
mod delete_load_balancers;
mod delete_node_groups;
mod delete_resources;
mod delete_volumes;
mod delete_workloads;
mod drain_nodes;
mod freeze;
mod remove_provisioners;
mod sweep_leftovers;
mod terminate_orphans;
mod thaw;

use std::time::Duration;

pub use self::thaw::plan as thaw;
use super::{Action, Definition};
use crate::plan::Catalogue;

impl Catalogue for Action {
    const ACTIONS: &[Definition] = &[
        freeze::DEFINITION,
        delete_load_balancers::DEFINITION,
        delete_resources::DEFINITION,
        delete_workloads::DEFINITION,
        drain_nodes::DEFINITION,
        terminate_orphans::DEFINITION,
        delete_volumes::DEFINITION,
        remove_provisioners::DEFINITION,
        delete_karpenter::DEFINITION,
        delete_node_groups::DEFINITION,
        sweep_leftovers::DEFINITION,
        delete_cluster::DEFINITION,
    ];

    fn freeze() -> Self {
        freeze::action()
    }

    fn closing_check(settle: Duration) -> Self {
        closing_check::action(settle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::sample::Sample;
    use crate::plan::{Kind, Source, compile};

    #[test]
    fn the_order_rules_are_tested_on_the_real_stages() {
        for sample in Sample::ACTIONS {
            let real = Action::ACTIONS.iter().find(|it| it.name == sample.name).unwrap();
            assert_eq!(real.stage, sample.stage, "{}", real.name);
        }
    }

    #[test]
    fn shipped_plans_compile_to_their_kind() {
        for (kind, names) in [
            (Kind::Teardown, &["full", "ephemeral", "terraform"][..]),
            (Kind::Live, &["orphans", "janitor"]),
        ] {
            for name in names {
                assert_eq!(
                    compile::<Action>(&Source::shipped(name).unwrap()).unwrap().kind,
                    kind,
                    "{name}"
                );
            }
        }
    }
}
