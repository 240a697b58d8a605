//! One command for lastout, and how it has ended.

use std::rc::Rc;
use std::time::Duration;

use lastout::{Outcome, Report};

use crate::judge::{Review, Write};
use crate::model::seconds;

pub const INTERVAL: Duration = seconds(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verb {
    #[default]
    Apply,
    Plan,
    Watch,
    Thaw,
    /// By the tag `env=ci`, or for a live plan that has no drain, `--deleted`.
    Reap,
}

#[derive(Clone, Default)]
pub struct Command {
    pub verb: Verb,
    /// A shipped plan's name, or a plan's text.
    pub plan: String,
    /// From [`Simulation::review`].
    pub saved: Option<Rc<(String, Review)>>,
    /// Without `--yes`. The prompt is answered once the world's `at_prompt` is done.
    pub asks: bool,
    pub is_aws_only: bool,
    /// With the cluster's ARN and VPC, as in the commands that lastout prints.
    pub is_pinned: bool,
    pub own_node: Option<String>,
    /// The id of that Node's instance, which is all that tells it apart once Kubernetes is gone.
    pub asset_tag: Option<String>,
    /// It is killed when it has been resumed this often, wherever it then waits.
    pub dies_after: Option<usize>,
}

impl Command {
    pub fn new(verb: Verb, plan: &str) -> Self {
        Self { verb, plan: plan.to_owned(), ..Self::default() }
    }
}

pub struct Ended {
    pub run: usize,
    /// `None` if it was killed.
    pub report: Option<Report>,
    pub passes: Vec<Report>,
    pub writes: Vec<Write>,
    /// What `plan --out` would have written.
    pub saved: String,
}

impl Ended {
    /// `None` if it was killed.
    pub fn code(&self) -> Option<u8> {
        self.report.as_ref().map(|report| report.exit_code)
    }

    /// What its report blames: the error, the failed steps' causes, and the items that those have left.
    pub fn culprits(&self) -> String {
        let Some(report) = &self.report else { return String::new() };
        let failed = report.steps.iter().filter(|step| step.outcome == Outcome::Failed);
        let items = failed.clone().flat_map(|step| &step.items).filter(|item| item.is_left());
        let lines = items
            .map(|item| format!("{}: {}", item.id, item.reason))
            .chain(failed.filter_map(|step| step.cause.clone()));
        lines.chain(report.error.iter().map(|it| it.message.clone())).collect::<Vec<_>>().join("; ")
    }
}
