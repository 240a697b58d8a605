//! The cluster's pods, from one watch that all steps share.
//!
//! They are nearly all that a large cluster has to send. A preview that nobody will approve leaves them
//! out, so that the freeze need not wait for them. No step ever acts without them.

use std::cell::Cell;
use std::sync::Arc;

use tokio::sync::Mutex;

use crate::engine::{Fault, StepPreview};
use crate::k8s::{Changes, Kube, Pod, Reflector, kind};

const MOST_IN_A_BRIEF_PREVIEW: usize = 10_000;
const LEFT_OUT: &str = "this preview leaves out the pods, since there are more than 10,000 and nobody is to approve it; \
    each step reads them before it acts, and `lastout plan` shows them";

/// The reflector of the cluster's pods, which starts on the first read.
pub struct Pods {
    reflector: Mutex<Reflector<Pod>>,
    reading: Cell<Reading>,
}

/// Whether a read returns the pods. It is `All` except in a brief preview.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    All,
    UnlessTooMany,
    Nothing,
}

impl Pods {
    pub(in crate::run) fn new(changes: &Changes) -> Self {
        let reflector = Mutex::new(Reflector::new(kind::POD, changes));
        Self { reflector, reading: Cell::new(Reading::All) }
    }

    /// Returns all pods, or `None` within [`Self::if_few`] if there are too many.
    pub async fn read(&self, kube: &Kube) -> Result<Option<Vec<Arc<Pod>>>, Fault> {
        let mut reflector = self.reflector.lock().await;
        if self.reading.get() == Reading::UnlessTooMany {
            let are_few = reflector.start_within(kube, MOST_IN_A_BRIEF_PREVIEW).await?;
            self.reading.set(if are_few { Reading::All } else { Reading::Nothing });
        }
        if self.reading.get() == Reading::Nothing {
            return Ok(None);
        }
        reflector.read(kube).await.map(Some)
    }

    /// Lets `preview` have the pods only if they are few, and has it warn if it goes without.
    pub async fn if_few(
        &self,
        preview: impl Future<Output = Result<Vec<StepPreview>, Fault>>,
    ) -> Result<Vec<StepPreview>, Fault> {
        self.reading.set(Reading::UnlessTooMany);
        let mut previews = preview.await;
        if self.reading.replace(Reading::All) == Reading::Nothing
            && let Some(first) = previews.iter_mut().flatten().next()
        {
            first.warnings.insert(0, LEFT_OUT.to_owned());
        }
        previews
    }

    /// Makes the next read as current as a fresh list would be.
    pub async fn invalidate(&self) {
        self.reflector.lock().await.invalidate();
    }

    /// Stops the watch until the next read.
    pub(in crate::run) fn stop(&mut self) {
        self.reflector.get_mut().stop();
    }
}
