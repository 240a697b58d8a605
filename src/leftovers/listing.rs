//! Lists resources by family, and asks AWS for each family once, however many readers share it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::future::try_join_all;
use tokio::sync::OnceCell;

use super::KINDS;
use super::kind::{Family, Kind, Resource};
use crate::aws::{Aws, Scope};
use crate::engine::{Fault, Unread};

/// Those that every verdict rests on, and the optional ones that `also` asks for.
pub fn families(also: &BTreeSet<&str>) -> Vec<Family> {
    families_of(|kind| !kind.is_optional || kind.is_requested(also))
}

/// The others.
pub fn optional_families(also: &BTreeSet<&str>) -> Vec<Family> {
    families_of(|kind| kind.is_optional && !kind.is_requested(also))
}

/// In the order of the table.
fn families_of(test: impl Fn(&Kind) -> bool) -> Vec<Family> {
    let mut all = Vec::new();
    for kind in KINDS.iter().filter(|kind| test(kind)) {
        all.extend(Some(kind.family).filter(|it| !all.contains(it)));
    }
    all
}

type Listed = Vec<Rc<Resource>>;

#[derive(Default)]
pub struct Listing(RefCell<BTreeMap<Family, Rc<OnceCell<Listed>>>>);

impl Listing {
    /// Those of `wanted` that still exist, whatever has become of their tags.
    pub async fn find(
        &self,
        kind: &Kind,
        wanted: &[String],
        aws: &Aws,
        scope: &Scope,
    ) -> Result<Vec<Resource>, Fault> {
        if let Some(find) = kind.find {
            return find(aws, wanted).await;
        }
        let listed = self.of(&[kind.family], aws, Some(scope)).await?;
        Ok(listed
            .iter()
            .filter(|it| wanted.contains(&it.id))
            .map(|it| Resource::clone(it))
            .collect())
    }

    /// Those of `families` that can be listed promptly.
    pub async fn readable(
        &self,
        families: &[Family],
        aws: &Aws,
        scope: Option<&Scope>,
        unread: &Unread,
    ) -> Result<Vec<Family>, Fault> {
        let attempt = async |family: &Family| {
            let listed = unread.attempt(family.0, self.of(&[*family], aws, scope)).await?;
            Ok::<_, Fault>(listed.map(|_| *family))
        };
        Ok(try_join_all(families.iter().map(attempt)).await?.into_iter().flatten().collect())
    }

    /// Each resource once, by kind and then by id.
    pub async fn of(
        &self,
        families: &[Family],
        aws: &Aws,
        scope: Option<&Scope>,
    ) -> Result<Rc<[Rc<Resource>]>, Fault> {
        let lists = families.iter().map(async |family| {
            let cell = Rc::clone(self.0.borrow_mut().entry(*family).or_default());
            let list = async || {
                let lists =
                    KINDS.iter().filter(|it| it.family == *family).map(|it| (it.list)(aws, scope));
                Ok(try_join_all(lists).await?.into_iter().flatten().map(Rc::new).collect())
            };
            cell.get_or_try_init::<Fault, _, _>(list).await.cloned()
        });
        let all = try_join_all(lists).await?.into_iter().flatten();
        let sorted: BTreeMap<_, _> = all.map(|it| ((it.kind().noun, it.id.clone()), it)).collect();
        Ok(sorted.into_values().collect())
    }
}
