//! `lastout watch`: its flags, and what it prints and serves. The loop is in `watcher`.

use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use crate::actions::{Action, Plan};
use crate::cli::failure::Error;
use crate::cli::flags::{ClusterFlags, GuardedPlan, KubeconfigFlags, OutputFlags, duration};
use crate::cli::health::Health;
use crate::cli::session::Session;
use crate::cli::watcher::{WatchPass, Watcher};
use crate::cli::{output, terminal};
use crate::cluster::TargetError;
use crate::plan::PlanKind;
use crate::report::{Command, Format, Problem, Report};
use crate::sink::Sink;
use crate::words::counted;

const EXAMPLES: &str = "\
Examples:
  lastout watch janitor --cluster dev
  lastout watch janitor --cluster dev --yes --listen 0.0.0.0:8080";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    plan: GuardedPlan,
    /// Act on what is found
    #[arg(short, long)]
    yes: bool,
    /// From the start of one pass to the start of the next
    #[arg(long, default_value = "30s", value_parser = duration)]
    interval: Duration,
    /// Serve /healthz and /metrics at this address. Without it, nothing listens
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    access: KubeconfigFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let (mut report, out) = (Report::new(Command::Watch), Sink::start(|| Ok(io::stdout())));
        let ended = self.plan.load(&mut report).and_then(|plan| {
            refuse_unless_repeatable(&plan)?;
            terminal::run(self.output.events.as_deref(), async |session| {
                Box::pin(self.watch(session, &plan, &out)).await
            })
        });
        let Err(failure) = ended else { return ExitCode::SUCCESS };
        report.conclude(Some((Problem::new(&failure), failure.exit_code())));
        self.print(&report, &out);
        output::explain(&failure);
        failure.exit_code().into()
    }

    async fn watch(&self, session: &Session, plan: &Plan, out: &Sink) -> Result<(), Error> {
        let (selector, route) = (self.cluster.selector(&plan.cluster)?, self.access.route());
        let watcher =
            Watcher { session, plan, selector, route, interval: self.interval, acts: self.yes };
        let health = Health::new(watcher.longest_gap());
        if let Some(address) = self.listen {
            let refuse = |error| {
                TargetError::usage(
                    format!("cannot listen on {address}: {error}"),
                    "choose another --listen address",
                )
            };
            tokio::spawn(
                Arc::clone(&health).serve(TcpListener::bind(address).await.map_err(refuse)?),
            );
        }
        let publish = |WatchPass { mut report, terminated, failure }| {
            report.lists_all = self.output.list.all;
            health.metrics.record(&report, terminated);
            health.beat();
            let is_idle = report.items().next().is_none()
                && report.steps.iter().all(|step| step.warnings.is_empty());
            if !is_idle || !report.clean {
                self.print(&report, out);
            }
            failure.iter().for_each(output::explain);
        };
        watcher.run(publish).await
    }

    fn print(&self, report: &Report, out: &Sink) {
        let text = match self.output.result.format {
            Format::Json => report.json_line(),
            format => report.render(format, console::colors_enabled()),
        };
        // A service goes on when nobody reads its log.
        out.put(&text);
        out.flush();
        match (out.error(), out.unwritten_lines()) {
            (Some(error), _) => {
                tracing::warn!("cannot write the report to standard output: {error}");
            }
            (None, 0) => {}
            (None, lines) => tracing::warn!(
                "nobody has read {} of the reports on standard output",
                counted(lines, "line")
            ),
        }
    }
}

fn refuse_unless_repeatable(plan: &Plan) -> Result<(), TargetError> {
    if plan.kind != PlanKind::Live {
        return Err(TargetError::usage(
            format!("{} is a teardown plan", plan.name),
            "`watch` takes a live plan, such as `janitor`",
        ));
    }
    let is_endless = |action: &Action| matches!(&action.drain, Some((Some(select), _)) if !select.is_by_symptom());
    match plan.graph.node_weights().find(|step| is_endless(&step.action)) {
        None => Ok(()),
        Some(step) => Err(TargetError::usage(
            format!(
                "step {} selects healthy machines, and on repeat would retire each replacement too",
                step.name
            ),
            "add `conditions`, `uninitialized_for`, `deleting_for` or `pool_deleted` to its `select`, or use `apply`",
        )),
    }
}
