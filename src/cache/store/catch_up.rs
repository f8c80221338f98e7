//! Lists the namespaces that join a cluster-wide watch, while that watch goes on.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio_util::task::AbortOnDropHandle;

use super::{
    shared::Store,
    state::{CatchUpId, StoreState},
};
use crate::{
    cache::{
        codec::{RawObject, version_number},
        watch::{Backoff, Listed, on_one_thread},
    },
    connection::RequestError,
};

#[derive(Debug, thiserror::Error)]
enum ListError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("the list is older than the watch; etcd may have been restored")]
    WentBack,
}

impl Store {
    /// It has to follow any change of the scopes or the statuses, under the same lock.
    pub(super) fn start_catch_ups(self: &Arc<Self>, state: &mut StoreState) {
        state.start_catch_ups(&|id| {
            self.is_open().then(|| {
                let catch_up = on_one_thread(self.clone().catch_up(id));
                let task = self.context.runtime.spawn(catch_up);
                AbortOnDropHandle::new(task)
            })
        });
    }

    /// Tries until it succeeds, or is dropped.
    async fn catch_up(self: Arc<Self>, id: CatchUpId) {
        let mut backoff = Backoff::default();
        while let Err(error) = self.list_joining(&id).await {
            self.errors.fetch_add(1, Relaxed);
            if backoff.failures() == 0 {
                let resource = &self.key.resource;
                tracing::warn!(%resource, namespace = id.namespace, cause = %error, "cannot list");
            }
            self.update_joining(|state| state.report_catch_up(&id, &error.to_string()));
            tokio::time::sleep(backoff.fail()).await;
        }
    }

    async fn list_joining(self: &Arc<Self>, id: &CatchUpId) -> Result<(), ListError> {
        let _busy = self.context.busy();
        let watched = self.state.write().begin_catch_up(id);
        let mut list = 0;
        let take = |listed: Listed<'_>| match listed {
            Listed::Accepted => list = self.state.write().next_list_number(),
            Listed::Object(object) => self.take_joining(id, list, object),
        };
        let source = self.source(id.format.clone(), &id.namespace);
        let version = version_number(&source.list(take).await?);
        if Some(version) < watched {
            return Err(ListError::WentBack);
        }
        self.update_joining(|state| state.finish_catch_up(id, list, version));
        Ok(())
    }

    fn take_joining(&self, id: &CatchUpId, list: u32, object: &dyn RawObject) {
        let identity = object.identity();
        if self.has_name(&identity.name) && self.state.read().catches_up(id, &identity.namespace) {
            let record = Arc::new(self.packer.lock().pack(object, &id.format));
            self.state.write().put_caught_up(id, list, &record);
        }
    }

    fn update_joining(self: &Arc<Self>, update: impl FnOnce(&mut StoreState)) {
        let mut state = self.state.write();
        update(&mut state);
        self.start_catch_ups(&mut state);
        self.wake(true);
    }
}
