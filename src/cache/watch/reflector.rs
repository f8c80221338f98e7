//! Keeps a [`Sink`] equal to one collection on the server: one namespace, or the whole cluster.
//!
//! ```text
//! StreamingList ──────┬──▶ Watching ◀────── Reopening ◀─── one broken connection while synced
//!      │ declined     │       ▲
//!      ▼              │       │ quiet
//!  PagedList ─────────┘   CatchingUp ◀───── Resuming ◀──┐ it has a version to go on from
//!                                                       │
//! any other failure ──▶ BackingOff ─────────────────────┴──▶ else a list
//! ```

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use http::StatusCode;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Backoff, Context, Failure, Listed, Sink, Source,
    reply::{Pacer, Reply},
    source::out_of_place,
};
use crate::{
    cache::{
        self, Status,
        codec::{Item, version_number},
    },
    connection::{RequestError, within},
};

/// A watch that lasted this long has worked, and resets the backoff.
const SOUND_WATCH: Duration = Duration::from_secs(5);
/// A resumed watch has caught up when it has been this quiet, or open for `SOUND_WATCH`.
const CAUGHT_UP: Duration = Duration::from_millis(250);

/// The sink is synced in `Watching` and `Reopening`, and in no other state.
pub(super) enum State {
    StreamingList,
    PagedList,
    Watching(Watch),
    /// Opens the next watch from this version, with nobody told that the last one has ended.
    Reopening(String),
    /// Opens a watch from this version after an outage.
    Resuming(String),
    /// A watch is open again, and may still be sending what was missed.
    CatchingUp(Watch),
    BackingOff(Duration),
}

pub(super) struct Watch {
    reply: Reply,
    opened: Instant,
}

impl Watch {
    fn new(reply: Reply) -> Self {
        Self {
            reply,
            opened: Instant::now(),
        }
    }

    fn has_worked(&self) -> bool {
        self.opened.elapsed() >= SOUND_WATCH
    }
}

/// Why a step could not go on.
enum Stop {
    /// The server ended the watch, or it fell silent.
    Ended,
    Failed(RequestError),
}

impl From<RequestError> for Stop {
    fn from(error: RequestError) -> Self {
        Self::Failed(error)
    }
}

/// Why a streaming list did not come to its end.
#[derive(Debug, thiserror::Error)]
enum StreamingError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("the streaming list ended early")]
    EndedEarly,
    /// A server that ignores the request for a list sends an ordinary watch.
    #[error("the list has no end")]
    Ignored,
}

pub(crate) struct Reflector<S> {
    context: Arc<Context>,
    source: Source,
    sink: S,
    /// The resourceVersion up to which the sink has every change. It outlives any state, so that a
    /// step which is cancelled loses nothing. Without it the next step is a list.
    position: Option<String>,
    /// False once this server has shown that it cannot stream a list.
    can_stream: bool,
    backoff: Backoff,
}

impl<S: Sink> Reflector<S> {
    pub fn new(context: Arc<Context>, source: Source, sink: S) -> Self {
        Self {
            context,
            source,
            sink,
            position: None,
            can_stream: true,
            backoff: Backoff::default(),
        }
    }

    /// Runs until it is dropped. It pauses while the cache is stopped or the server is lost.
    pub async fn run(mut self) {
        let context = self.context.clone();
        let mut replaced = pin!(context.connection.transport().replaced());
        loop {
            let cause = tokio::select! {
                biased;
                () = &mut replaced => {
                    replaced.set(context.connection.transport().replaced());
                    // The new credentials may lead to another server, where our version means nothing.
                    self.position = None;
                    self.can_stream = true;
                    "the credentials were replaced".into()
                }
                cause = context.interrupted() => cause,
                never = self.follow() => match never {},
            };
            self.backoff.reset();
            self.sink.report(Status::new(cache::State::Stale, cause));
            context.usable().await;
            sleep(Backoff::spread()).await;
        }
    }

