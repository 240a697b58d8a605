//! `lastout plan`, which is also the first half of `apply`.

use std::process::ExitCode;

use super::failure::Failure;
use super::flags::{ClusterFlags, GuardedPlan, RouteFlags};
use super::output::finish;
use super::session::Session;
use super::stdio;
use crate::actions::{Context, Plan};
use crate::cluster::{Route, Target, Wanted};
use crate::engine::Dag;
use crate::report::{Command, Format, Report};

const EXAMPLES: &str = "\
Examples:
  lastout plan full --cluster dev
  lastout plan teardown.toml --format markdown
  lastout plan full --cluster dev --format dot | dot -Tsvg > plan.svg";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    plan: GuardedPlan,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    route: RouteFlags,
    /// Of the result on standard output
    #[arg(long, value_enum, default_value_t, help_heading = "Output")]
    format: Format,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let mut report = Report::new(Command::Plan);
        let ended = self.plan.load(&mut report).and_then(|plan| {
            let (wanted, route) = (self.cluster.wanted(&plan.cluster)?, self.route.route(&plan)?);
            stdio::run(None, async |session| {
                let (context, _) = preview(session, &plan, wanted, &route, &mut report).await?;
                context.run().unknown().map_or(Ok(()), |fault| Err(fault.into()))
            })
        });
        finish(report, ended, self.format)
    }
}

/// Pins the target, makes every read that the plan needs, and applies the guards. It writes nothing.
pub async fn preview(
    session: &Session,
    plan: &Plan,
    wanted: Wanted,
    route: &Route,
    report: &mut Report,
) -> Result<(Context, Dag), Failure> {
    let reads = async {
        let target =
            Target::resolve(wanted, &plan.cluster, plan.kind, route, &session.host).await?;
        report.set_target(&target);
        let context = Context::new(target, plan, None);
        let mut dag = context.dag(plan);
        report.set_preview(context.run().preview(&mut dag).await?);
        context.run().check_reach()?;
        Ok((context, dag))
    };
    session.look("preview", plan.defaults, Box::pin(reads)).await
}
