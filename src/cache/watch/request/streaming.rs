//! A list that comes as the first events of a watch, and how to tell one that will never end.
//!
//! Some aggregated APIs accept the request and send every object, but not the bookmark that ends
//! the list. They then fall silent, or go on with changes. A large list may take minutes, so time
//! alone tells nothing. But a list holds no object that was written after it began.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{
    reply::Pacer,
    source::{Listed, Source},
};
use crate::{
    cache::codec::{Item, version_number},
    connection::{RequestError, within},
};

/// The longest pause between two objects.
const SILENCE: Duration = Duration::from_secs(20);
/// When a list that is still going on is first suspected, and how often after a failed question.
const SUSPECT_EVERY: Duration = Duration::from_secs(10);
/// With no answer about the server's version by then, pages are the safer way.
const SUSPECT_UNTIL: Duration = Duration::from_secs(30);

/// Why a streaming list did not come to its end.
#[derive(Debug, thiserror::Error)]
pub(in crate::cache::watch) enum StreamingError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("the streaming list ended early")]
    EndedEarly,
    /// Either the connection is frozen, or the server has sent all that it will.
    #[error("the streaming list has stalled")]
    Stalled,
    #[error("the server goes on to changes without ending the list")]
    Endless,
}

/// Like [`Source::list`], in one stream.
pub(in crate::cache::watch) async fn list(
    source: &Source,
    mut take: impl FnMut(Listed<'_>),
) -> Result<String, StreamingError> {
    let mut reply = source.streaming_list().await?;
    take(Listed::Accepted);
    let silence = SILENCE.min(source.context.patience);
    let mut pacer = Pacer::default();
    let mut ceiling = Ceiling::new();
    let mut last_object = Instant::now();
    loop {
        while let Some(end) = reply.next_arrived(|item| take_item(item, &ceiling, &mut take))? {
            if let Some(version) = end? {
                return Ok(version);
            }
            last_object = Instant::now();
        }
        ceiling.ask_if_due(source).await?;
        let read = timeout_at(last_object + silence, pacer.read_more(&mut reply)).await;
        if !read.map_err(|_| StreamingError::Stalled)?? {
            return Err(StreamingError::EndedEarly);
        }
    }
}

/// Passes on an item. At the end of the list, it returns the list's resourceVersion.
fn take_item(
    item: Item<'_>,
    ceiling: &Ceiling,
    take: &mut impl FnMut(Listed<'_>),
) -> Result<Option<String>, StreamingError> {
    match item {
        Item::Stored(object) if ceiling.admits(|| version_number(&object.resource_version())) => {
            take(Listed::Object(object));
            Ok(None)
        }
        Item::Bookmark {
            version,
            ends_list: true,
        } => Ok(Some(version.into())),
        Item::Error { status, message } => Err(RequestError::refused(status, message).into()),
        _ => Err(StreamingError::Endless),
    }
}

/// A version that no object of the list can be above. Only a list that takes long is worth the request.
struct Ceiling {
    version: Option<u64>,
    began: Instant,
    ask_at: Instant,
}

impl Ceiling {
    fn new() -> Self {
        let began = Instant::now();
        Self {
            version: None,
            began,
            ask_at: began + SUSPECT_EVERY,
        }
    }

    fn admits(&self, version: impl FnOnce() -> u64) -> bool {
        self.version.is_none_or(|ceiling| version() <= ceiling)
    }

    async fn ask_if_due(&mut self, source: &Source) -> Result<(), StreamingError> {
        if self.version.is_some() || Instant::now() < self.ask_at {
            return Ok(());
        }
        self.ask_at += SUSPECT_EVERY;
        let answer = within(SUSPECT_EVERY / 2, "the request", source.latest_version()).await;
        self.version = answer.ok().flatten();
        if self.version.is_none() && self.began.elapsed() >= SUSPECT_UNTIL {
            return Err(StreamingError::Stalled);
        }
        Ok(())
    }
}
