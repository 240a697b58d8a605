//! The contract between a run and an action.

use std::time::Duration;

use futures::future::LocalBoxFuture;
use tokio::time::sleep;

use super::read::context::PassContext;
use super::state::Run;
use super::write::{Receipt, Write};
use crate::engine::{Fault, Findings};

pub type Observed = Result<Findings<Write>, Fault>;

pub trait Observer {
    /// The longest pause between two passes.
    const PACE: Duration = Duration::from_secs(1);

    /// Whether the guards or the join of machines rest on its preview, so that no run may start without that.
    fn is_prerequisite(&self, _: &Run) -> bool {
        false
    }

    /// Lists every item that is not done yet, and the write that each needs.
    async fn observe(&mut self, ctx: &PassContext<'_>) -> Observed;

    /// Once its step has ended well: what has come back, or has turned up late.
    async fn observe_again(&mut self, ctx: &PassContext<'_>) -> Observed {
        self.observe(ctx).await
    }

    /// Once its step has ended well, about once a second: what must not stay undone for longer.
    async fn keep_up(&mut self, _: &PassContext<'_>) -> Observed {
        Ok(Findings::default())
    }

    /// Whether its step now answers also for what has come back, of all that earlier steps dealt with.
    fn looks_back(&self) -> bool {
        false
    }

    /// How its writes have fared. "Accepted" is not "done": the next pass decides.
    async fn note_sent(&mut self, _: &Receipt) {}

    /// Between two passes. One that hears of changes can end this early.
    async fn rest(&mut self, longest: Duration) {
        sleep(longest).await;
    }
}

/// An [`Observer`] with its type erased.
pub(super) trait AnyObserver {
    fn observe<'a>(&'a mut self, ctx: &'a PassContext<'a>) -> LocalBoxFuture<'a, Observed>;
    fn observe_again<'a>(&'a mut self, ctx: &'a PassContext<'a>) -> LocalBoxFuture<'a, Observed>;
    fn keep_up<'a>(&'a mut self, ctx: &'a PassContext<'a>) -> LocalBoxFuture<'a, Observed>;
    fn note_sent<'a>(&'a mut self, receipt: &'a Receipt) -> LocalBoxFuture<'a, ()>;
    fn rest(&mut self, longest: Duration) -> LocalBoxFuture<'_, ()>;
    fn looks_back(&self) -> bool;
    fn is_prerequisite(&self, run: &Run) -> bool;
}

impl<O: Observer> AnyObserver for O {
    fn observe<'a>(&'a mut self, ctx: &'a PassContext<'a>) -> LocalBoxFuture<'a, Observed> {
        Box::pin(Observer::observe(self, ctx))
    }

    fn observe_again<'a>(&'a mut self, ctx: &'a PassContext<'a>) -> LocalBoxFuture<'a, Observed> {
        Box::pin(Observer::observe_again(self, ctx))
    }

    fn keep_up<'a>(&'a mut self, ctx: &'a PassContext<'a>) -> LocalBoxFuture<'a, Observed> {
        Box::pin(Observer::keep_up(self, ctx))
    }

    fn note_sent<'a>(&'a mut self, receipt: &'a Receipt) -> LocalBoxFuture<'a, ()> {
        Box::pin(Observer::note_sent(self, receipt))
    }

    fn rest(&mut self, longest: Duration) -> LocalBoxFuture<'_, ()> {
        Box::pin(Observer::rest(self, longest))
    }

    fn looks_back(&self) -> bool {
        Observer::looks_back(self)
    }

    fn is_prerequisite(&self, run: &Run) -> bool {
        Observer::is_prerequisite(self, run)
    }
}
