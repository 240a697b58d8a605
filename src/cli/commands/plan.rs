//! `lastout plan`, which is also the first half of `apply`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::actions::{Context, Plan};
use crate::cli::failure::Error;
use crate::cli::flags::{AllFlag, ClusterFlags, GuardedPlan, NotFoundFlag, RouteFlags};
use crate::cli::not_found::refuse_a_slip;
use crate::cli::output::finish;
use crate::cli::saved::SavedPlan;
use crate::cli::session::Session;
use crate::cli::terminal;
use crate::cluster::{ClusterSelector, Route, Target, TargetError};
use crate::engine::Fault;
use crate::item::Status;
use crate::report::{Command, Format, Report};
use crate::run::{ApprovedItem, Steps};

const EXAMPLES: &str = "\
Examples:
  lastout plan full --cluster dev
  lastout plan full --cluster dev --out reviewed.json    for `lastout apply --saved`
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
    not_found: NotFoundFlag,
    #[command(flatten)]
    route: RouteFlags,
    /// Of the result on standard output
    #[arg(long, value_enum, default_value_t, help_heading = "Output")]
    format: Format,
    #[command(flatten)]
    list: AllFlag,
    /// Also save the plan, the cluster and the items, for `apply --saved`
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let mut report = Report { lists_all: self.list.all, ..Report::new(Command::Plan) };
        let ended = self.plan(&mut report);
        finish(report, ended, self.format)
    }

    fn plan(&self, report: &mut Report) -> Result<(), Error> {
        let plan = &self.plan.load(report)?;
        let real = |path: &Path| fs::canonicalize(path).ok();
        if self
            .out
            .as_deref()
            .and_then(real)
            .is_some_and(|out| Some(out) == real(plan.name.as_ref()))
        {
            return Err(TargetError::usage(
                "--out would overwrite the plan itself",
                "name another file",
            )
            .into());
        }
        let (selector, route) =
            (self.not_found.apply(self.cluster.selector(&plan.cluster)?), &self.route.route(plan)?);
        terminal::run(None, async |session| {
            let saved = review(session, Request::new(plan, selector, route), report).await?;
            Ok(self.out.as_ref().map_or(Ok(()), |path| saved.write(path))?)
        })
    }
}

/// A plan, and the cluster that it is to meet.
#[derive(Clone)]
pub struct Request<'a> {
    pub plan: &'a Plan,
    pub selector: ClusterSelector,
    pub route: &'a Route,
    pub saved: Option<&'a SavedPlan>,
    /// Or somebody has yet to approve it, and the preview looks harder.
    pub is_confirmed: bool,
}

impl<'a> Request<'a> {
    pub fn new(plan: &'a Plan, selector: ClusterSelector, route: &'a Route) -> Self {
        Self { plan, selector, route, saved: None, is_confirmed: false }
    }
}

pub struct Previewed {
    pub context: Context,
    pub steps: Steps,
    /// A read that has failed, so that the preview is not whole.
    unread: Option<String>,
    /// Empty if nobody is to approve them.
    items: Vec<ApprovedItem>,
}

/// A preview that is whole, and so can be saved.
pub async fn review(
    session: &Session,
    request: Request<'_>,
    report: &mut Report,
) -> Result<SavedPlan, Error> {
    let Previewed { context, items, unread, .. } = preview(session, &request, report).await?;
    unread.map_or(Ok(()), |why| Err(Fault::permanent(why)))?;
    Ok(SavedPlan::new(request.plan, &request.selector, request.route, &context.run.target, items))
}

/// Pins the target, makes every read that the plan needs, and applies the guards. It writes nothing.
pub async fn preview(
    session: &Session,
    request: &Request<'_>,
    report: &mut Report,
) -> Result<Previewed, Error> {
    let Request { plan, selector, route, saved, is_confirmed } = request;
    let reads = async {
        let target =
            Target::resolve(selector.clone(), &plan.cluster, plan.kind, route, &session.host)
                .await?;
        report.set_target(&target);
        Box::pin(refuse_a_slip(&target, selector, &session.host)).await?;
        let mut context = Context::new(target, plan, None);
        context.run.approved = saved.map(|saved| saved.approved_set(&context.run.target));
        context.run.is_attended = !is_confirmed;
        let (run, mut steps, mut items) = (&context.run, context.steps(plan), Vec::new());
        let mut previews = steps.preview(run).await?;
        if !is_confirmed {
            run.look_for_protection(&mut previews, |_| true).await?;
            items.extend(previews.iter().flat_map(|it| &it.items).map(ApprovedItem::from));
        }
        let is_covered = run.check_saved_plan(&mut previews).await;
        let unread =
            previews.iter().flat_map(|it| &it.items).find(|item| item.status == Status::Unread);
        let unread = unread.map(|item| format!("{}: {}", item.subject.id, item.reason));
        report.set_preview(previews);
        run.check_blast_radius().and(is_covered)?;
        Ok(Previewed { context, steps, unread, items })
    };
    session.read("preview", plan.defaults, Box::pin(reads)).await
}
