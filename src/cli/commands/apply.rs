//! `lastout apply`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::plan::{Previewed, Request, preview};
use crate::cli::failure::Error;
use crate::cli::flags::{ClusterFlags, GuardedPlan, NotFoundFlag, OutputFlags, RouteFlags};
use crate::cli::inspect::add_holders;
use crate::cli::output::finish;
use crate::cli::saved::SavedPlan;
use crate::cli::session::Session;
use crate::cli::{invocation, terminal};
use crate::engine::{Policy, Unread};
use crate::plan::PlanKind;
use crate::report::{Command, Report};

const HOLDERS_WITHIN: Duration = Duration::from_mins(1);
const EXAMPLES: &str = "\
Examples:
  lastout apply full --cluster dev
  lastout apply ephemeral --cluster arn:aws:eks:eu-west-1:111111111111:cluster/pr-12 --yes
  lastout apply full --cluster dev --set 'step.drain.max_grace=\"5m\"'
  lastout apply --saved reviewed.json
  lastout apply teardown.toml --yes --format json --events writes.jsonl";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    plan: GuardedPlan,
    /// Run what `plan --out` has saved, with no prompt, and remove nothing that it does not cover
    #[arg(long, value_name = "FILE", conflicts_with_all = ["plan", "set"])]
    saved: Option<PathBuf>,
    /// Do not ask for the cluster's name
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    not_found: NotFoundFlag,
    #[command(flatten)]
    route: RouteFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let mut report = Report {
            invocation: invocation::rerun::<Self>(),
            lists_all: self.output.list.all,
            ..Report::new(Command::Apply)
        };
        let ended = self.apply(&mut report);
        finish(report, ended, self.output.result.format)
    }

    fn apply(&self, report: &mut Report) -> Result<(), Error> {
        let saved = self.saved.as_deref().map(SavedPlan::open).transpose()?;
        let plan = &match &saved {
            Some(saved) => self.plan.guard(saved.plan()?)?,
            None => self.plan.load(report)?,
        };
        report.set_plan(plan);
        let (mut selector, mut route) =
            (self.not_found.apply(self.cluster.selector(&plan.cluster)?), self.route.route(plan)?);
        if let Some(saved) = &saved {
            (selector, route) = (saved.pin(selector), saved.route(route)?);
        }
        let is_confirmed = self.yes || saved.is_some();
        let request =
            Request { plan, selector, route: &route, saved: saved.as_ref(), is_confirmed };
        terminal::run(self.output.events.as_deref(), async |session| {
            apply(session, &request, report).await
        })
    }
}

/// A whole run: connect and preview, confirm, execute, finish.
pub async fn apply(
    session: &Session,
    request: &Request<'_>,
    report: &mut Report,
) -> Result<(), Error> {
    let Request { plan, selector, route, is_confirmed, .. } = request;
    let Previewed { context, mut steps, .. } = preview(session, request, report).await?;
    let run = &context.run;
    report.conclude(None);
    session.front_end.preview(report);
    report.was_shown = true;
    if !is_confirmed {
        session.unless_interrupted(session.front_end.confirm(&run.target.identity)).await?;
        // The answer may have taken hours.
        let recheck = async {
            run.check_identity().await?;
            run.instances.lock().await.scan_next_time();
            steps.preview(run).await?;
            Ok(run.check_blast_radius()?)
        };
        session.read("preview", plan.defaults, Box::pin(recheck)).await?;
    }
    let mut execution = session.execute(run, steps).await;
    execution.finish().await;
    let results = session.results(execution).await;
    if let Some(refusal) = run.refusal() {
        return Err(refusal.into());
    }
    report.set_results(results);
    report.set_remarks(run);
    if request.saved.is_none() {
        invocation::pin(&mut report.invocation, &run.target, selector);
    }
    report.advise(&run.target, invocation::thaw(&run.target, route));
    if plan.kind == PlanKind::Teardown && !session.is_interrupted() {
        let listing = async {
            add_holders(&run.target, report).await;
            Ok(())
        };
        // The teardown has ended, and this must not change how.
        if session
            .read("vpc", Policy { timeout: HOLDERS_WITHIN, ..plan.defaults }, listing)
            .await
            .is_err()
        {
            let unread = Unread::default();
            unread.note("the VPC", &"its listing was cut short");
            report.add_unread(&unread);
        }
    }
    Ok(())
}