    async fn follow(&mut self) -> Infallible {
        let mut busy = None;
        let mut state = self.start();
        loop {
            if matches!(state, State::BackingOff(_)) {
                busy = None;
            } else if busy.is_none() {
                busy = Some(self.context.busy());
            }
            state = self.step(state).await;
        }
    }

    /// Does what a state stands for, and returns the next one.
    pub(super) async fn step(&mut self, state: State) -> State {
        match state {
            State::StreamingList => match self.streaming_list().await {
                Ok(watch) => State::Watching(watch),
                Err(error) => self.after_streaming_failed(error),
            },
            State::PagedList => match self.paged_list().await {
                Ok(watch) => State::Watching(watch),
                Err(error) => self.after(error.into(), State::Resuming),
            },
            State::Watching(mut watch) => {
                let Err(stop) = self.pass_on_events(&mut watch).await;
                self.close(watch);
                self.after(stop, State::Reopening)
            }
            State::Reopening(version) => match self.source.watch(&version).await {
                Ok(reply) => State::Watching(Watch::new(reply)),
                Err(error) => self.after(error.into(), State::Reopening),
            },
            State::Resuming(version) => match self.resume(&version).await {
                Ok(watch) => State::CatchingUp(watch),
                Err(error) => self.after(error.into(), State::Resuming),
            },
            State::CatchingUp(mut watch) => match self.catch_up(&mut watch).await {
                Ok(()) => {
                    self.sink.report(Status::SYNCED);
                    State::Watching(watch)
                }
                Err(stop) => {
                    self.close(watch);
                    self.after(stop, State::Resuming)
                }
            },
            State::BackingOff(pause) => {
                sleep(pause).await;
                self.start()
            }
        }
    }

    /// The first state, and the one after any pause.
    pub(super) fn start(&self) -> State {
        match &self.position {
            Some(version) => State::Resuming(version.clone()),
            None if self.can_stream && !self.context.policy.read().paged => State::StreamingList,
            None => State::PagedList,
        }
    }

    /// The state after a step has stopped. `retry` makes the one that goes on at once, where that is allowed.
    fn after(&mut self, stop: Stop, retry: fn(String) -> State) -> State {
        let (failure, cause) = match stop {
            Stop::Ended => (
                Failure::Disconnected,
                "the server keeps ending the watch".into(),
            ),
            Stop::Failed(error) => {
                let failure = Failure::of(&error);
                self.sink.failed(failure);
                (failure, error.to_string())
            }
        };
        if failure.needs_list() {
            self.position = None;
        }
        let is_first = self.backoff.is_fresh();
        let pause = self.backoff.fail();
        match (failure, &self.position) {
            // One broken connection, taken up again at once, is no reason to fail reads.
            (Failure::Disconnected, Some(version)) if is_first => retry(version.clone()),
            _ => {
                self.sink.report(Status::new(failure.state(), cause));
                State::BackingOff(pause)
            }
        }
    }

    fn close(&mut self, watch: Watch) {
        if watch.has_worked() {
            self.backoff.reset();
        }
    }

    async fn streaming_list(&mut self) -> Result<Watch, StreamingError> {
        let mut reply = self.source.streaming_list().await?;
        self.sink.begin_list();
        let mut pacer = Pacer::default();
        loop {
            while let Some(end) = reply.next_arrived(|item| take_listed(&mut self.sink, item))? {
                if let Some(version) = end? {
                    self.finish_list(version);
                    return Ok(Watch::new(reply));
                }
            }
            let read = pacer.read_more(&mut reply);
            if !within(self.source.patience, "the streaming list", read).await? {
                return Err(StreamingError::EndedEarly);
            }
        }
    }

