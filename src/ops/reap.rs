//! Finds the clusters that `reap` is to take, and gives each an ordinary run, side by side.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;

use super::apply::apply;
use super::error::Error;
use super::regions::{InRegions, Regions, read_regions};
use super::request::Request;
use super::session::Session;
use crate::actions::Plan;
use crate::aws::{Aws, Cluster, ClusterState, Login, flattened};
use crate::clock::has_lasted;
use crate::cluster::{ClusterSelector, Host, Pin, Route, TargetError, evidence};
use crate::engine::{Fault, Unread};
use crate::item::Status;
use crate::leftovers::{self, Survey};
use crate::plan::{Account, ClusterName, ClusterRef, ClusterSpec, PlanKind, Region, Vpc};
use crate::report::{Command, Reaped, Report};
use crate::words::{counted, span};

/// What [`reap`] is asked to do.
pub struct Reap<'a> {
    /// The plan for each cluster. What its `[cluster]` says fills in for `login` and `regions`.
    pub plan: &'a Plan,
    /// Whose credentials to use.
    pub login: Login,
    /// Where to look.
    pub regions: Regions,
    /// Which clusters to take.
    pub clusters: Clusters,
    /// If it finds more than this, it takes none.
    pub max_clusters: usize,
    /// Whether it runs the plan, and does not only list the clusters.
    pub acts: bool,
    /// The words of the `apply` that does the same to one cluster, which `reap` would not find once it has gone.
    pub rerun: Vec<String>,
}

/// Which clusters [`reap`] takes.
pub enum Clusters {
    /// Those that EKS has.
    Tagged {
        /// A cluster must have all of them.
        tags: Vec<(String, String)>,
        /// The least time since its creation.
        older_than: Duration,
    },
    /// Those that EKS no longer knows, and that have left something.
    Deleted,
}

/// A cluster that has been found, and why it is skipped if it is.
struct Found {
    name: ClusterName,
    region: Region,
    created: Option<Timestamp>,
    /// For a deleted cluster, the one in which it has left evidence.
    vpc: Option<Vpc>,
    skipped: Option<String>,
    /// It is skipped, though it has left something that a run on it would remove.
    has_leftovers: bool,
}

/// Runs a plan on each cluster that fits, side by side. The report holds one of its own for each run.
pub async fn reap(session: &Session, mut request: Reap<'_>) -> Report {
    let mut report = Report::of_plan(Command::Reap, request.plan);
    // Each cluster's own report has them.
    report.steps.clear();
    // Each run checks that the request and the plan agree.
    let ClusterSpec { region, account, profile, .. } = request.plan.cluster.clone();
    if request.regions.named.is_empty() {
        request.regions.named.extend(region);
    }
    request.regions.account = request.regions.account.or(account);
    request.login.profile = request.login.profile.or(profile);
    let ended = Box::pin(request.run(session, &mut report)).await;
    session.conclude(report, ended)
}

impl Reap<'_> {
    /// Refuses a plan that must not be run on clusters that nobody has named. [`reap`] does this first.
    ///
    /// # Errors
    ///
    /// If the plan is pinned to one cluster, or would do too much to a deleted one.
    pub fn check(&self) -> Result<(), Error> {
        let (plan, are_deleted) = (self.plan, matches!(self.clusters, Clusters::Deleted));
        let refuse = |fault: &str, help| {
            Err(TargetError::usage(format!("{} {fault}", plan.name), help).into())
        };
        if plan.cluster.name.is_some() || plan.cluster.vpc.is_some() {
            refuse(
                "is pinned to one cluster",
                "remove `name` and `vpc` from its [cluster], or use `apply`",
            )
        } else if are_deleted && plan.kind != PlanKind::Live {
            refuse("is a teardown plan", "--deleted takes a live plan, such as `orphans`")
        } else if are_deleted && plan.graph.node_weights().any(|step| !step.action.also.is_empty())
        {
            refuse(
                "has `also`, and --deleted never deletes data under a name that nobody has chosen",
                "remove `also`, or give each cluster to `apply`",
            )
        } else {
            Ok(())
        }
    }

    async fn run(&self, session: &Session, report: &mut Report) -> Result<(), Error> {
        self.check()?;
        let finding = self.find(&session.host, report);
        let (account, found, unread) = session.read("reap", self.plan.defaults, finding).await?;
        report.now = session.host.clock.now();
        report.reaped = found.iter().map(Found::listed).collect();
        report.has_skipped_leftovers = self.acts && found.iter().any(|it| it.has_leftovers);

        let taken: BTreeSet<_> = found
            .iter()
            .filter(|it| it.skipped.is_none())
            .map(|it| (&it.name, &it.region))
            .collect();
        if taken.len() > self.max_clusters {
            let names: Vec<_> = taken.iter().map(|(name, _)| name.as_str()).collect();
            return Err(TargetError::refused(
                format!(
                    "{} would be reaped, and --max-clusters is {}: {}",
                    counted(names.len(), "cluster"),
                    self.max_clusters,
                    names.join(", ")
                ),
                "check that each of them is to go, then raise --max-clusters",
            )
            .into());
        }
        let has_regions = taken.iter().map(|(_, region)| region).collect::<BTreeSet<_>>().len() > 1;
        let runs = found.iter().map(async |it| {
            if !self.acts || it.skipped.is_some() {
                return None;
            }
            let region = has_regions.then(|| it.region.to_string());
            let name = [region, Some(it.name.to_string()), it.vpc.as_ref().map(Vpc::to_string)];
            let session = session.beside(name.into_iter().flatten().collect::<Vec<_>>().join("/"));
            Some(self.apply(&session, it, &account).await)
        });
        for (run, listed) in join_all(runs).await.into_iter().zip(&mut report.reaped) {
            listed.report = run;
        }
        if unread.is_empty() {
            return Ok(());
        }
        let help = "mend the cause, or name the regions with --region";
        Err(TargetError::unverified(format!("could not look in {}", unread.join("; ")), help)
            .into())
    }

    /// Also says which regions it could not read. One that is denied must not hide the others.
    async fn find(
        &self,
        host: &Host,
        report: &mut Report,
    ) -> Result<(Account, Vec<Found>, Vec<String>), Error> {
        let (account, regions) = self.regions.resolve(host, &self.login).await?;
        report.set_scanned(&account, &regions);
        let read = async |aws: &Aws, region: &Region, unread: &Unread| match &self.clusters {
            Clusters::Tagged { tags, older_than } => {
                tagged(aws, region, tags, *older_than, host).await
            }
            Clusters::Deleted => deleted(aws, region, (&account, &self.login), unread).await,
        };
        let InRegions { found, unread, failures } =
            read_regions(&regions, host, &self.login, read).await;
        report.add_unread(&unread);
        Ok((account, found, failures))
    }

    async fn apply(&self, session: &Session, it: &Found, account: &Account) -> Report {
        let spec = ClusterSpec {
            name: Some(ClusterRef { name: it.name.clone(), region: None, account: None }),
            region: Some(it.region.clone()),
            account: Some(account.clone()),
            vpc: it.vpc.clone(),
            ..ClusterSpec::default()
        };
        let selector = match ClusterSelector::new(&spec, &self.plan.cluster, self.login.clone()) {
            Ok(selector) => selector,
            Err(error) => {
                return session
                    .conclude(Report::of_plan(Command::Apply, self.plan), Err(error.into()));
            }
        };
        // One that has taken its name since the listing would be young, or alive.
        let pin = Some(Pin { created: it.created, was_reviewed: false });
        let request = Request::new(self.plan, ClusterSelector { pin, ..selector }, Route::Direct);
        let rerun = self.rerun.iter().cloned().chain(self.login.flags()).collect();
        apply(session, &Request { is_confirmed: true, rerun, ..request }).await
    }
}

