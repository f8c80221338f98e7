//! Keeps a [`Sink`] equal to one collection on the server: one namespace, or the whole cluster.
//!
//! ```text
//! StreamingList ──┬─────▶ Watching ── it ends at its timeout ──▶ Reopening ──┐
//!   │ not chosen  │        ▲  ▲ │                                            │
//!   ▼             │        │  └─│────────────────────────────────────────────┘
//! PagedList ──────┘        │    │ it breaks, or is overdue
//!                          │    ▼
//!                         Checking ◀──────────┐ it has a version to go on from
//!                                             │
//! any other failure, or doubt ──▶ BackingOff ─┴──▶ else a list
//! ```
//!
//! The states do not say whether the sink is synced. It is while `freshness.rs` has a recent proof.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::StatusCode;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Backoff, Context, Failure, Listed, Sink, Source,
    freshness::{Ending, SHORT, Timing},
    history::{Change, History, Replay, Verdict},
    progress::Progress,
    request::{
        Reply, out_of_place,
        streaming::{self, StreamingError},
    },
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
/// A watch that takes this long to open may have met a frozen connection, or sat out a restore.
const OPEN_WITHIN: Duration = Duration::from_secs(10);
/// A server that stalls this many streaming lists in a row is not asked for more.
const MAX_STALLS: u8 = 2;
/// After this many failures in a row a list is tried, which a server may answer although it cannot be checked.
const FAILURES_UNTIL_LIST: u32 = 8;

pub(super) enum State {
    StreamingList,
    PagedList,
    /// Waits for the next events of a watch, and passes them on.
    Watching(Box<Watch>),
    /// Opens the next watch from this version. The last one has just ended at its timeout, which
    /// leaves no time for a restore.
    Reopening(String),
    /// Goes on from this version after a gap, if the server still has our [`History`].
    Checking(String),
    BackingOff(Duration),
}

pub(super) struct Watch {
    reply: Reply,
    timing: Timing,
    /// While it is repeating changes that the sink has had.
    replay: Option<Replay>,
}

/// Why a step could not go on.
#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error("the server keeps ending the watch")]
    Ended,
    #[error("the watch is frozen or late")]
    Overdue,
    #[error("the server does not confirm the latest changes; etcd may have been restored")]
    Unconfirmed,
    #[error(transparent)]
    Failed(#[from] RequestError),
}

/// Its fields outlive any state, so that a step which is cancelled loses nothing.
pub(crate) struct Reflector<S> {
    context: Arc<Context>,
    source: Source,
    progress: Progress<S>,
    /// False once this server has shown that it cannot stream a list.
    can_stream: bool,
    stalls: u8,
    backoff: Backoff,
}

