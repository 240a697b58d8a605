//! What goes only if the plan's `also` asks for it: the veto, and the advice on how to ask.

use std::collections::BTreeSet;

use super::kind::{Resource, ResourceKind};
use crate::aws::tag::KEEP_TAG;
use crate::aws::{PlanOptions, Scope};
use crate::item::Veto;
use crate::plan::setting;

/// The word in `also` that lets `volumes` and `snapshots` take what is under `Retain` too.
pub const RETAINED: &str = "retained";

impl ResourceKind {
    pub fn is_requested(&self, also: &BTreeSet<&str>) -> bool {
        self.request.is_some_and(|word| also.contains(word))
    }

    /// Ends a proof: vetoes the resource unless `also` asks for this kind. `why` says whose the
    /// resource is, and `command` would remove it by hand.
    pub fn if_requested(&self, scope: &Scope, why: &str, command: String) -> Result<(), Veto> {
        let why = why.to_owned();
        match self.request {
            Some(word) if scope.options.also.contains(word) => Ok(()),
            Some(word) => {
                let for_all = how_to_ask(scope, &[word]).into();
                Err(Veto::Unrequested { why, word, for_all, command })
            }
            None => Err(Veto::Spared { why, command }),
        }
    }

    /// Ends a proof that the teardown itself destroys. It vetoes as [`Self::if_requested`] does,
    /// but advises `also` only while that can still work.
    pub fn if_requested_in_time(
        &self,
        scope: &Scope,
        why: &str,
        command: String,
    ) -> Result<(), Veto> {
        let is_in_time = !scope.facts.borrow().is_under_way
            && (scope.options.ends_the_cluster() || scope.is_gone());
        self.if_requested(scope, why, command).map_err(|veto| match veto {
            Veto::Unrequested { why, word, command, .. } if is_in_time => {
                Veto::LastChance { why, set: asking_for(scope, &[word]).into(), command }
            }
            Veto::Unrequested { why, command, .. } => Veto::Spared { why, command },
            other => other,
        })
    }

    /// Vetoes a volume or snapshot that is under `Retain` or tagged to be kept, unless `also` has
    /// [`RETAINED`]. `command` would remove it by hand.
    pub fn unless_retained(&self, it: &Resource, scope: &Scope, command: &str) -> Result<(), Veto> {
        let has_the_policy = scope.facts.borrow().retained.contains(&it.id);
        if scope.options.also.contains(RETAINED) || !(has_the_policy || it.tags.has(KEEP_TAG)) {
            return Ok(());
        }
        let why = if has_the_policy {
            "its reclaim policy is not Delete".to_owned()
        } else {
            format!("it is tagged {KEEP_TAG}")
        };
        let words: Vec<_> = self.request.into_iter().chain([RETAINED]).collect();
        let mut advice = format!("`{command}`");
        if it.detail.has_lasting_proof(it, scope) {
            advice = format!("{advice}. {}", how_to_ask(scope, &words));
        }
        Err(Veto::Retained { why, advice })
    }
}

/// The `--set` that adds these words to the plan's `also`.
fn asking_for(scope: &Scope, words: &[&str]) -> String {
    let PlanOptions { also, sweep, .. } = &scope.options;
    let new = words.iter().filter(|word| !also.contains(*word));
    setting(&["step", sweep, "also"], also.iter().chain(new).copied().collect::<Vec<_>>())
}

/// The sentence that says how to have all resources of a kind deleted.
fn how_to_ask(scope: &Scope, words: &[&str]) -> String {
    if scope.options.ends_the_cluster() || scope.is_gone() {
        let set = asking_for(scope, words);
        return format!("For all of its kind, run with `also = {words:?}` ({set})");
    }
    // This run is over before the cluster is, so the setting is for another.
    let set = setting(&["step", &PlanOptions::default().sweep, "also"], words.to_vec());
    format!("For all of its kind, once the cluster is gone: `{} {set}`", scope.sweep_command)
}