async fn tagged(
    aws: &Aws,
    region: &Region,
    tags: &[(String, String)],
    older_than: Duration,
    host: &Host,
) -> Result<Vec<Found>, Fault> {
    let names: BTreeSet<ClusterName> =
        aws.cluster_names().await?.iter().filter_map(|name| name.parse().ok()).collect();
    let mut clusters = flattened(names.iter().map(|name| aws.cluster(name))).await?;
    clusters.retain(|it| tags.iter().all(|(key, value)| it.tags.get(key) == Some(value)));
    let found = |Cluster { name, created, state, .. }| {
        let skipped = match state {
            _ if !has_lasted(created, older_than, host.clock.now().aws) => {
                Some(format!("it is younger than {}", span(older_than)))
            }
            ClusterState::Other(status) => Some(format!("EKS reports it as {status}")),
            _ => None,
        };
        Found {
            name,
            region: region.clone(),
            created: Some(created),
            vpc: None,
            skipped,
            has_leftovers: false,
        }
    };
    Ok(clusters.into_iter().map(found).collect())
}

/// Nobody has named these, so each is taken only in a VPC where AWS's own tag shows that it was EKS's.
async fn deleted(
    aws: &Aws,
    region: &Region,
    (account, login): (&Account, &Login),
    unread: &Unread,
) -> Result<Vec<Found>, Fault> {
    let mut surveys = leftovers::scan(aws, region, unread).await?;
    surveys.retain(|it| it.items.iter().any(|item| item.status != Status::Kept));
    flattened(surveys.iter().map(async |survey| {
        let Survey { scope, vpcs, .. } = survey;
        let proven = evidence(aws, scope).await?;
        let found = |vpc, skipped| Found {
            name: scope.cluster.name.clone(),
            region: region.clone(),
            created: None,
            vpc,
            skipped,
            has_leftovers: false,
        };
        let mut all: Vec<_> =
            proven.iter().filter_map(|vpc| Some(found(Some(vpc.parse().ok()?), None))).collect();
        let unproven: Vec<_> = vpcs
            .iter()
            .chain(scope.facts.borrow().alive.keys())
            .filter(|vpc| !proven.contains(*vpc))
            .cloned()
            .collect();
        if all.is_empty() || !unproven.is_empty() {
            let place = if unproven.is_empty() {
                String::new()
            } else {
                format!(" in {}", unproven.join(", "))
            };
            let is_unreaped = all.is_empty() || vpcs.iter().any(|vpc| !proven.contains(vpc));
            let command = survey.command(account, login).filter(|_| is_unreaped);
            let next = command
                .as_ref()
                .map_or("`lastout scan` lists what carries its name".to_owned(), |it| {
                    format!("if it is to go: `{it}`")
                });
            let why = format!("nothing{place} shows that it was EKS's; {next}");
            all.push(Found { has_leftovers: command.is_some(), ..found(None, Some(why)) });
        }
        Ok(all)
    }))
    .await
}

impl Found {
    fn listed(&self) -> Reaped {
        Reaped {
            cluster: self.name.to_string(),
            region: self.region.to_string(),
            created: self.created,
            skipped: self.skipped.clone(),
            report: None,
        }
    }
}
