//! Lets steps of all kinds stand in one graph.

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::drive;
use super::event::Outcome;
use super::fault::Fault;
use super::item::{Findings, Item};
use super::step::{Pass, Step};
use super::tracker::Tracker;

/// A [`Step`] with its work type erased, so that steps of all kinds fit in one graph.
pub struct Runnable(pub(super) Box<dyn Erased>);

impl Runnable {
    pub fn new(step: impl Step + 'static) -> Self {
        Self(Box::new(step))
    }
}

/// Items and warnings.
type Seen = (Vec<Item>, Vec<String>);

pub(super) trait Erased {
    fn look(&mut self) -> LocalBoxFuture<'_, Result<Seen, Fault>>;
    fn drive<'a>(
        &'a mut self,
        tracker: &'a mut Tracker,
    ) -> LocalBoxFuture<'a, Result<Outcome, Fault>>;
}

impl<S: Step> Erased for S {
    fn look(&mut self) -> LocalBoxFuture<'_, Result<Seen, Fault>> {
        let pass = Pass { preview: true, ..Pass::default() };
        Box::pin(async move {
            let Findings { entries, warnings, .. } = self.observe(&pass).await?;
            Ok((entries.into_iter().map(|(item, _)| item).collect(), warnings))
        })
    }

    fn drive<'a>(
        &'a mut self,
        tracker: &'a mut Tracker,
    ) -> LocalBoxFuture<'a, Result<Outcome, Fault>> {
        drive::drive(self, tracker).boxed_local()
    }
}
