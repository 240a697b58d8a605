//! `lastout watch`: its flags, and what it prints and serves. The loop is in `ops::watch`.

use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use crate::actions::Plan;
use crate::cli::flags::{ClusterFlags, GuardedPlan, KubeconfigFlags, OutputFlags, duration};
use crate::cli::health::Health;
use crate::cli::output;
use crate::cluster::TargetError;
use crate::ops::{self, Error, Session, Watch, WatchPass};
use crate::report::{Command, Format, Report};
use crate::sink::Sink;
use crate::words::counted;

const EXAMPLES: &str = "\
Examples:
  lastout watch janitor --cluster dev
  lastout watch janitor --cluster dev --yes --listen 0.0.0.0:8080";

/// The flags of `lastout watch`.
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
        let mut report = Report::new(Command::Watch);
        let out = Sink::start(|| Ok(io::stdout()));
        let ended = self.plan.load(&mut report).and_then(|plan| {
            Watch::check(&plan)?;
            self.output.run(async |session| self.watch(session, &plan, &out).await)?
        });
        let (report, error) = output::conclude(report, ended);
        self.print(&report, &out);
        output::explain_end(&report, error.as_ref());
        report.exit_code.into()
    }

    async fn watch(&self, session: &Session, plan: &Plan, out: &Sink) -> Result<Report, Error> {
        let selector = self.cluster.selector(&plan.cluster)?;
        let route = self.access.route();
        let request = Watch { plan, selector, route, interval: self.interval, acts: self.yes };
        let health = Health::new(request.longest_gap());
        if let Some(address) = self.listen {
            let listener = TcpListener::bind(address).await.map_err(|error| {
                let message = format!("cannot listen on {address}: {error}");
                TargetError::usage(message, "choose another --listen address")
            })?;
            tokio::spawn(Arc::clone(&health).serve(listener));
        }
        let publish = |WatchPass { report, terminated }| {
            health.metrics.record(&report, terminated);
            health.beat();
            let is_idle = report.items().next().is_none()
                && report.steps.iter().all(|step| step.warnings.is_empty());
            if !is_idle || !report.clean {
                self.print(&report, out);
            }
            if !session.is_interrupted() {
                output::explain_end(&report, None);
            }
        };
        Ok(ops::watch(session, &request, publish).await)
    }

    fn print(&self, report: &Report, out: &Sink) {
        let text = match self.output.result.format {
            Format::Json => report.json_line(),
            format => report.render(format, self.output.list.style()),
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
