//! `lastout reap`: its flags, and what it refuses outright. The work is in `reaper`.

use std::process::ExitCode;
use std::time::Duration;

use crate::actions::Plan;
use crate::aws::Login;
use crate::cli::failure::Error;
use crate::cli::flags::{AccountFlag, LoginFlags, OutputFlags, PlanArg, RegionFlags, require_tags};
use crate::cli::output::finish;
use crate::cli::reaper::{Clusters, Reaper};
use crate::cli::{flags, terminal};
use crate::cluster::TargetError;
use crate::plan::{ClusterSpec, PlanKind};
use crate::report::{Command, Report};

const EXAMPLES: &str = "\
Examples:
  lastout reap ephemeral --tag env=ci --older-than 8h          lists them
  lastout reap ephemeral --tag env=ci --older-than 8h --yes    tears them down, side by side
  lastout reap orphans --deleted --all-regions --yes           cleans up after deleted clusters";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    plan: PlanArg,
    /// Take each cluster that has this tag; if repeated, all of them
    #[arg(long, value_name = "KEY=VALUE", value_parser = tag, required_unless_present = "deleted")]
    tag: Vec<(String, String)>,
    /// Only those created at least this long ago, as in 8h
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    older_than: Option<Duration>,
    /// Take each deleted EKS cluster that has left something instead; for a live plan without `also`
    #[arg(long, conflicts_with_all = ["tag", "older_than"])]
    deleted: bool,
    /// Refuse to start if there are more
    #[arg(long, value_name = "N", default_value_t = 10)]
    max_clusters: usize,
    /// Run the plan on each. Without it, they are only listed
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    regions: RegionFlags,
    #[command(flatten)]
    login: LoginFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let mut report = Report { lists_all: self.output.list.all, ..Report::new(Command::Reap) };
        let ended = self.reap(&mut report);
        finish(report, ended, self.output.result.format)
    }

    fn reap(&self, report: &mut Report) -> Result<(), Error> {
        let plan = &require_tags(self.plan.load(report)?, "--tag", &self.tag)?;
        // Each cluster's own report has them.
        report.steps.clear();
        self.refuse_unless_fit(plan)?;

        // Each run checks that the flags and the plan agree.
        let (ClusterSpec { region, account, profile, .. }, login) =
            (plan.cluster.clone(), self.login.login());
        let RegionFlags { region: named, all_regions, account: flag } = &self.regions;
        let regions = RegionFlags {
            region: if named.is_empty() { Vec::from_iter(region) } else { named.clone() },
            all_regions: *all_regions,
            account: AccountFlag { account: flag.account.clone().or(account) },
        };
        let clusters = if self.deleted {
            Clusters::Deleted
        } else {
            Clusters::Tagged {
                tags: self.tag.clone(),
                older_than: self.older_than.unwrap_or_default(),
            }
        };
        let login = Login { profile: login.profile.or(profile), ..login };
        let sets = self.plan.set.set.iter().map(|line| format!("--set={line}"));
        let tags = self.tag.iter().map(|(key, value)| format!("--require-tag={key}={value}"));
        let rerun = ["lastout", "apply", "--yes"]
            .map(str::to_owned)
            .into_iter()
            .chain(self.plan.plan.clone())
            .chain(sets)
            .chain(tags)
            .chain(login.flags())
            .collect();
        let reaper = Reaper {
            rerun,
            plan,
            login,
            regions,
            clusters,
            max_clusters: self.max_clusters,
            acts: self.yes,
        };
        terminal::run(self.output.events.as_deref(), async |session| {
            Box::pin(reaper.run(session, |name| session.beside(name), report)).await
        })
    }

    fn refuse_unless_fit(&self, plan: &Plan) -> Result<(), TargetError> {
        let refuse =
            |fault: &str, help| Err(TargetError::usage(format!("{} {fault}", plan.name), help));
        if plan.cluster.name.is_some() || plan.cluster.vpc.is_some() {
            refuse(
                "is pinned to one cluster",
                "remove `name` and `vpc` from its [cluster], or use `apply`",
            )
        } else if self.deleted && plan.kind != PlanKind::Live {
            refuse("is a teardown plan", "--deleted takes a live plan, such as `orphans`")
        } else if self.deleted && plan.graph.node_weights().any(|step| !step.action.also.is_empty())
        {
            refuse(
                "has `also`, and --deleted never deletes data under a name that nobody has chosen",
                "remove `also`, or give each cluster to `apply`",
            )
        } else {
            Ok(())
        }
    }
}

/// A blank value is what an unset variable leaves.
fn tag(text: &str) -> Result<(String, String), &'static str> {
    let is_whole =
        |(key, value): &(String, String)| !key.trim().is_empty() && !value.trim().is_empty();
    flags::tag(text).ok().filter(is_whole).ok_or("write a tag with its value, as in env=ci")
}
