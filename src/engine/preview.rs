//! Observation alone: what a run would do.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;

use super::fault::Fault;
use super::item::{Item, Status};
use super::walk::{Dag, order};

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
pub async fn preview(dag: &mut Dag) -> Result<Vec<StepPreview>, Fault> {
    let order = order(dag);
    let looks = dag
        .node_indices()
        .zip(dag.node_weights_mut())
        .map(async |(at, job)| Ok::<_, Fault>((at, (job.name.clone(), job.step.0.look().await?))));
    let mut looks: BTreeMap<_, _> = try_join_all(looks).await?.into_iter().collect();

    let items = looks.values().flat_map(|(_, (items, _))| items);
    let claimed: BTreeSet<_> =
        items.filter(|item| item.status != Status::Kept).map(|item| item.subject.key()).collect();
    let (mut listed, mut warned) = (BTreeSet::new(), BTreeSet::new());
    let previews =
        order.iter().filter_map(|at| looks.remove(at)).map(|(step, (items, warnings))| {
            let items = items
                .into_iter()
                .filter(|item| {
                    item.status != Status::Kept || !claimed.contains(&item.subject.key())
                })
                .filter(|item| listed.insert(item.subject.key()));
            let warnings = warnings.into_iter().filter(|text| warned.insert(text.clone()));
            StepPreview { step, items: items.collect(), warnings: warnings.collect() }
        });
    Ok(previews.collect())
}
