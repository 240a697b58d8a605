//! `lastout plan`, which is also the first half of `apply`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::actions::{Context, Plan};
use crate::cli::failure::Failure;
use crate::cli::flags::{AllFlag, ClusterFlags, GuardedPlan, NotFoundFlag, RouteFlags};
use crate::cli::not_found::refuse_a_slip;
use crate::cli::output::finish;
use crate::cli::saved::Saved;
use crate::cli::session::Session;
use crate::cli::terminal;
use crate::cluster::{Route, Target, TargetError, Wanted};
use crate::engine::{Fault, Status};
use crate::report::{Command, Format, Report};
use crate::run::{Reviewed, Steps};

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

    fn plan(&self, report: &mut Report) -> Result<(), Failure> {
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
        let (wanted, route) =
            (self.not_found.apply(self.cluster.wanted(&plan.cluster)?), &self.route.route(plan)?);
        terminal::run(None, async |session| {
            let saved = review(session, Request::new(plan, wanted, route), report).await?;
            Ok(self.out.as_ref().map_or(Ok(()), |path| saved.write(path))?)
        })
    }
}

/// A plan, and the cluster that it is to meet.
#[derive(Clone)]
pub struct Request<'a> {
    pub plan: &'a Plan,
    pub wanted: Wanted,
    pub route: &'a Route,
    pub saved: Option<&'a Saved>,
    /// Or somebody has yet to approve it, and the preview looks harder.
    pub is_confirmed: bool,
}

impl<'a> Request<'a> {
    pub fn new(plan: &'a Plan, wanted: Wanted, route: &'a Route) -> Self {
        Self { plan, wanted, route, saved: None, is_confirmed: false }
    }
}

pub struct Previewed {
    pub context: Context,
    pub steps: Steps,
    /// A read that has failed, so that the preview is not whole.
    unread: Option<String>,
    /// Empty if nobody is to approve them.
    items: Vec<Reviewed>,
}

/// A preview that is whole, and so can be saved.
pub async fn review(
    session: &Session,
    request: Request<'_>,
    report: &mut Report,
) -> Result<Saved, Failure> {
    let Previewed { context, items, unread, .. } = preview(session, &request, report).await?;
    unread.map_or(Ok(()), |why| Err(Fault::permanent(why)))?;
    Ok(Saved::new(request.plan, &request.wanted, request.route, &context.run().target, items))
}

/// Pins the target, makes every read that the plan needs, and applies the guards. It writes nothing.
pub async fn preview(
    session: &Session,
    request: &Request<'_>,
    report: &mut Report,
) -> Result<Previewed, Failure> {
    let Request { plan, wanted, route, saved, is_confirmed } = request;
    let reads = async {
        let target =
            Target::resolve(wanted.clone(), &plan.cluster, plan.kind, route, &session.host).await?;
        report.set_target(&target);
        Box::pin(refuse_a_slip(&target, wanted, &session.host)).await?;
        let ceiling = saved.map(|saved| saved.ceiling_for(&target));
        let context = Context::new(target, plan, ceiling, None);
        let (run, mut steps, mut items) = (context.run(), context.steps(plan), Vec::new());
        let mut previews = if *is_confirmed {
            run.preview_briefly(&mut steps.dag).await?
        } else {
            run.preview(&mut steps.dag).await?
        };
        if !is_confirmed {
            run.look_for_protection(&mut previews, |_| true).await?;
            items.extend(previews.iter().flat_map(|it| &it.items).map(Reviewed::from));
        }
        let is_covered = run.check_ceiling(&mut previews).await;
        let unread =
            previews.iter().flat_map(|it| &it.items).find(|item| item.status == Status::Unread);
        let unread = unread.map(|item| format!("{}: {}", item.subject.id, item.reason));
        report.set_preview(previews);
        run.check_reach().and(is_covered)?;
        Ok(Previewed { context, steps, unread, items })
    };
    session.look("preview", plan.defaults, Box::pin(reads)).await
}
