//! The task that keeps one namespace, or the whole cluster, of a store equal to the server.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{
    State, Status,
    record::{Format, Shape},
    scan::{self, Scanned},
    store::{Feed, Store},
    wire::{Event, Sink, Source, Watch},
};
use crate::connection::RequestError;

const MIN_BACKOFF: Duration = Duration::from_millis(200);
/// Short enough that a grant of RBAC is noticed well within 30 s.
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// A watch that lasted this long has worked, and resets the backoff.
const SOUND_WATCH: Duration = Duration::from_secs(5);
/// A resumed watch has caught up when it has been this quiet, or open for `SOUND_WATCH`.
const CAUGHT_UP: Duration = Duration::from_millis(250);

pub(super) struct Reflector {
    store: Arc<Store>,
    feed: Feed,
    source: Source,
    shape: Arc<Shape>,
    /// Where the next watch starts. Without it the next step is a list.
    resume: Option<String>,
    list_number: u32,
    can_stream: bool,
    synced: bool,
    watching_since: Option<Instant>,
}

impl Reflector {
    pub fn new(store: Arc<Store>, feed: Feed, format: Format) -> Self {
        let shape = store.packer.lock().shape(&format);
        let source = store.source(format, &feed.namespace);
        Self {
            store,
            feed,
            source,
            shape,
            resume: None,
            list_number: 0,
            can_stream: true,
            synced: false,
            watching_since: None,
        }
    }

    pub async fn run(mut self) {
        let context = self.store.context.clone();
        let mut replaced = pin!(context.connection.transport().replaced());
        let mut failures = 0;
        loop {
            let interruption = tokio::select! {
                biased;
                () = &mut replaced => {
                    // The new credentials may lead to another server, where our version means nothing.
                    replaced.set(context.connection.transport().replaced());
                    (self.resume, self.can_stream) = (None, true);
                    "the credentials were replaced".into()
                }
                cause = context.interrupted() => cause,
                () = self.attempt(&mut failures) => continue,
            };
            failures = 0;
            self.report(State::Stale, interruption);
            context.usable().await;
            // After an outage every watch wakes at once.
            sleep(MIN_BACKOFF.mul_f32(fastrand::f32())).await;
        }
    }

