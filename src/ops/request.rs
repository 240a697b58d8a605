//! The request to run a plan on a cluster, and the loading of that plan.

use super::error::Error;
use super::saved_plan::SavedPlan;
use crate::actions::{Action, Plan};
use crate::cluster::{ClusterSelector, Route, TargetError};
use crate::plan::{Catalogue, Source, compile};

/// What [`apply`](crate::apply) and [`plan`](crate::plan()) are asked to do.
pub struct Request<'a> {
    /// The steps, and the guards.
    pub plan: &'a Plan,
    /// Which cluster, and with whose credentials.
    pub selector: ClusterSelector,
    /// The way to the Kubernetes API.
    pub route: Route,
    /// The review that the run is held to. Its own [plan](SavedPlan::plan) must be the one above.
    pub saved: Option<&'a SavedPlan>,
    /// Whether the run goes ahead without asking. If not, the preview also makes the reads that
    /// only a person needs.
    pub is_confirmed: bool,
    /// The words of the command that would repeat this request. A failed run advises it.
    pub rerun: Vec<String>,
}

impl<'a> Request<'a> {
    /// A request that has yet to be confirmed.
    pub fn new(plan: &'a Plan, selector: ClusterSelector, route: Route) -> Self {
        Self { plan, selector, route, saved: None, is_confirmed: false, rerun: Vec::new() }
    }

    /// Holds the request to a review, which also confirms it.
    ///
    /// # Errors
    ///
    /// If it would leave Kubernetes out, and the review did not.
    pub fn held_to(self, saved: &'a SavedPlan) -> Result<Self, Error> {
        let selector = saved.pin(self.selector);
        let route = saved.route(self.route)?;
        Ok(Self { selector, route, saved: Some(saved), is_confirmed: true, ..self })
    }
}

/// Compiles a plan, with these lines of TOML laid over it as `--set` does.
///
/// # Errors
///
/// With every mistake in the plan, each at its place.
pub fn load(source: &Source, overrides: &[String]) -> Result<Plan, Error> {
    Ok(compile(source, overrides)?)
}

/// Adds to a plan's `require_tags`. `flag` is what an error calls their source.
pub fn require_tags(mut plan: Plan, flag: &str, tags: &[(String, String)]) -> Result<Plan, Error> {
    for (key, value) in tags {
        let other = plan.cluster.require_tags.insert(key.clone(), value.clone());
        if let Some(other) = other.filter(|other| other != value) {
            let message =
                format!("{flag} asks for {key}={value}, and {key}={other} is required already");
            return Err(TargetError::usage(message, "remove the wrong one").into());
        }
    }
    Ok(plan)
}

/// The names of all actions that a plan can have.
pub fn actions() -> impl Iterator<Item = &'static str> {
    Action::ACTIONS.iter().map(|action| action.name)
}
