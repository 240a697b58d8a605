//! Finds the clusters that `reap` is to take, and gives each an ordinary run, side by side.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;

use super::commands::apply::apply;
use super::commands::plan::Request;
use super::failure::Error;
use super::flags::RegionFlags;
use super::regions::{InRegions, read_regions};
use super::session::Session;
use crate::actions::Plan;
use crate::aws::{Aws, Cluster, ClusterState, Login, flattened};
use crate::clock::has_lasted;
use crate::cluster::{ClusterSelector, Host, Pin, Route, TargetError, evidence};
use crate::engine::{Fault, Unread};
use crate::item::Status;
use crate::leftovers::{self, Survey};
use crate::plan::{Account, ClusterName, ClusterRef, ClusterSpec, Region, Vpc};
use crate::report::{Command, Problem, Reaped, Report};
use crate::words::{counted, span};

pub struct Reaper<'a> {
    pub plan: &'a Plan,
    pub login: Login,
    pub regions: RegionFlags,
    pub clusters: Clusters,
    pub max_clusters: usize,
    /// Whether it runs the plan, and does not only list the clusters.
    pub acts: bool,
    /// The words of the `apply` that does the same to one cluster. `reap` would not find one that has gone.
    pub rerun: Vec<String>,
}

pub enum Clusters {
    Tagged { tags: Vec<(String, String)>, older_than: Duration },
    Deleted,
}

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

impl Reaper<'_> {
    /// `beside` makes the session of each run, from the name that its steps are shown under.
    pub async fn run(
        &self,
        session: &Session,
        beside: impl Fn(String) -> Session,
        report: &mut Report,
    ) -> Result<(), Error> {
        let finding = Box::pin(self.find(&session.host, report));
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
            let session = beside(name.into_iter().flatten().collect::<Vec<_>>().join("/"));
            Some(Box::pin(self.reap(session, it, &account, report)).await)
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

    async fn reap(
        &self,
        session: Session,
        it: &Found,
        account: &Account,
        whole: &Report,
    ) -> Report {
        let (invocation, lists_all) = (self.rerun.clone(), whole.lists_all);
        let mut report = Report { invocation, lists_all, ..Report::new(Command::Apply) };
        report.set_plan(self.plan);
        let spec = ClusterSpec {
            name: Some(ClusterRef { name: it.name.clone(), region: None, account: None }),
            region: Some(it.region.clone()),
            account: Some(account.clone()),
            vpc: it.vpc.clone(),
            ..ClusterSpec::default()
        };
        let run = async {
            // One that has taken its name since the listing would be young, or alive.
            let pin = Some(Pin { created: it.created, was_reviewed: false });
            let selector = ClusterSelector {
                pin,
                ..ClusterSelector::from(&spec, &self.plan.cluster, self.login.clone())?
            };
            let request =
                Request { is_confirmed: true, ..Request::new(self.plan, selector, &Route::Direct) };
            apply(&session, &request, &mut report).await
        };
        let ended = run.await;
        report.conclude(
            session.end(ended).err().map(|failure| (Problem::new(&failure), failure.exit_code())),
        );
        report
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
