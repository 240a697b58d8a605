//! What the judge remembers: the promises that were broken, and what each run has done.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastout::Interrupt;
use tokio_util::sync::CancellationToken;

use super::terms::Terms;
use crate::model::Actor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// Promise 1, rule 2.
    GoneMeansSeenGone,
    /// Promise 2, rule 6.
    OnlyWhatIsProved,
    /// Promise 3, rule 5.
    PodsAndVolumesFirst,
    /// Promise 4, rule 1.
    KeptMeansKept,
    /// Promise 5.
    RunItAgain,
    /// Promise 6, rule 7.
    NoStall,
    /// Rule 3.
    GuardsHold,
    /// Rule 4.
    BrakesCountHarm,
    /// A saved plan is a ceiling.
    OnlyWhatWasReviewed,
    /// `iam-policy` has printed all that a run needs.
    PolicySuffices,
}

#[derive(Default)]
pub struct Judge {
    pub broken: Vec<(Promise, String)>,
    pub runs: Vec<RunRecord>,
    /// Objects that must see no write, as a report names them.
    pub untouchable: BTreeSet<String>,
    /// A run may fail if it names one of these.
    pub blockers: BTreeSet<String>,
    /// By balancer, the Service that is the only sign of its being the cluster's.
    pub known_only_by: BTreeMap<String, String>,
    pub is_backed_up: bool,
    /// The file and line of each ruling that has been given.
    pub rulings: BTreeSet<(&'static str, u32)>,
    /// Machines that may go or stay, as the timing has it.
    pub undecided: BTreeSet<String>,
    /// Nodes that somebody else has removed. Their pods are left to Kubernetes.
    pub erased: BTreeSet<String>,
    /// Since when each has been so, if it is.
    pub protected_since: Option<Duration>,
    pub untagged_since: Option<Duration>,
    pub namesake_since: Option<Duration>,
    pub thawed_at: Duration,
    /// By UID.
    pub born: BTreeMap<String, Duration>,
    /// Pods, and when their processes ended by themselves.
    pub stopped: Vec<(String, Duration)>,
    /// By id, when each thing began to go, and when the slow ones were gone.
    pub destroyed: BTreeMap<String, (Actor, Duration)>,
    pub ended: BTreeMap<String, Duration>,
    /// By Node.
    pub marked_at: BTreeMap<String, Duration>,
    /// Which actions, guards, brakes and faults have been met.
    pub reached: BTreeSet<String>,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct RunRecord {
    pub terms: Terms,
    pub started: Duration,
    pub is_over: bool,
    pub has_company: bool,
    pub had_api: bool,
    pub has_swept: bool,
    pub allowed: BTreeSet<String>,
    pub troubled_at: Option<Duration>,
    pub writes: Vec<Write>,
    pub terminated: BTreeSet<String>,
    pub called_kept: BTreeSet<String>,
    pub kill: CancellationToken,
    pub signals: Interrupt,
    pub signalled_at: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub name: String,
    pub at: Duration,
    pub was_accepted: bool,
    /// When the object or thing that it is aimed at was made, or last changed hands.
    pub subject_since: Option<Duration>,
}
