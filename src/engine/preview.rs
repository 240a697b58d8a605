//! The preview: one observation of every step, which shows what a run would do.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;

use super::fault::Fault;
use super::findings::Findings;
use super::pass::Pass;
use super::walk::{Dag, order};
use crate::item::{Item, Status};

/// What one step would do, as its pass in the preview has found.
#[derive(Clone, Debug)]
pub struct StepPreview {
    pub step: String,
    pub items: Vec<Item>,
    pub warnings: Vec<String>,
}

/// Observes every step once, and lists each item once.
///
/// An item belongs to the first step that would move it or be blocked by it, so a blocker that an
/// earlier step removes is hidden. It counts as kept only if no step does either.
pub async fn preview<S, W>(
    dag: &mut Dag<S>,
    observe: impl AsyncFn(&mut S, &Pass) -> Result<Findings<W>, Fault>,
) -> Result<Vec<StepPreview>, Fault> {
    let order = order(dag);
    let pass = Pass { preview: true, ..Pass::default() };
    let passes = dag.node_indices().zip(dag.node_weights_mut()).map(async |(at, job)| {
        let Findings { entries, warnings, .. } = Box::pin(observe(&mut job.step, &pass)).await?;
        let items = entries.into_iter().map(|(item, _)| item).collect();
        Ok::<_, Fault>((at, StepPreview { step: job.name.clone(), items, warnings }))
    });
    let mut passes: BTreeMap<_, _> = try_join_all(passes).await?.into_iter().collect();
    let mut previews: Vec<_> = order.iter().filter_map(|at| passes.remove(at)).collect();

    let items = previews.iter().flat_map(|preview| &preview.items);
    let acted_on: BTreeSet<_> =
        items.filter(|item| item.status != Status::Kept).map(|item| item.subject.key()).collect();
    let (mut listed, mut warned) = (BTreeSet::new(), BTreeSet::new());
    for StepPreview { items, warnings, .. } in &mut previews {
        items.retain(|item| item.status != Status::Kept || !acted_on.contains(&item.subject.key()));
        items.retain(|item| listed.insert(item.subject.key()));
        warnings.retain(|text| warned.insert(text.clone()));
    }
    Ok(previews)
}
