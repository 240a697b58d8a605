//! `lastout watch`: a live plan, on repeat.

use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::{Instant, sleep_until};

use super::failure::Failure;
use super::flags::{ClusterFlags, KubeconfigFlags, OutputFlags, PlanArg};
use super::health::Health;
use super::output::{self, note};
use super::session::Session;
use crate::aws::ClusterState;
use crate::engine::{Class, Policy};
use crate::k8s::karpenter::{self, Installed};
use crate::plan::{self, Kind};
use crate::report::{Command, Fate, Format, Problem, Report};
use crate::sink::Sink;
use crate::steps::{Action, Context, Plan};
use crate::target::{Standing, Target, TargetError};
use crate::words::{counted, span};

/// For the reads that open a pass. The next pass is their retry.
const LONGEST_LOOK: Duration = Duration::from_mins(2);

const EXAMPLES: &str = "\
Examples:
  lastout watch janitor --cluster dev
  lastout watch janitor --cluster dev --yes --listen 0.0.0.0:8080";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    plan: PlanArg,
    /// Act on what is found
    #[arg(short, long)]
    yes: bool,
    /// From the start of one pass to the start of the next
    #[arg(long, default_value = "30s", value_parser = interval)]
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

/// What a pass found out about the cluster itself.
enum Outlook {
    Same,
    /// Karpenter's CRDs have changed.
    Changed,
    Over(String),
}

impl Args {
    pub fn run(self) -> ExitCode {
        let (mut report, out) = (Report::new(Command::Watch), Sink::start(|| Ok(io::stdout())));
        let ended = self.plan.load(&mut report).and_then(|plan| {
            refuse_unless_repeatable(&plan)?;
            Session::run(self.output.events.as_deref(), async |session| {
                Box::pin(self.watch(session, &plan, &out)).await
            })
        });
        let Err(failure) = ended else { return ExitCode::SUCCESS };
        report.conclude(Some((Problem::new(&failure), failure.exit_code())));
        self.print(&report, &out);
        output::explain(&failure);
        failure.exit_code().into()
    }

    async fn watch(&self, session: &Session, plan: &Plan, out: &Sink) -> Result<(), Failure> {
        let longest_step =
            plan.graph.node_weights().map(|step| step.policy.timeout).max().unwrap_or_default();
        let health = Health::new(self.interval + LONGEST_LOOK * 2 + longest_step);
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
        let policy = Policy { timeout: plan.defaults.timeout.min(LONGEST_LOOK), ..plan.defaults };
        let mut context =
            session.look("watch", policy, Box::pin(self.connect(session, plan))).await?;
        let mode = if self.yes { "" } else { ", and only reporting, since --yes is not given" };
        note(&format!(
            "Watching cluster {} every {}{mode}.\n",
            context.run.target.identity.cluster,
            span(self.interval)
        ));

        loop {
            let (next_pass, mut report) =
                (Instant::now() + self.interval, Report::new(Command::Watch));
            report.set_plan(plan);
            report.set_target(&context.run.target);
            let ended = match session
                .look("watch", policy, Box::pin(outlook(&context.run.target)))
                .await
            {
                Ok(Outlook::Same) => self.pass(session, plan, policy, &context, &mut report).await,
                Ok(Outlook::Changed) => {
                    session
                        .look(
                            "watch",
                            policy,
                            Box::pin(self.reconnect(session, plan, &mut context)),
                        )
                        .await
                }
                Ok(Outlook::Over(cause)) => return Err(over(cause).into()),
                Err(failure) => Err(failure),
            };
            report.leave_out_kept();
            report.conclude(
                ended.as_ref().err().map(|failure| (Problem::new(failure), failure.exit_code())),
            );
            report.now = session.clock.now();
            health.metrics.record(&report, context.terminated.take());
            health.beat();
            let is_idle = report.items().next().is_none()
                && report.steps.iter().all(|step| step.warnings.is_empty());
            if !is_idle || !report.clean {
                self.print(&report, out);
            }
            if let Some(failure) = ended.err().filter(|_| !session.is_interrupted()) {
                output::explain(&failure);
            }
            if let Some(context) = Rc::get_mut(&mut context) {
                context.tidy();
            }
            session
                .unless_interrupted(async {
                    sleep_until(next_pass).await;
                    Ok(())
                })
                .await?;
        }
    }

    async fn connect(&self, session: &Session, plan: &Plan) -> Result<Rc<Context>, Failure> {
        let target = Target::resolve(
            self.cluster.wanted(&plan.cluster)?,
            &plan.cluster,
            plan.kind,
            &self.access.route(),
            &session.clock,
        )
        .await?;
        if target.standing() != Standing::Active {
            return Err(over(format!(
                "cluster {} is {}",
                target.identity.cluster,
                target.standing().name()
            ))
            .into());
        }
        Ok(Context::new(target, plan, Some(self.interval)))
    }

    async fn reconnect(
        &self,
        session: &Session,
        plan: &Plan,
        context: &mut Rc<Context>,
    ) -> Result<(), Failure> {
        let renewed = self.connect(session, plan).await?;
        // A namesake is left for the next pass to meet, which ends the watch.
        if renewed.run.target.scope.created == context.run.target.scope.created {
            *context = renewed;
        }
        Ok(())
    }

    /// An idle pass ends with its preview.
    async fn pass(
        &self,
        session: &Session,
        plan: &Plan,
        policy: Policy,
        context: &Rc<Context>,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let mut dag = context.dag(plan);
        let preview = async {
            report.set_preview(context.run.preview(&mut dag).await?);
            context.run.check_reach()?;
            Ok(report.items().any(|item| item.status != Fate::Kept))
        };
        if session.look("preview", policy, Box::pin(preview)).await? && self.yes {
            report.set_results(session.execute(&context.run, dag).await);
        }
        Ok(())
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

async fn outlook(target: &Target) -> Result<Outlook, Failure> {
    let name = &target.identity.cluster;
    match target.cluster_now().await {
        Ok(Some(cluster)) if cluster.state != ClusterState::Deleting => {}
        Ok(_) => return Ok(Outlook::Over(format!("cluster {name} has been deleted"))),
        Err(fault) if fault.class == Class::Fatal => return Ok(Outlook::Over(fault.to_string())),
        Err(fault) => return Err(fault.into()),
    }
    let Some(api) = target.api() else { return Ok(Outlook::Changed) };
    let now = karpenter::discover(&api.kube).await?;
    Ok(if now.iter().map(Installed::kinds).eq(api.karpenter.iter().map(Installed::kinds)) {
        Outlook::Same
    } else {
        Outlook::Changed
    })
}

fn over(cause: String) -> TargetError {
    TargetError::unverified(
        cause,
        "`watch` stops here. For what a deleted cluster has left, run `lastout apply orphans`",
    )
}

fn refuse_unless_repeatable(plan: &Plan) -> Result<(), TargetError> {
    if plan.kind != Kind::Live {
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

fn interval(text: &str) -> Result<Duration, &'static str> {
    plan::duration(text)
        .filter(|interval| !interval.is_zero())
        .ok_or("write a duration such as 30s or 5m")
}
