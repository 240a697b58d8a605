//! Lists resources by family, and asks AWS for each family once, however many readers share it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::future::try_join_all;

use super::KINDS;
use super::kind::{Family, Resource, ResourceKind};
use crate::aws::{Aws, Scope};
use crate::engine::{Fault, Memo};

/// The families that a sweep and a run's verdict have to read.
pub fn families(also: &BTreeSet<&str>) -> Vec<Family> {
    families_of(|kind| !kind.is_informational || kind.is_requested(also))
}

/// The families that are listed only so that a report can name their resources.
pub fn named_families(also: &BTreeSet<&str>) -> Vec<Family> {
    let read = families(also);
    families_of(|kind| !read.contains(&kind.family))
}

/// The families of the kinds that pass `test`, in the order of the table.
fn families_of(test: impl Fn(&ResourceKind) -> bool) -> Vec<Family> {
    let mut all = Vec::new();
    for kind in KINDS {
        if test(kind) && !all.contains(&kind.family) {
            all.push(kind.family);
        }
    }
    all
}

/// A cache of what has been listed of each family so far.
#[derive(Default)]
pub struct Listing(Memo<Family, Vec<Rc<Resource>>>);

impl Listing {
    /// Reads those of these resources that still exist, whatever has become of their tags.
    pub async fn find(
        &self,
        kind: &ResourceKind,
        ids: &[String],
        aws: &Aws,
        scope: &Scope,
    ) -> Result<Vec<Resource>, Fault> {
        if let Some(find) = kind.find {
            return find(aws, ids).await;
        }
        let listed = self.of(&[kind.family], aws, Some(scope)).await?;
        Ok(listed.iter().filter(|it| ids.contains(&it.id)).map(|it| Resource::clone(it)).collect())
    }

    /// Lists these families. Each resource comes once, sorted by kind and then by id.
    pub async fn of(
        &self,
        families: &[Family],
        aws: &Aws,
        scope: Option<&Scope>,
    ) -> Result<Rc<[Rc<Resource>]>, Fault> {
        let lists = families.iter().map(|family| {
            self.0.get(*family, async {
                let kinds = KINDS.iter().filter(|kind| kind.family == *family);
                let lists = try_join_all(kinds.map(|kind| (kind.list)(aws, scope))).await?;
                Ok(lists.into_iter().flatten().map(Rc::new).collect())
            })
        });
        let all = try_join_all(lists).await?.into_iter().flatten();
        let sorted: BTreeMap<_, _> = all.map(|it| ((it.kind().noun, it.id.clone()), it)).collect();
        Ok(sorted.into_values().collect())
    }
}
