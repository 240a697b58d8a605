//! The result of a command. Serialised, this is the JSON document, so fields are only ever added.
//!
//! Doc comments on these types and their serialised fields become the descriptions in the JSON
//! Schema. A plain comment stays out of it.

use std::collections::BTreeMap;
use std::fmt::Display;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::diagnosis::Diagnosis;
use crate::clock::Now;
use crate::cluster::ClusterAccess;
use crate::cost::Cost;
use crate::labels::Labels;
use crate::plan::PlanKind;

/// The version of the JSON report and of the journal.
pub const VERSION: u32 = 1;

// The result of one command, from which every output format is rendered.
/// Within version 1, fields and values are only ever added.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(title = "lastout report")]
pub struct Report {
    /// The version of this format.
    #[schemars(extend("const" = VERSION))]
    pub version: u32,
    /// The command that this is the result of.
    pub command: Command,
    /// Nothing is left that the command is responsible for. For `plan`: there is nothing to do.
    pub clean: bool,
    /// What the process exits with.
    #[schemars(extend("enum" = [0, 1, 2, 3, 130, 143]))]
    pub exit_code: u8,
    /// One sentence, for people.
    pub summary: String,
    /// The cluster that the command was for, once it is known.
    pub target: Option<Target>,
    /// From `scan` and `reap`.
    pub scanned: Option<Scanned>,
    /// The plan that was compiled, if the command has one.
    pub plan: Option<Plan>,
    /// From `destroy`.
    pub terraform: Option<Terraform>,
    /// The plan's steps, each after those that it waits for.
    pub steps: Vec<Step>,
    /// From `verify` and `scan`.
    pub clusters: Vec<Cluster>,
    /// From `reap`. The totals count the items of its runs.
    pub reaped: Vec<Reaped>,
    /// From `explain`.
    pub machines: Vec<Diagnosis>,
    /// The stuck namespaces, with the same fields as `machines`. After a run, also those that it has freed.
    pub namespaces: Vec<Diagnosis>,
    /// From a teardown and from `verify`. Nothing in it counts among the totals.
    pub vpc: Option<Vpc>,
    /// What was not looked at, outside any step.
    pub warnings: Vec<String>,
    /// The custom resources that no operator has finalized. What each stands for may remain outside the cluster.
    pub outside: Vec<Outside>,
    /// How many items have each status, and what they bill.
    pub totals: Totals,
    /// What ended the command early.
    pub error: Option<Problem>,
    /// For a run that has not ended well.
    pub advice: Option<Advice>,
    /// The things that informational reads have failed to show. The summary names them.
    #[serde(skip)]
    pub unread: Vec<String>,
    /// Whether `reap` has skipped a cluster that it may have had to take, and so fails.
    #[serde(skip)]
    pub has_skipped_work: bool,
    /// Whether the preview has already been shown, so that text need not repeat it after an error.
    #[serde(skip)]
    pub was_shown: bool,
    /// The time up to which ages are counted.
    #[serde(skip)]
    pub now: Now,
}

/// The command that a report is the result of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "a doc comment on a variant would change the schema")]
pub enum Command {
    Plan,
    Apply,
    Validate,
    Verify,
    Scan,
    Thaw,
    Wake,
    Watch,
    Explain,
    Reap,
    Destroy,
    // The command line could not be read.
    #[default]
    Unknown,
}

// The cluster that a command was for.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Target {
    pub cluster: String,
    pub region: String,
    pub account: String,
    /// At the start. Bypassed is active, with Kubernetes left out.
    pub state: ClusterAccess,
    /// If EKS does not know the cluster, the names that it may be a slip for.
    pub near_misses: Vec<String>,
}

// The account and regions that were searched for clusters.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Scanned {
    /// The first of `accounts`.
    pub account: String,
    /// Several only if `scan` was given several roles.
    pub accounts: Vec<String>,
    pub regions: Vec<String>,
    /// Whether the running clusters are listed too.
    pub live: bool,
}

// The name and kind of the plan.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Plan {
    pub name: String,
    pub kind: PlanKind,
}

// The program and the state that `destroy` works with.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Terraform {
    /// The name and version, as in `OpenTofu v1.11.5`.
    pub program: String,
    /// Of the root module.
    pub folder: String,
    pub workspace: String,
    /// The state's other clusters. If it has any, only what depends on this one is destroyed.
    pub other_clusters: Vec<String>,
}

// One step of the plan, with its items and its outcome.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Step {
    pub name: String,
    pub action: &'static str,
    pub after: Vec<String>,
    /// From `destroy`: 1 and 3 are lastout's, and 2 and 4 are Terraform's.
    pub stage: Option<u8>,
    /// By the compiler.
    pub added: bool,
    /// Of a `run` step.
    pub command: Option<Vec<String>>,
    pub check: Option<Vec<String>>,
    pub outcome: Outcome,
    /// False for one that is planned or blocked, or was stopped before its turn.
    pub started: bool,
    /// Why it failed, or the step that blocked it.
    pub cause: Option<String>,
    pub seconds: Option<f64>,
    pub items: Vec<Item>,
    pub warnings: Vec<String>,
    /// It did not end well, but the run's last look has found nothing of its work left, so it does not fail the run.
    #[serde(rename = "moot")]
    pub is_moot: bool,
}