impl<S: Sink> Reflector<S> {
    pub fn new(context: Arc<Context>, source: Source, sink: S) -> Self {
        Self {
            context,
            source,
            progress: Progress::new(sink),
            can_stream: true,
            stalls: 0,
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
                () = when_woken(&mut replaced) => {
                    replaced.set(context.connection.transport().replaced());
                    // The new credentials may lead to another server, where our version means nothing.
                    self.progress.position = None;
                    self.can_stream = true;
                    "the credentials were replaced".into()
                }
                cause = when_woken(context.interrupted()) => cause,
                never = self.follow() => match never {},
            };
            self.backoff.reset();
            self.progress
                .distrust(Status::new(cache::State::Stale, cause));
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

    /// The first state, and the one after any pause.
    pub(super) fn start(&self) -> State {
        match &self.progress.position {
            Some(version) => State::Checking(version.clone()),
            None if self.can_stream => State::StreamingList,
            None => State::PagedList,
        }
    }

    /// Does what a state stands for, and returns the next one. No step outlasts the sink's proof.
    pub(super) async fn step(&mut self, state: State) -> State {
        self.progress.expire();
        match (self.progress.trusted_until(), &state) {
            (Some(expiry), State::Reopening(_) | State::Checking(_)) => {
                let next = timeout_at(expiry, self.act(state)).await;
                next.unwrap_or_else(|_| self.start())
            }
            // A watch stays open when the proof expires, as it may still bring the next one.
            _ => self.act(state).await,
        }
    }

    async fn act(&mut self, state: State) -> State {
        let next = match state {
            State::StreamingList if self.source.prefers_pages().await => self.paged_list().await,
            State::StreamingList => self.streaming_list().await,
            State::PagedList => self.paged_list().await,
            State::Watching(watch) => self.read(watch).await,
            State::Reopening(version) => self.reopen(version).await,
            State::Checking(version) => self.check(&version).await,
            State::BackingOff(pause) => {
                sleep(pause).await;
                Ok(self.start())
            }
        };
        next.unwrap_or_else(|stop| self.after(&stop))
    }

    /// The state after a step has stopped.
    fn after(&mut self, stop: &Stop) -> State {
        if let Stop::Failed(error) = stop
            && self.source.falls_back(error)
        {
            // The object was not passed on, so it comes again as JSON.
            return self.start();
        }
        let failure = match stop {
            Stop::Ended | Stop::Overdue => Failure::Disconnected,
            Stop::Unconfirmed => Failure::VersionUnusable,
            Stop::Failed(error) => {
                let failure = Failure::of(error);
                self.progress.failed(failure);
                failure
            }
        };
        let is_first = self.backoff.failures() == 0;
        let mut pause = self.backoff.fail();
        let needs_list = failure.needs_list() || self.backoff.failures() >= FAILURES_UNTIL_LIST;
        if needs_list && self.progress.position.take().is_some() {
            pause += Backoff::before_relist();
        }
        // One broken connection, taken up again at once, is no reason to fail reads.
        let can_go_on = failure == Failure::Disconnected && self.progress.position.is_some();
        if can_go_on && is_first && self.progress.doubt() {
            return self.start();
        }
        self.progress
            .distrust(Status::new(failure.state(), stop.to_string()));
        State::BackingOff(pause)
    }

    async fn streaming_list(&mut self) -> Result<State, Stop> {
        let asked = Instant::now();
        let take = |listed: Listed<'_>| self.progress.listed(listed);
        match streaming::list(&self.source, take).await {
            Ok(version) => {
                self.stalls = 0;
                self.finish_list(version, asked).await
            }
            Err(StreamingError::Request(error)) if self.source.falls_back(&error) => {
                Ok(State::StreamingList)
            }
            Err(error) => self.fall_back_to_pages(error),
        }
    }

    /// This once after a failure that may pass, and for good after a refusal.
    fn fall_back_to_pages(&mut self, error: StreamingError) -> Result<State, Stop> {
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
                ) => return Err(error.into()),
                None | Some(StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT) => {}
                Some(_) => self.can_stream = false,
            },
            StreamingError::EndedEarly => {}
            StreamingError::Stalled => {
                self.stalls = self.stalls.saturating_add(1);
                self.can_stream = self.stalls < MAX_STALLS;
            }
            StreamingError::Endless => self.can_stream = false,
        }
        Ok(State::PagedList)
    }

    async fn paged_list(&mut self) -> Result<State, Stop> {
        let asked = Instant::now();
        let take = |listed: Listed<'_>| self.progress.listed(listed);
        let version = self.source.list(take).await?;
        self.finish_list(version, asked).await
    }

    /// Opening the watch first keeps a view that may list but not watch from ever counting as
    /// synced. A streaming list's own watch is of no use, as its timeout has to outlast the list.
    async fn finish_list(&mut self, version: String, asked: Instant) -> Result<State, Stop> {
        self.progress.freshness.prove(asked);
        let watch = promptly(self.context.patience, self.open(&version)).await?;
        self.progress.finish_list(version);
        Ok(State::Watching(watch))
    }

    async fn reopen(&mut self, mut version: String) -> Result<State, Stop> {
        let patience = self.context.patience;
        if self.progress.needs_milestone() {
            let latest = promptly(patience, self.latest_version(&version)).await?;
            version = self.progress.pass_milestone(latest).unwrap_or(version);
        }
        let watch = promptly(patience, self.open(&version)).await?;
        self.progress.trust_if_proven();
        Ok(State::Watching(watch))
    }

    async fn check(&mut self, version: &str) -> Result<State, Stop> {
        #[cfg(test)]
        if self.context.skips_checks.get().is_some() {
            return self.reopen(version.into()).await;
        }
        let patience = self.context.patience;
        if let Some(replay) = self.progress.history.replay(version_number(version)) {
            promptly(patience, self.aim(version)).await?;
            let from = replay.from.to_string();
            let mut watch = promptly(patience, self.open_for(&from, SHORT)).await?;
            watch.replay = Some(replay);
            return Ok(State::Watching(watch));
        }
        // With no change to ask about, it is enough that there still is no object.
        let asked = Instant::now();
        if matches!(self.progress.history, History::Empty)
            && let Some(version) = promptly(patience, self.source.version_if_empty()).await?
        {
            self.progress.freshness.prove(asked);
            self.progress.bookmark(&version);
            return Ok(State::Reopening(version));
        }
        Err(Stop::Unconfirmed)
    }

    /// Opens the watch after `version` that brings the next proof.
    async fn open(&mut self, version: &str) -> Result<Box<Watch>, Stop> {
        if self.progress.freshness.is_urgent() {
            self.aim(version).await?;
            self.progress.freshness.reach(version_number(version));
        }
        let length = self.progress.freshness.next_watch_length();
        self.open_for(version, length).await
    }

    async fn open_for(&mut self, version: &str, length: Duration) -> Result<Box<Watch>, Stop> {
        let seconds = length.min(self.context.patience).as_secs().max(1);
        let asked = Instant::now();
        let reply = self.source.watch(version, seconds).await?;
        Ok(Box::new(Watch {
            reply,
            timing: Timing::new(asked, Duration::from_secs(seconds)),
            replay: None,
        }))
    }

    async fn aim(&mut self, position: &str) -> Result<(), Stop> {
        let asked = Instant::now();
        if let Some(latest) = self.latest_version(position).await? {
            self.progress.freshness.aim_at(latest, asked);
        }
        Ok(())
    }

    /// `None` from a server that cannot tell. It fails if that is before `position`, as a watch from
    /// there would be accepted, and stay silent.
    async fn latest_version(&mut self, position: &str) -> Result<Option<u64>, Stop> {
        match self.source.latest_version().await {
            Ok(Some(latest)) if latest < version_number(position) => Err(Stop::Unconfirmed),
            Ok(latest) => Ok(latest),
            // If this is not about the question's own selector, the watch will meet it too.
            Err(error) if Failure::of(&error).state().is_failed() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn read(&mut self, mut watch: Box<Watch>) -> Result<State, Stop> {
        let has_more = self.pass_on_more(&mut watch).await;
        if let (Err(Stop::Failed(error)), None) = (&has_more, &watch.replay)
            && self.source.falls_back(error)
            && let Some(position) = self.progress.position.clone()
        {
            // The connection was sound to the last, so there is no gap to check.
            return Ok(State::Reopening(position));
        }
        if watch.timing.open_for() >= SOUND_WATCH {
            self.backoff.reset();
        }
        if has_more? {
            if watch.replay.is_none() {
                self.progress.trust_if_proven();
            }
            return Ok(State::Watching(watch));
        }
        match (watch.timing.ending(), &watch.replay) {
            (Ending::Untimely, _) => return Err(Stop::Ended),
            (_, Some(replay)) if !replay.is_complete() => return Err(Stop::Unconfirmed),
            // There may be more in the past than it has sent.
            (Ending::Busy, Some(_)) => return Ok(self.start()),
            (Ending::Busy, None) => {}
            (Ending::Current(at), _) => {
                self.progress.freshness.prove(at);
                self.progress.trust_if_proven();
            }
        }
        self.backoff.reset();
        let position = self.progress.position.clone();
        position.map(State::Reopening).ok_or(Stop::Unconfirmed)
    }

    /// False when the server has ended the watch.
    async fn pass_on_more(&mut self, watch: &mut Watch) -> Result<bool, Stop> {
        let Watch {
            reply,
            timing,
            replay,
        } = watch;
        let overdue_at = timing.overdue_at();
        let expiry = self.progress.trusted_until().unwrap_or(overdue_at);
        let deadline = expiry.min(overdue_at);
        // One event comes in several pieces, which need not each be a step.
        let pass_on = async {
            loop {
                let has_more = reply.read_more().await?;
                let mut has_passed_on = false;
                while let Some(taken) =
                    reply.next_arrived(|item| self.take_event(item, timing, replay))?
                {
                    taken?;
                    has_passed_on = true;
                }
                if has_passed_on || !has_more {
                    return Ok(has_more);
                }
            }
        };
        match timeout_at(deadline, pass_on).await {
            Ok(has_more) => has_more,
            Err(_) if expiry < overdue_at => Ok(true),
            // Another check would fare no better with a server that ignores the timeout.
            Err(_) if replay.is_some() => Err(Stop::Unconfirmed),
            Err(_) => Err(Stop::Overdue),
        }
    }

    fn take_event(
        &mut self,
        item: Item<'_>,
        timing: &mut Timing,
        replay: &mut Option<Replay>,
    ) -> Result<(), Stop> {
        let (object, change) = match item {
            Item::Stored(object) | Item::Modified(object) => (object, Change::stored(object)),
            Item::Deleted(object) => (object, Change::deleted(object)),
            // It may be from before our position.
            Item::Bookmark { .. } if replay.is_some() => return Ok(()),
            Item::Bookmark { version, .. } => {
                timing.note_bookmark();
                self.progress.gets_bookmarks = true;
                self.progress.bookmark(&version);
                return Ok(());
            }
            Item::Error { status, message } => {
                return Err(RequestError::refused(status, message).into());
            }
            Item::EndOfPage { .. } => return Err(out_of_place().into()),
        };
        timing.note_object();
        match replay.as_mut().map(|replay| replay.judge(change)) {
            Some(Verdict::Known) => return Ok(()),
            Some(Verdict::Differs) => return Err(Stop::Unconfirmed),
            Some(Verdict::New) | None => *replay = None,
        }
        self.progress.changed(object, change);
        Ok(())
    }
}

/// Polls a future only after it has been woken, and not for each frame that its task reads.
async fn when_woken<F: Future>(seldom: F) -> F::Output {
    FuturesUnordered::from_iter([seldom])
        .select_next_some()
        .await
}

/// Gives up on a request that is answered at once when all is well.
async fn promptly<T, E: Into<Stop>>(
    patience: Duration,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, Stop> {
    let answer = async { Ok(request.await) };
    let answer = within(OPEN_WITHIN.min(patience), "the request", answer).await?;
    answer.map_err(Into::into)
}
