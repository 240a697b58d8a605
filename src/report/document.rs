//! The result of a command. Serialised, this is the JSON document, so fields are only ever added.

use std::fmt::Display;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::diagnosis::Diagnosis;
use crate::clock::Now;
use crate::cluster::ClusterAccess;
use crate::plan::PlanKind;

pub const VERSION: u32 = 1;

/// Within version 1, fields and values are only ever added.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(title = "lastout report")]
pub struct Report {
    #[schemars(extend("const" = VERSION))]
    pub version: u32,
    pub command: Command,
    /// Nothing is left that the command is responsible for. For `plan`: there is nothing to do.
    pub clean: bool,
    #[schemars(extend("enum" = [0, 1, 2, 3, 130, 143]))]
    pub exit_code: u8,
    /// One sentence, for people.
    pub summary: String,
    pub target: Option<Target>,
    /// From `scan` and `reap`.
    pub scanned: Option<Scanned>,
    pub plan: Option<Plan>,
    pub steps: Vec<Step>,
    /// From `verify` and `scan`.
    pub clusters: Vec<Cluster>,
    /// From `reap`. The totals count the items of its runs.
    pub reaped: Vec<Reaped>,
    /// From `explain`.
    pub machines: Vec<Diagnosis>,
    /// From a teardown and from `verify`. Nothing in it counts among the totals.
    pub vpc: Option<Vpc>,
    /// What was not looked at, outside any step.
    pub warnings: Vec<String>,
    /// The custom resources that went without their operator's clean-up. What each stood for may remain outside the cluster.
    pub outside: Vec<String>,
    pub totals: Totals,
    /// What ended the command early.
    pub error: Option<Problem>,
    /// For a run that has not ended well.
    pub advice: Option<Advice>,
    /// What an informational read has failed to show.
    #[serde(skip)]
    pub unread: Vec<String>,
    /// A `reap` with `--yes` has had to leave what a deleted cluster has left.
    #[serde(skip)]
    pub has_skipped_leftovers: bool,
    /// Its preview is on standard error already.
    #[serde(skip)]
    pub was_shown: bool,
    /// What ages are counted up to.
    #[serde(skip)]
    pub now: Now,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    Plan,
    Apply,
    Validate,
    Verify,
    Scan,
    Thaw,
    Watch,
    Explain,
    Reap,
    // The command line could not be read.
    Unknown,
}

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

#[derive(Debug, Serialize, JsonSchema)]
pub struct Scanned {
    pub account: String,
    pub regions: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Plan {
    pub name: String,
    pub kind: PlanKind,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Step {
    pub name: String,
    pub action: &'static str,
    pub after: Vec<String>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Planned,
    Done,
    Failed,
    Blocked,
    Stopped,
    // The next pass of `watch` takes it up.
    Waiting,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Cluster {
    #[serde(rename = "cluster")]
    pub name: String,
    pub region: String,
    pub items: Vec<Item>,
    /// What would remove the items that remain.
    pub command: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Reaped {
    pub cluster: String,
    pub region: String,
    /// RFC 3339. Null for a deleted cluster.
    #[schemars(with = "Option<String>")]
    pub created: Option<Timestamp>,
    /// Why it is left alone.
    pub skipped: Option<String>,
    /// Of its run, as `apply` would give it.
    pub report: Option<Report>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Advice {
    /// One for each step that has failed.
    pub causes: Vec<String>,
    /// What the cluster is left like.
    pub state: String,
    /// The command that goes on from there.
    pub rerun: String,
    /// The command that undoes the freeze and the marks.
    pub thaw: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Vpc {
    pub id: String,
    /// What others keep in it, which AWS wants gone before it deletes the VPC.
    pub holders: Vec<Holder>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Holder {
    pub maker: String,
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Item {
    pub id: String,
    pub kind: String,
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
    /// It is kept only because it is not in the cluster's VPC.
    #[serde(skip)]
    pub is_in_other_vpc: bool,
    /// It is kept, though it is the cluster's: data, or a leftover that lastout only names.
    #[serde(skip)]
    pub is_left_on_purpose: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Done,
    Remaining,
    Blocked,
    Kept,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Totals {
    /// Instances among `done`.
    pub terminated: usize,
    pub done: usize,
    /// Blocked items too.
    pub remaining: usize,
    pub blocked: usize,
    pub kept: usize,
}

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
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        let of_steps = self.all_steps().flat_map(|step| &step.items);
        of_steps.chain(self.clusters.iter().flat_map(|cluster| &cluster.items))
    }

    pub fn has_run(&self) -> bool {
        self.runs().next().is_some()
            || self.steps.iter().any(|step| step.outcome != Outcome::Planned)
    }

    /// Those of `reap`.
    pub fn runs(&self) -> impl Iterator<Item = &Self> {
        self.reaped.iter().filter_map(|it| it.report.as_ref())
    }

    pub(crate) fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().chain(self.runs().flat_map(|run| &run.steps))
    }
}

impl Step {
    /// Whether it has failed itself, and the last look has not made that moot.
    pub fn has_failed_for_good(&self) -> bool {
        self.outcome == Outcome::Failed && !self.is_moot
    }

    /// Whether it keeps its run from being clean.
    pub fn fails_the_run(&self) -> bool {
        !matches!(self.outcome, Outcome::Planned | Outcome::Done) && !self.is_moot
    }

    /// For people, to whom "blocked" means something that stands in the way.
    pub fn outcome_in_words(&self) -> &'static str {
        if self.started || self.outcome == Outcome::Planned {
            self.outcome.name()
        } else {
            "not started"
        }
    }
}

impl Item {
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

/// So that it can be shown as any other error is.
impl miette::Diagnostic for Problem {
    fn code(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(&self.code))
    }

    fn help(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(self.help.as_ref()?))
    }
}
