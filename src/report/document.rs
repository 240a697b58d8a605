//! The result of a command. Serialised, this is the JSON document, so fields are only ever added.

use jiff::Timestamp;
use serde::Serialize;

use crate::clock::Now;
use crate::machine::Diagnosis;
use crate::target::Standing;

pub const VERSION: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Report {
    pub version: u32,
    pub command: Command,
    /// Nothing is left that the command is responsible for.
    pub clean: bool,
    pub exit_code: u8,
    pub summary: String,
    pub target: Option<Target>,
    pub scanned: Option<Scanned>,
    pub plan: Option<Plan>,
    pub steps: Vec<Step>,
    /// From `verify` and `scan`.
    pub clusters: Vec<Cluster>,
    /// From `explain`.
    pub machines: Vec<Diagnosis>,
    pub totals: Totals,
    pub error: Option<Problem>,
    /// Its preview is on standard error already.
    #[serde(skip)]
    pub was_shown: bool,
    /// What ages are counted up to.
    #[serde(skip)]
    pub now: Now,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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
    /// The command line could not be read.
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Target {
    pub cluster: String,
    pub region: String,
    pub account: String,
    pub state: Standing,
    /// If EKS does not know the cluster, the names that it may be a slip for.
    pub near_misses: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Scanned {
    pub account: String,
    pub regions: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Plan {
    pub name: String,
    pub kind: &'static str,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub name: String,
    pub action: &'static str,
    pub after: Vec<String>,
    pub added: bool,
    pub outcome: Outcome,
    /// Why it failed, or the step that blocked it.
    pub cause: Option<String>,
    pub seconds: Option<f64>,
    pub items: Vec<Item>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Planned,
    Done,
    Failed,
    Blocked,
    Stopped,
    /// The next pass of `watch` takes it up.
    Waiting,
}

#[derive(Debug, Serialize)]
pub struct Cluster {
    #[serde(rename = "cluster")]
    pub name: String,
    pub region: String,
    pub items: Vec<Item>,
    /// What would remove the items that remain.
    pub command: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Item {
    pub id: String,
    pub kind: String,
    pub about: String,
    pub created: Option<Timestamp>,
    /// It is changed, not removed.
    pub change: bool,
    pub status: Fate,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Done,
    Remaining,
    Blocked,
    Kept,
}

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    /// Instances among `done`.
    pub terminated: usize,
    pub done: usize,
    /// Blocked items too.
    pub remaining: usize,
    pub blocked: usize,
    pub kept: usize,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    pub code: String,
    pub message: String,
    pub help: Option<String>,
    /// Each mistake in a plan.
    pub related: Vec<Problem>,
}

impl Report {
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        let of_steps = self.steps.iter().flat_map(|step| &step.items);
        of_steps.chain(self.clusters.iter().flat_map(|cluster| &cluster.items))
    }

    pub fn has_run(&self) -> bool {
        self.steps.iter().any(|step| step.outcome != Outcome::Planned)
    }
}

impl Item {
    pub fn is_left(&self) -> bool {
        matches!(self.status, Fate::Remaining | Fate::Blocked)
    }
}

impl Outcome {
    pub fn name(self) -> &'static str {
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
