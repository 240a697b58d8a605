//! The events of a run, which every renderer reads, and the report with which a step ends.

use std::rc::Rc;
use std::time::Duration;

use super::fault::Fault;
use crate::item::Item;

/// One piece of a step's progress.
#[derive(Clone, Debug)]
pub enum Event {
    /// A step has started.
    Started {
        /// The step's name.
        step: String,
        /// Its number in the running order and how many steps there are, if it is in the plan.
        place: Option<(usize, usize)>,
    },
    /// A step has made a pass.
    Observed {
        /// The step's name.
        step: String,
        /// The items that the pass has listed, without the kept ones.
        outstanding: Vec<Item>,
        /// How many of its items are done so far.
        done: usize,
        /// What the step is waiting for, apart from its items.
        awaited: Option<String>,
    },
    /// A write for an item is about to be sent for the first time.
    Acting {
        /// The step's name.
        step: String,
        /// The item, whose reason describes the write.
        item: Item,
    },
    /// A write is sent as soon as the listener returns.
    Writing {
        /// The step's name.
        step: String,
        /// The call's action and target.
        call: String,
    },
    /// A write has been answered, or has timed out.
    Wrote {
        /// The step's name.
        step: String,
        /// The call's action and target.
        call: String,
        /// Why it has failed, if it has.
        fault: Option<Fault>,
    },
    /// A call has failed, and will be made again.
    Retrying {
        /// The step's name.
        step: String,
        /// The failure's message.
        cause: String,
    },
    /// A step has a warning, which it gives only once.
    Warning {
        /// The step's name.
        step: String,
        /// The warning.
        text: String,
    },
    /// A step's program has printed a line.
    Output {
        /// The step's name.
        step: String,
        /// The line.
        line: String,
    },
    /// A step has ended, or will never start.
    Ended(StepReport),
}

impl Event {
    /// Puts a run's name before the step's, where several runs share a listener.
    pub(crate) fn of_run(mut self, run: &str) -> Self {
        let (Self::Started { step, .. }
        | Self::Observed { step, .. }
        | Self::Acting { step, .. }
        | Self::Writing { step, .. }
        | Self::Wrote { step, .. }
        | Self::Retrying { step, .. }
        | Self::Warning { step, .. }
        | Self::Output { step, .. }
        | Self::Ended(StepReport { step, .. })) = &mut self;
        *step = format!("{run}/{step}");
        self
    }
}

/// How a step has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Failed {
        cause: String,
    },
    /// It has done all that it could see, but a read has failed. The steps after it still run.
    Incomplete {
        cause: String,
    },
    /// Never started. `by` is the step that failed, not one that was blocked in between.
    Blocked {
        by: String,
    },
    /// It was only waiting and has yielded to a later run, or a step before it has.
    Waiting,
    /// Cut off, or never started, because the whole run was stopped.
    Stopped,
}

/// What one step has done and left, and how it has ended.
#[derive(Clone, Debug)]
pub struct StepReport {
    pub step: String,
    pub outcome: Outcome,
    pub has_started: bool,
    pub elapsed: Duration,
    /// Items that were seen, and later seen to be finished.
    pub done: Vec<Item>,
    /// The items that its last pass listed, the kept ones too.
    pub left: Vec<Item>,
    pub warnings: Vec<String>,
    /// Whether a later pass has found nothing of its work left, though the step did not end well.
    pub is_moot: bool,
}

/// The listener to a run's events. It is called at once, so that a journal can hold a write before
/// that is sent.
#[derive(Clone)]
pub struct Events(Rc<dyn Fn(Event)>);

impl Events {
    pub fn new(listener: impl Fn(Event) + 'static) -> Self {
        Self(Rc::new(listener))
    }

    pub(super) fn emit(&self, event: Event) {
        (self.0)(event);
    }
}
