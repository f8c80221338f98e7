//! A sink, with how far it has come and how far it can be trusted. Nothing here does I/O.

use super::{
    Failure, Listed, Sink,
    freshness::Freshness,
    history::{Change, History},
};
use crate::cache::{
    State, Status,
    codec::{RawObject, version_number},
};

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
    told: Told,
}

impl<S: Sink> Progress<S> {
    pub fn new(sink: S) -> Self {
        Self {
            sink,
            position: None,
            history: History::default(),
            freshness: Freshness::default(),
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
        self.position = Some(version);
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
    }

    pub fn failed(&mut self, failure: Failure) {
        self.sink.failed(failure);
    }

    /// Whether the sink counts as synced, in doubt or not.
    pub fn is_trusted(&self) -> bool {
        self.told != Told::NotSynced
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
        self.sink.doubt();
        true
    }

    /// Tells the sink that it is not synced. Only a new proof changes that.
    pub fn distrust(&mut self, status: Status) {
        self.freshness = Freshness::default();
        self.told = Told::NotSynced;
        self.sink.report(status);
    }
}
