//! The one stream that every renderer reads.

use std::rc::Rc;
use std::time::Duration;

use super::fault::Fault;
use crate::item::Item;

#[derive(Clone, Debug)]
pub enum Event {
    Started {
        step: String,
        /// Its number in the running order and how many steps there are, if it is a step of the plan.
        place: Option<(usize, usize)>,
    },
    /// The step has looked. `outstanding` leaves out kept items.
    Observed {
        step: String,
        outstanding: Vec<Item>,
        done: usize,
        awaited: Option<String>,
    },
    /// A write for this item is about to be sent.
    Acting {
        step: String,
        item: Item,
    },
    /// This call is sent as soon as the listener returns.
    Writing {
        step: String,
        call: String,
    },
    Wrote {
        step: String,
        call: String,
        fault: Option<Fault>,
    },
    /// A call failed, and will be made again.
    Retrying {
        step: String,
        cause: String,
    },
    Warning {
        step: String,
        text: String,
    },
    /// A line that a step's program has printed.
    Output {
        step: String,
        line: String,
    },
    Ended(StepReport),
}

impl Event {
    /// For one of several runs that share a listener.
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
    /// It has yielded, or one before it has.
    Waiting,
    /// Cut off, or never started, because the whole run was stopped.
    Stopped,
}

#[derive(Clone, Debug)]
pub struct StepReport {
    pub step: String,
    pub outcome: Outcome,
    pub has_started: bool,
    pub elapsed: Duration,
    /// Items that were seen, and later seen to be finished.
    pub done: Vec<Item>,
    /// The last observation.
    pub left: Vec<Item>,
    pub warnings: Vec<String>,
    /// It did not end well, but a later look has found nothing of its work left.
    pub is_moot: bool,
}

/// Hands each event to a listener at once, so that a journal can hold a write before it is sent.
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
