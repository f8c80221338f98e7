//! Keeps what a store knows of its resource true: it may appear, go, or change its version.
//!
//! Discovery cannot be watched, so this asks: seldom while all is well, and often while the resource is missing.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{change_queue::Exit, shared::Store};
use crate::{
    cache::{State, Status},
    connection::{DiscoveryError, Served},
};

const REDISCOVER_SERVED: Duration = Duration::from_secs(300);
const REDISCOVER_MISSING: Duration = Duration::from_secs(2);
/// A starting API server may briefly lack its CRDs. Objects count as deleted only after this.
const MISSING_FOR_GOOD: Duration = Duration::from_secs(10);

type Found = Result<Arc<Served>, Status>;

fn is_missing(found: &Found) -> bool {
    found
        .as_ref()
        .is_err_and(|status| status.state == State::NotFound)
}

impl Store {
    /// Starts looking for the resource. Watches start once it is found.
    pub fn open(self: &Arc<Self>) {
        // Locked before the task starts, which may at once find the resource and ask whether the store is open.
        let mut discovery = self.discovery.lock();
        let task = self.context.runtime.spawn(self.clone().discover());
        *discovery = Some(AbortOnDropHandle::new(task));
    }

    async fn discover(self: Arc<Self>) {
        let mut missing_since = None;
        loop {
            let pinned = self.state.read().pinned.clone();
            let found = tokio::select! {
                biased;
                cause = self.context.interrupted() => Err(Status::new(State::Syncing, cause)),
                found = self.look_up(pinned.as_deref()) => found.map_err(Status::from),
            };
            if !is_missing(&found) {
                missing_since = None;
            } else if missing_since.get_or_insert_with(Instant::now).elapsed() > MISSING_FOR_GOOD {
                self.state.write().clear(Exit::Deleted);
            }
            let is_as_wanted = found
                .as_ref()
                .is_ok_and(|served| pinned.is_none_or(|pinned| pinned == served.version));
            self.adopt(found);

            self.context.usable().await;
            if !is_as_wanted {
                sleep(REDISCOVER_MISSING).await;
            } else if timeout(REDISCOVER_SERVED, self.rediscover.notified())
                .await
                .is_ok()
            {
                // A failure shows in the lookup that follows.
                let _ = self.context.connection.discovery().refresh().await;
            }
        }
    }

    /// The pinned version if that is served, and else the preferred one.
    async fn look_up(&self, pinned: Option<&str>) -> Result<Arc<Served>, DiscoveryError> {
        let discovery = self.context.connection.discovery();
        if let Some(version) = pinned {
            match discovery.version(&self.key.resource, version).await {
                Err(DiscoveryError::NotServed(_)) => {}
                found => return found,
            }
        }
        discovery.resource(&self.key.resource).await
    }

    fn adopt(self: &Arc<Self>, found: Found) {
        let mut state = self.state.write();
        // A failure to look is no reason to end watches that work.
        let is_mere_failure = state.served.is_ok() && found.is_err() && !is_missing(&found);
        if is_mere_failure || state.served == found {
            return;
        }
        if let Err(Status {
            state: State::NotFound,
            message,
        }) = &found
        {
            tracing::warn!(resource = %self.key.resource, cause = message, "cannot watch");
        }
        state.served = found;
        self.replan(&mut state);
    }
}
