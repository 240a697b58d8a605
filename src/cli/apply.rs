//! `lastout apply`.

use std::process::ExitCode;

use super::confirm::confirm;
use super::failure::Failure;
use super::flags::{ClusterFlags, OutputFlags, PlanArg, RouteFlags};
use super::output::{finish, note};
use super::plan::preview;
use super::session::Session;
use crate::engine::Class;
use crate::report::{Command, Format, Report};
use crate::target::TargetError;

const EXAMPLES: &str = "\
Examples:
  lastout apply full --cluster dev
  lastout apply ephemeral --cluster arn:aws:eks:eu-west-1:111111111111:cluster/pr-12 --yes
  lastout apply teardown.toml --yes --format json --events writes.jsonl";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    plan: PlanArg,
    /// Do not ask for the cluster's name
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    route: RouteFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let mut report = Report::new(Command::Apply);
        let ended = self.apply(&mut report);
        finish(report, ended, self.output.result.format)
    }

    fn apply(&self, report: &mut Report) -> Result<(), Failure> {
        let plan = self.plan.load(report)?;
        let (wanted, route) = (self.cluster.wanted(&plan.cluster)?, self.route.route(&plan)?);
        Session::run(self.output.events.as_deref(), async |session| {
            let (context, dag) = preview(session, &plan, wanted, &route, report).await?;
            report.conclude(None);
            note(&(report.render(Format::Text, console::colors_enabled_stderr()) + "\n"));
            report.was_shown = true;
            if !self.yes {
                session.unless_interrupted(confirm(&context.target.identity.cluster)).await?;
                // The answer may have taken hours.
                let recheck = async {
                    context.target.cluster_now().await.map_err(|fault| match fault.class {
                        Class::Fatal => TargetError::refused(fault.message, "run again").into(),
                        _ => fault.into(),
                    })
                };
                session.look("preview", plan.defaults, Box::pin(recheck)).await?;
            }
            report.set_results(session.execute(dag).await);
            Ok(())
        })
    }
}
