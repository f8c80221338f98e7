//! Users of the library that go through the run of faults, and notice what must never happen.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use watchkeeper::{
    BoxError,
    cache::{Change, Query, View},
    cluster::Cluster,
    controller::{Action, Controller, Key, Runtime},
};

use crate::support::*;

/// By UID, the resourceVersion.
type Versions = BTreeMap<String, u64>;

async fn versions(view: &View) -> Result<Versions, BoxError> {
    let entries = view.read(&Query::all()).await?;
    Ok(entries
        .iter()
        .map(|entry| (entry.uid().into(), entry.resource_version()))
        .collect())
}

/// Replays a view's changes. Its task ends on one that does not follow from those before.
pub struct Replay {
    pub view: View,
    replayed: Arc<Mutex<Versions>>,
    task: AbortOnDropHandle<()>,
}

impl Replay {
    pub fn start(view: View) -> Self {
        let replayed = Arc::<Mutex<Versions>>::default();
        let known = replayed.clone();
        let mut changes = view.changes();
        let task = tokio::spawn(async move {
            while let Some(change) = changes.next().await {
                let uid = change.entry().uid().to_owned();
                let version = change.entry().resource_version();
                let mut known = known.lock();
                let before = known.insert(uid.clone(), version);
                match &change {
                    Change::Added(_) => assert_eq!(before, None),
                    Change::Updated { old, .. } => assert_eq!(before, Some(old.resource_version())),
                    _ => {
                        assert!(before.is_some());
                        known.remove(&uid);
                    }
                }
            }
        });
        Self {
            view,
            replayed,
            task: AbortOnDropHandle::new(task),
        }
    }

    pub async fn comes_to_equal_a_live_list(&self) {
        let what = "the view and its replay equal a live list";
        within(3 * MINUTE, what, async || -> Result<(), BoxError> {
            assert!(
                !self.task.is_finished(),
                "a change did not follow from those before"
            );
            let live = versions(&self.view.live()).await?;
            equal(&versions(&self.view).await?, &live)?;
            equal(&*self.replayed.lock(), &live)?;
            Ok(())
        })
        .await;
    }
}

/// Reconciles lock this at their start and at their end, and never across a wait.
#[derive(Default)]
struct Reconciles {
    running: BTreeSet<Key>,
    ended: usize,
    overlaps: usize,
}

/// A controller that notices when one key is reconciled twice at once.
pub struct Overlaps {
    runtime: Runtime,
    reconciles: Arc<Mutex<Reconciles>>,
}

async fn reconcile(key: Key, reconciles: Arc<Mutex<Reconciles>>) -> Result<Action, Infallible> {
    let is_alone = reconciles.lock().running.insert(key.clone());
    tokio::time::sleep(Duration::from_millis(50)).await;
    let mut reconciles = reconciles.lock();
    reconciles.running.remove(&key);
    reconciles.ended += 1;
    if !is_alone {
        reconciles.overlaps += 1;
    }
    Ok(Action::await_change())
}

impl Overlaps {
    pub async fn start(cluster: &Cluster, view: &View) -> Self {
        let runtime = Runtime::builder(cluster).start().await.unwrap();
        let reconciles = Arc::<Mutex<Reconciles>>::default();
        let controller = Controller::new("overlap", view).resync(seconds(1));
        runtime
            .add(controller.reconcile_keys(reconcile, reconciles.clone()))
            .unwrap();
        Self {
            runtime,
            reconciles,
        }
    }

    /// Stops the controller, and returns the number of its reconciles.
    pub async fn assert_none(self) -> usize {
        self.runtime.shutdown().await;
        let reconciles = self.reconciles.lock();
        assert!(reconciles.ended > 0);
        assert_eq!(reconciles.overlaps, 0);
        reconciles.ended
    }
}