    /// Follows the server until the watch ends, then waits for as long as that deserves.
    async fn attempt(&mut self, failures: &mut u32) {
        let ended = {
            let _busy = self.store.context.busy();
            self.follow().await
        };
        if self
            .watching_since
            .take()
            .is_some_and(|since| since.elapsed() >= SOUND_WATCH)
        {
            *failures = 0;
        }
        *failures = failures.saturating_add(1);
        let (code, cause) = match ended {
            Ok(()) => (0, "the server keeps ending the watch".into()),
            Err(error) => {
                self.store.count_error();
                (error.code, error.message)
            }
        };

        if matches!(code, 404 | 410 | 504) {
            self.resume = None;
        }
        if code == 404 {
            self.store.rediscover.notify_one();
        }
        match code {
            // One broken connection, taken up again at once, is no reason to fail reads.
            0 if *failures == 1 && self.resume.is_some() => return,
            403 => self.report(State::Forbidden, cause),
            404 => self.report(State::NotFound, cause),
            400 | 405 | 422 => self.report(State::Invalid, cause),
            _ => self.report(State::Stale, cause),
        }
        let backoff = MIN_BACKOFF
            .saturating_mul(1 << (*failures - 1).min(10))
            .min(MAX_BACKOFF);
        sleep(backoff.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
    }

    fn report(&mut self, state: State, cause: String) {
        self.synced = state == State::Synced;
        self.store.report(&self.feed, Status::new(state, cause));
    }

    async fn follow(&mut self) -> Result<(), RequestError> {
        if let Some(version) = self.resume.as_ref().filter(|_| !self.synced) {
            self.source.require_version(version).await?;
        }
        let mut watch = match &self.resume {
            Some(version) => self.source.watch(Some(version)).await?,
            None => self.list().await?,
        };
        let since = *self.watching_since.insert(Instant::now());
        loop {
            while let Some(event) = watch.event()? {
                self.apply(&event);
            }
            let read = timeout(
                if self.synced {
                    self.source.patience
                } else {
                    CAUGHT_UP
                },
                watch.read(),
            )
            .await;
            match read {
                Ok(more) if !more.clone()? => return Ok(()),
                // Bookmarks come every minute, so this connection is dead, or the resource has none.
                Err(_) if self.synced => return Ok(()),
                Ok(_) if self.synced || since.elapsed() < SOUND_WATCH => {}
                _ => self.report(State::Synced, String::new()),
            }
        }
    }

    fn apply(&mut self, event: &Event<'_>) {
        let (Event::Stored(object) | Event::Deleted(object) | Event::Bookmark(object)) = event;
        match event {
            Event::Stored(_) => self.store.put(&self.feed, object, &self.shape, None),
            Event::Deleted(_) => self.store.delete(&self.feed, object, &self.shape),
            Event::Bookmark(_) => self.store.bookmark(&self.feed, object),
        }
        self.resume =
            Some(object.text("resourceVersion").into_owned()).filter(|version| !version.is_empty());
    }

    /// Lists, and returns a watch from the end of that list.
    async fn list(&mut self) -> Result<Watch, RequestError> {
        if self.can_stream && !self.store.context.policy.read().paged {
            match self.streaming_list().await {
                // A paged list would get the same answer.
                Err(
                    error @ RequestError {
                        code: 401 | 403 | 404 | 429,
                        ..
                    },
                ) => return Err(error),
                Err(error) => {
                    tracing::debug!(resource = %self.store.key.resource, %error, "no streaming list; paging instead");
                    self.can_stream = matches!(error.code, 0 | 503 | 504);
                }
                watch => return watch,
            }
        }
        let source = self
            .store
            .source(self.source.format.clone(), &self.feed.namespace);
        let version = source.list(self).await?;
        // Opening the watch first keeps a view that may list but not watch from ever counting as synced.
        let watch = self.source.watch(Some(&version)).await?;
        self.finish_list(version);
        Ok(watch)
    }

    async fn streaming_list(&mut self) -> Result<Watch, RequestError> {
        let (mut watch, patience) = (self.source.watch(None).await?, self.source.patience);
        self.accepted();
        loop {
            while let Some(event) = watch.event()? {
                match event {
                    Event::Stored(object) => self.object(&object),
                    Event::Bookmark(mark) if ends_list(&mark) => {
                        self.finish_list(mark.text("resourceVersion").into_owned());
                        return Ok(watch);
                    }
                    // A server that ignores the request for a list sends an ordinary watch.
                    _ => {
                        return Err(RequestError {
                            code: 501,
                            message: "the list has no end".into(),
                        });
                    }
                }
            }
            let read = timeout(patience, watch.read()).await;
            if !read.map_err(|_| RequestError::timed_out("the streaming list", patience))?? {
                return Err(RequestError::broken("the streaming list ended early"));
            }
        }
    }

    fn finish_list(&mut self, version: String) {
        self.store
            .finish_list(&self.feed, self.list_number, version.parse().unwrap_or(0));
        (self.resume, self.synced) = (Some(version), true);
    }
}

impl Sink for Reflector {
    fn accepted(&mut self) {
        self.synced = false;
        self.list_number = self.store.begin_list(&self.feed);
    }

    fn object(&mut self, object: &Scanned<'_>) {
        self.store
            .put(&self.feed, object, &self.shape, Some(self.list_number));
    }
}

fn ends_list(bookmark: &Scanned<'_>) -> bool {
    scan::members(bookmark.field("annotations")).any(|(key, _)| key == b"k8s.io/initial-events-end")
}
