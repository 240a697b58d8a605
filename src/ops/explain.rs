//! `explain`: what holds a machine, and what to do about it.

use super::session::Session;
use crate::cluster::{ClusterSelector, Route, Target, TargetError};
use crate::drain::{self, Machine};
use crate::k8s::kind;
use crate::plan::{ClusterSpec, PlanKind, nearest};
use crate::report::{Command, Report, diagnose};
use crate::run::{PlanSummary, Run};

/// Diagnoses one machine, by the name of its Node or NodeClaim or by its instance id, or else every
/// stuck one. It writes nothing.
pub async fn explain(
    session: &Session,
    selector: ClusterSelector,
    route: &Route,
    name: Option<&str>,
) -> Report {
    let host = &session.host;
    let spec = ClusterSpec::default();
    let reads = async |report: &mut Report| {
        let target = Target::resolve(selector, &spec, PlanKind::Live, route, host).await?;
        report.set_target(&target);
        let run = Run::new(target, spec, PlanKind::Live, PlanSummary::default(), false);
        let machines = Box::pin(drain::machines(&run)).await?;
        let (budgets, events) = match run.target.api() {
            Some(api) => (api.kube.list(&kind::BUDGET).await?, api.kube.events().await?),
            None => Default::default(),
        };
        let diagnose = |machine| diagnose(machine, &budgets, &events, host.clock.now().kubernetes);
        report.machines = match name {
            Some(name) => vec![diagnose(find(&machines, name)?)],
            None => machines.iter().map(diagnose).filter(|diagnosis| diagnosis.is_stuck).collect(),
        };
        Ok(())
    };
    session.inspect(Command::Explain, "explain", reads).await
}

fn find<'a>(machines: &'a [Machine], name: &str) -> Result<&'a Machine, TargetError> {
    let names = |machine: &'a Machine| {
        machine.records().map(|record| record.name.as_str()).chain([machine.id.as_str()])
    };
    machines.iter().find(|machine| names(machine).any(|it| it == name)).ok_or_else(|| {
        let near = nearest(name, &machines.iter().flat_map(names).collect::<Vec<_>>());
        let help = match near {
            Some(near) => format!("did you mean {near}?"),
            None => "leave the name out to see every stuck machine".to_owned(),
        };
        let message = format!("no machine of Karpenter's or of a node group is called {name:?}");
        TargetError::usage(message, help)
    })
}