/// How a step has ended, or `planned` if it has not run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "a doc comment on a variant would change the schema")]
pub enum Outcome {
    #[default]
    Planned,
    Done,
    Failed,
    Blocked,
    Stopped,
    // The next pass of `watch` takes it up.
    Waiting,
}

// What a survey has found of one cluster in AWS.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Cluster {
    #[serde(rename = "cluster")]
    pub name: String,
    pub region: String,
    pub account: String,
    /// From `scan --live`: EKS has it. Its items are all that it bills for, and are all kept.
    pub live: bool,
    /// RFC 3339. Of a live cluster.
    #[schemars(with = "Option<String>")]
    pub created: Option<Timestamp>,
    /// Of a live cluster.
    #[schemars(with = "BTreeMap<String, String>")]
    pub tags: Labels,
    /// What its items bill.
    #[serde(flatten, serialize_with = "priced")]
    #[schemars(with = "Priced")]
    pub cost: Cost,
    pub items: Vec<Item>,
    /// What would remove the items that remain.
    pub command: Option<String>,
    /// What would also remove the items that go only on request. That destroys their data.
    pub command_with_also: Option<String>,
    /// The `verify` that says why each item stays.
    #[serde(skip)]
    pub verify: String,
}

// One cluster that `reap` has found, and what it did about it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Reaped {
    pub cluster: String,
    pub region: String,
    /// RFC 3339. Null for a deleted cluster.
    #[schemars(with = "Option<String>")]
    pub created: Option<Timestamp>,
    /// RFC 3339. By its tag, with `--expired`.
    #[schemars(with = "Option<String>")]
    pub expires: Option<Timestamp>,
    /// What it bills, if `reap` only lists. A run's report has the figures of its own.
    #[serde(flatten, serialize_with = "priced")]
    #[schemars(with = "Priced")]
    pub cost: Cost,
    /// Why it is left alone.
    pub skipped: Option<String>,
    /// It is left alone only until it expires, within a day.
    pub expires_soon: bool,
    /// Of its run, as `apply` would give it.
    pub report: Option<Report>,
}

// A custom resource, and what it stands for outside the cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Outside {
    /// The custom resource, as an item would name it.
    pub id: String,
    /// The ARN or other name of what it stands for, if it gives one.
    pub name: Option<String>,
}

// What to do after a run that has not ended well.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Advice {
    /// One for each step that has failed.
    pub causes: Vec<String>,
    /// What the cluster is left like.
    pub state: String,
    /// A command that has to come before the rerun.
    pub first: Option<String>,
    /// The command that goes on from there.
    pub rerun: String,
    /// The command that undoes the freeze and the marks, if that can still save anything.
    pub thaw: Option<String>,
    /// What that can still save.
    #[serde(skip)]
    pub thaw_label: &'static str,
}

// The cluster's VPC, and what stands in the way of deleting it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Vpc {
    pub id: String,
    /// What others keep in it, which AWS wants gone before it deletes the VPC.
    pub holders: Vec<Holder>,
}

// The things in the VPC that one maker has put there.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Holder {
    pub maker: String,
    pub items: Vec<Item>,
}

/// One thing that a step or a survey has found, such as an instance or a Kubernetes object.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Item {
    /// Its id in AWS, or a reference to the Kubernetes object.
    pub id: String,
    /// What sort of thing it is, such as `instance`.
    pub kind: String,
    /// For people: a few details that help to recognise it.
    pub about: String,
    /// RFC 3339.
    #[schemars(with = "Option<String>")]
    pub created: Option<Timestamp>,
    /// Its pool, node group or namespace, as in `pool default`.
    pub group: Option<String>,
    /// Removing it destroys data.
    pub data: bool,
    /// It is changed, not removed.
    pub change: bool,
    /// In a preview, remaining is what would go.
    pub status: Fate,
    /// For people: the next move, the thing awaited, or why it cannot or will not go.
    pub reason: String,
    /// What it bills.
    #[serde(flatten, serialize_with = "priced")]
    #[schemars(with = "Priced")]
    pub cost: Cost,
    /// Its tags in AWS.
    #[schemars(with = "BTreeMap<String, String>")]
    pub tags: Labels,
    /// The reason in a few words, for a list that gives its advice once for all items.
    #[serde(skip)]
    pub brief: Option<String>,
    /// The `--set` that would remove it, if it is kept and no later run could prove whose it is.
    #[serde(skip)]
    pub last_chance: Option<String>,
    /// Whether it is kept only because it is not in the cluster's VPC.
    #[serde(skip)]
    pub is_in_other_vpc: bool,
    /// Whether the last line must name it: data, a leftover that lastout only names, or what `thaw`
    /// cannot bring back.
    #[serde(skip)]
    pub is_left_on_purpose: bool,
}