    /// Falls back to pages: this once after a failure that may pass, and for good after a refusal.
    fn after_streaming_failed(&mut self, error: StreamingError) -> State {
        let resource = &self.source.format.served.name;
        tracing::debug!(%resource, %error, "no streaming list");
        match error {
            StreamingError::Request(error) => match error.status() {
                // A paged list would get the same answer.
                Some(
                    StatusCode::UNAUTHORIZED
                    | StatusCode::FORBIDDEN
                    | StatusCode::NOT_FOUND
                    | StatusCode::TOO_MANY_REQUESTS,
                ) => {
                    return self.after(error.into(), State::Resuming);
                }
                None | Some(StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT) => {}
                Some(_) => self.can_stream = false,
            },
            StreamingError::EndedEarly => {}
            StreamingError::Ignored => self.can_stream = false,
        }
        State::PagedList
    }

    async fn paged_list(&mut self) -> Result<Watch, RequestError> {
        let sink = &mut self.sink;
        let list = self.source.list(|listed| match listed {
            Listed::Accepted => sink.begin_list(),
            Listed::Object(object) => sink.listed(object),
        });
        let version = list.await?;
        // Opening the watch first keeps a view that may list but not watch from ever counting as synced.
        let reply = self.source.watch(&version).await?;
        self.finish_list(version);
        Ok(Watch::new(reply))
    }

    fn finish_list(&mut self, version: String) {
        self.sink.finish_list(version_number(&version));
        self.position = Some(version);
    }

    async fn resume(&mut self, version: &str) -> Result<Watch, RequestError> {
        self.source.require_version(version).await?;
        Ok(Watch::new(self.source.watch(version).await?))
    }

    async fn pass_on_events(&mut self, watch: &mut Watch) -> Result<Infallible, Stop> {
        loop {
            self.pass_on_arrived(watch)?;
            // Bookmarks come every minute. So after this long, the connection is dead or the resource has none.
            let read = timeout(self.source.patience, watch.reply.read_more()).await;
            let Ok(has_more) = read else {
                return Err(Stop::Ended);
            };
            if !has_more? {
                return Err(Stop::Ended);
            }
        }
    }

    async fn catch_up(&mut self, watch: &mut Watch) -> Result<(), Stop> {
        while let Ok(has_more) = timeout(CAUGHT_UP, watch.reply.read_more()).await {
            if !has_more? {
                return Err(Stop::Ended);
            }
            self.pass_on_arrived(watch)?;
            if watch.has_worked() {
                break;
            }
        }
        Ok(())
    }

    fn pass_on_arrived(&mut self, watch: &mut Watch) -> Result<(), RequestError> {
        while let Some(version) = watch
            .reply
            .next_arrived(|item| take_event(&mut self.sink, item))?
        {
            self.position = Some(version?).filter(|version| !version.is_empty());
        }
        Ok(())
    }
}

/// Passes on an item of a streaming list. At its end, it returns the list's resourceVersion.
fn take_listed(sink: &mut impl Sink, item: Item<'_>) -> Result<Option<String>, StreamingError> {
    match item {
        Item::Stored(object) => {
            sink.listed(object);
            Ok(None)
        }
        Item::Bookmark {
            version,
            ends_list: true,
        } => Ok(Some(version.into())),
        Item::Error { status, message } => Err(RequestError::refused(status, message).into()),
        _ => Err(StreamingError::Ignored),
    }
}

/// Passes on an item of a watch, and returns its resourceVersion.
fn take_event(sink: &mut impl Sink, item: Item<'_>) -> Result<String, RequestError> {
    let version = match item {
        Item::Stored(object) => {
            sink.stored(object);
            object.resource_version()
        }
        Item::Deleted(object) => {
            sink.deleted(object);
            object.resource_version()
        }
        Item::Bookmark { version, .. } => {
            sink.bookmark(version_number(&version));
            version
        }
        Item::Error { status, message } => return Err(RequestError::refused(status, message)),
        Item::EndOfPage { .. } => return Err(out_of_place()),
    };
    Ok(version.into())
}
