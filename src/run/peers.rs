//! What the steps of one graph know of each other. A step that has ended goes on answering for its
//! kinds of thing, through the steps that still run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::look::Look;
use super::observer::{AnyObserver, Observed};
use super::write::Write;
use crate::engine::Findings;

pub(super) const KEEP_UP_EVERY: Duration = Duration::from_secs(1);
/// A step that needs only AWS must not hang on Kubernetes.
const KEEP_UP_WITHIN: Duration = Duration::from_secs(2);

pub(super) type Shared = Rc<Mutex<dyn AnyObserver>>;

#[derive(Default)]
pub struct Peers {
    /// How many steps the verdict still waits for.
    awaited: Cell<usize>,
    /// Those that have ended well, in that order.
    finished: RefCell<Vec<Shared>>,
    kept_up_at: Cell<Option<Instant>>,
    warnings: RefCell<BTreeSet<String>>,
}

impl Peers {
    pub(super) fn join(&self, is_awaited: bool) {
        self.awaited.update(|steps| steps + usize::from(is_awaited));
    }

    pub(super) fn finish(&self, observer: &Shared, is_awaited: bool) {
        self.awaited.update(|steps| steps - usize::from(is_awaited));
        self.finished.borrow_mut().push(Rc::clone(observer));
        self.kept_up_at.set(self.kept_up_at.get().or(Some(Instant::now())));
    }

    /// For a step that still runs: whether every other that counts has ended well.
    pub(super) fn is_last(&self, is_awaited: bool) -> bool {
        self.awaited.get() == usize::from(is_awaited)
    }

    pub(super) fn note_warnings<W>(&self, findings: &Findings<W>) {
        self.warnings.borrow_mut().extend(findings.warnings().iter().cloned());
    }

    pub(super) async fn observe_again(&self, look: &Look<'_>) -> Observed {
        let (mut findings, finished) = (Findings::default(), self.finished.borrow().clone());
        for observer in finished {
            findings.merge(observer.lock().await.observe_again(look).await?);
        }
        findings.retain_warnings(|text| !self.warnings.borrow().contains(text));
        Ok(findings)
    }

    pub(super) fn is_due_to_keep_up(&self) -> bool {
        self.kept_up_at.get().is_some_and(|at| at.elapsed() >= KEEP_UP_EVERY)
    }

    /// It may miss something. The verdict will not.
    pub(super) async fn keep_up(&self, look: &Look<'_>) -> Findings<Write> {
        let (mut findings, finished) = (Findings::default(), self.finished.borrow().clone());
        for observer in finished {
            let kept_up = async { observer.lock().await.keep_up(look).await };
            if let Ok(Ok(undone)) = timeout(KEEP_UP_WITHIN, kept_up).await {
                findings.merge(undone);
            }
        }
        self.kept_up_at.set(Some(Instant::now()));
        findings
    }
}