// A cost, as the JSON has it.
#[derive(Serialize, JsonSchema)]
struct Priced {
    /// At the list prices that `totals.prices` names. Null if it bills nothing, or is not priced.
    usd_per_month: Option<f64>,
    /// How far the figure holds. `none` bills nothing, `unknown` has no price, and `partial` leaves such a thing out.
    price: Price,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Price {
    None,
    List,
    AtMost,
    Partial,
    Unknown,
}

fn priced<S: Serializer>(cost: &Cost, serializer: S) -> Result<S::Ok, S::Error> {
    let price = match (cost.usd(), cost.unpriced()) {
        (None, 0) => Price::None,
        (None, _) => Price::Unknown,
        (Some(_), 1..) => Price::Partial,
        _ if cost.is_upper_bound() => Price::AtMost,
        _ => Price::List,
    };
    Priced { usd_per_month: cost.usd(), price }.serialize(serializer)
}

fn in_dollars<S: Serializer>(cost: &Cost, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(cost.usd().unwrap_or_default())
}

/// What has become of an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "a doc comment on a variant would change the schema")]
pub enum Fate {
    Done,
    Remaining,
    Blocked,
    Kept,
}

// How many items have each status, and what they bill.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Totals {
    /// Instances among `done`.
    pub terminated: usize,
    pub done: usize,
    /// Blocked items too.
    pub remaining: usize,
    pub blocked: usize,
    pub kept: usize,
    /// What the priced items billed that are done. In a preview, those that would go.
    #[serde(serialize_with = "in_dollars")]
    #[schemars(with = "f64")]
    pub usd_per_month_removed: Cost,
    /// What all other priced items go on billing.
    #[serde(serialize_with = "in_dollars")]
    #[schemars(with = "f64")]
    pub usd_per_month_left: Cost,
    /// The things that bill, and are in neither sum for want of a price.
    pub unpriced: usize,
    /// The region and the date of the prices.
    pub prices: &'static str,
}

// An error, as the report carries it.
#[derive(Debug, Serialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub code: String,
    pub message: String,
    pub help: Option<String>,
    /// Each mistake in a plan.
    pub related: Vec<Problem>,
}

impl Report {
    /// Every item: of the steps, of the runs of `reap`, and of the surveyed clusters.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        let of_steps = self.all_steps().flat_map(|step| &step.items);
        of_steps.chain(self.clusters.iter().flat_map(|cluster| &cluster.items))
    }

    /// Whether any step has got past its preview, or `reap` has a report of a run.
    pub fn has_run(&self) -> bool {
        self.runs().next().is_some()
            || self.steps.iter().any(|step| step.outcome != Outcome::Planned)
    }

    /// The reports of the runs that `reap` has made, one for each cluster.
    pub fn runs(&self) -> impl Iterator<Item = &Self> {
        self.reaped.iter().filter_map(|it| it.report.as_ref())
    }

    pub(crate) fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().chain(self.runs().flat_map(|run| &run.steps))
    }
}

impl Step {
    /// Its items that have this status.
    pub(super) fn items_with(&self, status: Fate) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(move |item| item.status == status)
    }

    /// Whether it has failed itself, and the run's last read has not made that moot.
    pub fn has_failed_for_good(&self) -> bool {
        self.outcome == Outcome::Failed && !self.is_moot
    }

    /// Whether it keeps its run from being clean.
    pub fn fails_the_run(&self) -> bool {
        !matches!(self.outcome, Outcome::Planned | Outcome::Done) && !self.is_moot
    }

    /// The outcome for people. A step that never began is "not started", since to them "blocked"
    /// means that something stands in the way.
    pub fn outcome_in_words(&self) -> &'static str {
        if self.started || self.outcome == Outcome::Planned {
            self.outcome.name()
        } else {
            "not started"
        }
    }
}

impl Item {
    /// Whether it should go or change, and has not yet: it remains or is blocked.
    pub fn is_left(&self) -> bool {
        matches!(self.status, Fate::Remaining | Fate::Blocked)
    }
}

impl Outcome {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Planned => "planned",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::Stopped => "stopped",
            Self::Waiting => "waiting",
        }
    }
}

impl Problem {
    pub fn new(diagnostic: &dyn miette::Diagnostic) -> Self {
        Self {
            code: diagnostic.code().map_or_else(|| "lastout".to_owned(), |code| code.to_string()),
            message: diagnostic.to_string(),
            help: diagnostic.help().map(|help| help.to_string()),
            related: diagnostic.related().into_iter().flatten().map(Self::new).collect(),
        }
    }
}

/// Lets a problem be shown as any other error is.
impl miette::Diagnostic for Problem {
    fn code(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(&self.code))
    }

    fn help(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(self.help.as_ref()?))
    }
}
