//! Asks the server how far a watch has to come in order to be current.
//!
//! The server's latest version does not tell that by itself. It counts the writes of all resources,
//! so the watch of a quiet one reaches it only with a bookmark, which may be 20 s away. A second,
//! short watch shows which of the versions in between are changes of this collection.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Failure, Source,
    freshness::{Ending, Timing},
    request::out_of_place,
};
use crate::{
    cache::codec::{Item, version_number},
    connection::{RequestError, within},
};

/// The shortest that a server grants.
const LENGTH: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(10);

impl Source {
    /// A version by which a watch that has come to `progress` has had every change from before this
    /// call. `None` if the answer broke off.
    pub(in crate::cache) async fn end_of_backlog(
        &self,
        progress: u64,
    ) -> Result<Option<u64>, RequestError> {
        let ask = async {
            let latest = match self.latest_version().await {
                // An aggregated server may refuse the selector of that question.
                Err(error) if Failure::of(&error).state().is_failed() => {
                    self.version_of_a_page().await?
                }
                latest => latest?,
            };
            // Versions that are no numbers cannot be waited for.
            match latest {
                Some(latest) if latest > progress => self.last_change(progress, latest).await,
                _ => Ok(Some(progress)),
            }
        };
        within(PATIENCE, "the request", ask).await
    }

    /// The version of the last change after `progress` and up to `latest`, or else `progress`.
    async fn last_change(&self, progress: u64, latest: u64) -> Result<Option<u64>, RequestError> {
        let asked = Instant::now();
        let mut reply = self.watch(&progress.to_string(), LENGTH.as_secs()).await?;
        let mut timing = Timing::new(asked, LENGTH);
        let mut last = progress;
        while reply.read_more().await? {
            while let Some(step) = reply.next_arrived(Step::of)? {
                let step = step?;
                if step.is_change && step.version <= latest {
                    last = step.version;
                    timing.note_object();
                }
                if step.version >= latest {
                    return Ok(Some(last));
                }
            }
        }
        Ok(matches!(timing.ending(), Ending::Current(_)).then_some(last))
    }
}

/// A change, or a bookmark.
struct Step {
    version: u64,
    is_change: bool,
}

impl Step {
    fn of(item: Item<'_>) -> Result<Self, RequestError> {
        match item {
            Item::Stored(object) | Item::Modified(object) | Item::Deleted(object) => Ok(Self {
                version: version_number(&object.resource_version()),
                is_change: true,
            }),
            Item::Bookmark { version, .. } => Ok(Self {
                version: version_number(&version),
                is_change: false,
            }),
            Item::Error { status, message } => Err(RequestError::refused(status, message)),
            Item::EndOfPage { .. } => Err(out_of_place()),
        }
    }
}
