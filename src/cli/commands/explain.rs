//! `lastout explain`.

use std::process::ExitCode;

use crate::cli::failure::Error;
use crate::cli::flags::{ClusterFlags, FormatFlag, KubeconfigFlags};
use crate::cli::inspect::{inspect, resolve};
use crate::cluster::{Host, TargetError};
use crate::drain;
use crate::drain::Machine;
use crate::k8s::kind;
use crate::plan::{ClusterSpec, PlanKind, nearest};
use crate::report::{Command, Report, diagnose};
use crate::run::{PlanSummary, Run};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lastout explain --cluster dev\n  lastout explain ip-10-0-1-23.ec2.internal --cluster dev --format json"
)]
pub struct Args {
    /// A Node's or claim's name, or an instance id [default: every stuck machine]
    node: Option<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    access: KubeconfigFlags,
    #[command(flatten)]
    output: FormatFlag,
}

impl Args {
    pub fn run(self) -> ExitCode {
        inspect(Command::Explain, "explain", self.output.format, async |report, host| {
            Box::pin(self.explain(report, host)).await
        })
    }

    async fn explain(&self, report: &mut Report, host: &Host) -> Result<(), Error> {
        let target = resolve(&self.cluster, &self.access.route(), host, report).await?;
        let run =
            Run::new(target, ClusterSpec::default(), PlanKind::Live, PlanSummary::default(), false);
        let machines = drain::machines(&run).await?;
        let (budgets, events) = match run.target.api() {
            Some(api) => (api.kube.list(&kind::BUDGET).await?, api.kube.events().await?),
            None => Default::default(),
        };
        let diagnose = |machine| diagnose(machine, &budgets, &events, host.clock.now().kubernetes);
        report.machines = match &self.node {
            Some(name) => vec![diagnose(find(&machines, name)?)],
            None => machines.iter().map(diagnose).filter(|diagnosis| diagnosis.is_stuck).collect(),
        };
        Ok(())
    }
}

fn find<'a>(machines: &'a [Machine], name: &str) -> Result<&'a Machine, TargetError> {
    let names = |machine: &'a Machine| {
        machine.records().map(|record| record.name.as_str()).chain([machine.id.as_str()])
    };
    machines.iter().find(|machine| names(machine).any(|it| it == name)).ok_or_else(|| {
        let near = nearest(name, &machines.iter().flat_map(names).collect::<Vec<_>>());
        let help = near
            .map_or("leave the name out to see every stuck machine".to_owned(), |near| {
                format!("did you mean {near}?")
            });
        TargetError::usage(
            format!("no machine of Karpenter's or of a node group is called {name:?}"),
            help,
        )
    })
}
