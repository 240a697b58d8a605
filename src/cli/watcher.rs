//! The loop of `watch`: a live plan, on repeat, for as long as its cluster lasts.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::failure::Error;
use super::session::Session;
use crate::actions::{Context, Plan};
use crate::aws::ClusterState;
use crate::cluster::{ClusterSelector, Route, Target, TargetError};
use crate::engine::{Class, Policy};
use crate::k8s::karpenter::{self, Installed};
use crate::report::{Command, Fate, Problem, Report};
use crate::words::span;

/// For the reads that open a pass. The next pass is their retry.
const LONGEST_LOOK: Duration = Duration::from_mins(2);

pub struct Watcher<'a> {
    pub session: &'a Session,
    pub plan: &'a Plan,
    pub selector: ClusterSelector,
    pub route: Route,
    pub interval: Duration,
    /// Or it only reports.
    pub acts: bool,
}

/// One that has ended.
pub struct WatchPass {
    pub report: Report,
    pub terminated: u64,
    pub failure: Option<Error>,
}

impl Watcher<'_> {
    /// Between the ends of two passes.
    pub fn longest_gap(&self) -> Duration {
        let longest_step = self.plan.graph.node_weights().map(|step| step.policy.timeout).max();
        self.interval + LONGEST_LOOK * 2 + longest_step.unwrap_or_default()
    }

    pub async fn run(&self, publish: impl Fn(WatchPass)) -> Result<(), Error> {
        let session = self.session;
        let mut context = self.read("watch", self.connect()).await?;
        let mode = if self.acts { "" } else { ", and only reporting, since --yes is not given" };
        let (cluster, interval) = (&self.selector.cluster, span(self.interval));
        session.front_end.note(&format!("Watching cluster {cluster} every {interval}{mode}.\n"));
        loop {
            let (next_pass, mut report) =
                (Instant::now() + self.interval, Report::new(Command::Watch));
            report.set_plan(self.plan);
            report.set_target(&context.run.target);
            let ended = match self.read("watch", outlook(&context.run.target)).await {
                Ok(Outlook::Same) => self.pass(&context, &mut report).await,
                Ok(Outlook::Changed) => self.read("watch", self.reconnect(&mut context)).await,
                Ok(Outlook::Over(cause)) => return Err(over(cause).into()),
                Err(failure) => Err(failure),
            };
            report.leave_out_kept();
            report.conclude(
                ended.as_ref().err().map(|failure| (Problem::new(failure), failure.exit_code())),
            );
            report.now = session.host.clock.now();
            let failure = ended.err().filter(|_| !session.is_interrupted());
            publish(WatchPass { report, terminated: context.drains.terminated.take(), failure });
            context.tidy();
            let rest = async {
                sleep_until(next_pass).await;
                Ok(())
            };
            session.unless_interrupted(rest).await?;
        }
    }

    async fn read<T>(
        &self,
        name: &str,
        reads: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let defaults = self.plan.defaults;
        let policy = Policy { timeout: defaults.timeout.min(LONGEST_LOOK), ..defaults };
        self.session.read(name, policy, Box::pin(reads)).await
    }

    async fn connect(&self) -> Result<Context, Error> {
        let Self { session, plan, selector, route, .. } = self;
        let target =
            Target::resolve(selector.clone(), &plan.cluster, plan.kind, route, &session.host)
                .await?;
        if target.api().is_none() {
            return Err(over(format!(
                "cluster {} is {}",
                selector.cluster,
                target.cluster_access().name()
            ))
            .into());
        }
        Ok(Context::new(target, plan, Some(self.interval)))
    }

    async fn reconnect(&self, context: &mut Context) -> Result<(), Error> {
        let renewed = self.connect().await?;
        // A namesake is left for the next pass to meet, which ends the watch.
        if renewed.run.target.scope.cluster.created == context.run.target.scope.cluster.created {
            *context = renewed;
        }
        Ok(())
    }

    /// An idle pass ends with its preview.
    async fn pass(&self, context: &Context, report: &mut Report) -> Result<(), Error> {
        let mut steps = context.steps(self.plan);
        let preview = async {
            report.set_preview(steps.preview(&context.run).await?);
            context.run.check_blast_radius()?;
            Ok(report.items().any(|item| item.status != Fate::Kept))
        };
        if self.read("preview", preview).await? && self.acts {
            let execution = self.session.execute(&context.run, steps).await;
            report.set_results(self.session.results(execution).await);
        }
        Ok(())
    }
}

/// What a pass found out about the cluster itself.
enum Outlook {
    Same,
    /// Karpenter's CRDs have changed.
    Changed,
    Over(String),
}

async fn outlook(target: &Target) -> Result<Outlook, Error> {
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
