//! Reads that several callers share.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::OnceCell;

use super::fault::Fault;

/// A cache that makes one read for each key, however many ask for it at once. They all get its
/// result, a failure too.
pub struct Memo<K, V>(RefCell<BTreeMap<K, Rc<Answer<V>>>>);

type Answer<V> = OnceCell<Result<V, Fault>>;

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Ord, V: Clone> Memo<K, V> {
    pub async fn get(
        &self,
        key: K,
        read: impl Future<Output = Result<V, Fault>>,
    ) -> Result<V, Fault> {
        let cell = Rc::clone(self.0.borrow_mut().entry(key).or_default());
        cell.get_or_init(|| Box::pin(read)).await.clone()
    }
}
