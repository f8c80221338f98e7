//! A sink, with how far it has come and how far it can be trusted. Nothing here does I/O.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Failure, Listed, Sink,
    freshness::Freshness,
    history::{Change, History},
};
use crate::cache::{
    State, Status,
    codec::{RawObject, version_number},
};

/// etcd keeps at least five minutes of history, and a position gets twice this old.
const BETWEEN_MILESTONES: Duration = Duration::from_secs(90);

/// What the sink was last told.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Told {
    Synced,
    /// It is synced, and a check is under way.
    InDoubt,
    NotSynced,
}

/// Everything reaches the sink through this, so that the two agree after any call.
pub(super) struct Progress<S> {
    sink: S,
    /// The resourceVersion up to which the sink has every change. Without it, a list is needed.
    pub position: Option<String>,
    pub history: History,
    pub freshness: Freshness,
    /// Whether a watch has ever sent one. Those of a resource with no watch cache do not.
    pub gets_bookmarks: bool,
    /// A version that the server had at `moved_at`, and since which the sink has been synced.
    milestone: Option<u64>,
    /// When the position was last moved, or a milestone taken.
    moved_at: Instant,
    told: Told,
}

impl<S: Sink> Progress<S> {
    pub fn new(sink: S) -> Self {
        Self {
            sink,
            position: None,
            history: History::default(),
            freshness: Freshness::default(),
            gets_bookmarks: false,
            milestone: None,
            moved_at: Instant::now(),
            told: Told::NotSynced,
        }
    }

    pub fn listed(&mut self, listed: Listed<'_>) {
        match listed {
            Listed::Accepted => {
                self.history = History::Empty;
                self.sink.begin_list();
            }
            Listed::Object(object) => {
                self.history.note_listed(object);
                self.sink.listed(object);
            }
        }
    }

    pub fn finish_list(&mut self, version: String) {
        let status = if self.freshness.is_recent() {
            self.told = Told::Synced;
            Status::SYNCED
        } else {
            Status::new(State::Stale, "catching up after a long list")
        };
        self.sink.finish_list(version_number(&version), status);
        self.advance(&version);
    }

    pub fn changed(&mut self, object: &dyn RawObject, change: Change) {
        if change.is_delete {
            self.sink.deleted(object);
        } else {
            self.sink.stored(object);
        }
        self.history.note_event(change);
        self.advance(&object.resource_version());
    }

    pub fn bookmark(&mut self, version: &str) {
        self.sink.bookmark(version_number(version));
        self.advance(version);
    }

    fn advance(&mut self, version: &str) {
        self.freshness.reach(version_number(version));
        self.position = (!version.is_empty()).then(|| version.into());
        self.milestone = None;
        self.moved_at = Instant::now();
    }

    /// Whether the position has to be moved by hand. With no events and no bookmarks it would stay
    /// until etcd is compacted, and then take a list.
    pub fn needs_milestone(&self) -> bool {
        !self.gets_bookmarks && self.moved_at.elapsed() >= BETWEEN_MILESTONES
    }

    /// Takes the server's latest version as the next milestone, and moves the position to the last
    /// one, which is far older than the sink's proof. Returns that position.
    pub fn pass_milestone(&mut self, latest: Option<u64>) -> Option<String> {
        let passed = self.milestone.map(|version| version.to_string());
        if let Some(version) = &passed {
            self.bookmark(version);
        }
        if self.told == Told::Synced {
            self.milestone = latest;
        }
        self.moved_at = Instant::now();
        passed
    }

    pub fn failed(&mut self, failure: Failure) {
        self.sink.failed(failure);
    }

    /// If the sink counts as synced, in doubt or not: until when it may.
    pub fn trusted_until(&self) -> Option<Instant> {
        match self.told {
            Told::Synced | Told::InDoubt => self.freshness.expiry(),
            Told::NotSynced => None,
        }
    }

    /// Makes the sink stale if its proof has become too old.
    pub fn expire(&mut self) {
        let now = Instant::now();
        if self.trusted_until().is_some_and(|until| until <= now) {
            self.distrust(Status::new(State::Stale, "the watch is frozen or late"));
        }
    }

    /// Tells the sink that it is synced, if that is news and there is a proof of it.
    pub fn trust_if_proven(&mut self) {
        if self.told != Told::Synced && self.freshness.is_recent() {
            self.told = Told::Synced;
            self.sink.report(Status::SYNCED);
        }
    }

    /// Keeps a synced sink synced through one check. False if it is not synced, or in doubt already.
    pub fn doubt(&mut self) -> bool {
        if self.told != Told::Synced {
            return false;
        }
        self.told = Told::InDoubt;
        self.milestone = None;
        self.sink.doubt();
        true
    }

    /// Tells the sink that it is not synced. Only a new proof changes that.
    pub fn distrust(&mut self, status: Status) {
        self.freshness = Freshness::default();
        self.milestone = None;
        self.told = Told::NotSynced;
        self.sink.report(status);
    }
}
