//! The shards that this replica holds, as its workers see them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::Stream;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::watch, time::Instant};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::{
    cache::{ShardFilter, shard_of},
    controller::leader::leadership::{Leadership, Term},
};

/// For each of some shards, the number of the term in which it is held.
pub(in crate::controller) type Terms = BTreeMap<u32, u64>;

/// Clones share everything. Only the task of the member changes what is held.
#[derive(Clone)]
pub(in crate::controller) struct Holdings(Arc<Inner>);

struct Inner {
    slots: Vec<Slot>,
    /// It has each shard from before its term begins until after it has ended.
    filter: ShardFilter,
    /// The number of the latest term of any shard. Receivers are woken when one begins or ends.
    latest_term: watch::Sender<u64>,
    /// Set when the runtime begins to shut down.
    is_stopping: AtomicBool,
    /// For the debug listener. No other lock is taken under it.
    report: Mutex<Value>,
}

/// One shard. Its holder leads it, as the leader of an election leads every key.
struct Slot {
    leadership: Leadership,
    /// Closed while the shard drains.
    turns: TaskTracker,
}

impl Holdings {
    /// None of `count` shards, of which there is at least one.
    pub fn new(count: u32) -> Self {
        let slot = |_| Slot {
            leadership: Leadership::standby(),
            turns: TaskTracker::new(),
        };
        Self(Arc::new(Inner {
            slots: (0..count).map(slot).collect(),
            filter: ShardFilter::new(count),
            latest_term: watch::Sender::new(0),
            is_stopping: AtomicBool::new(false),
            report: Mutex::default(),
        }))
    }

    pub fn count(&self) -> u32 {
        self.0.slots.len() as u32
    }

    pub fn shard_of(&self, namespace: &str) -> u32 {
        shard_of(namespace, self.count())
    }

    pub fn filter(&self) -> &ShardFilter {
        &self.0.filter
    }

    /// The standing of this replica as the holder of one shard.
    pub fn leadership(&self, shard: u32) -> &Leadership {
        &self.slot(shard).leadership
    }

    /// The shards that are held at this moment.
    pub fn terms(&self) -> Terms {
        let term_of = |shard| Some((shard, self.leadership(shard).term()?.number));
        (0..self.count()).filter_map(term_of).collect()
    }

    /// Yields after a term has been begun or ended. A term also ends by the clock, before that.
    pub fn changes(&self) -> impl Stream<Item = ()> + use<> {
        crate::ticks(&self.0.latest_term)
    }

    /// The shard is not handed on while this is held. `None` if it is draining.
    pub fn begin_turn(&self, shard: u32) -> Option<TaskTrackerToken> {
        let turns = &self.slot(shard).turns;
        // In this order, either the turn sees the drain or the drain sees the turn.
        let turn = turns.token();
        (!turns.is_closed()).then_some(turn)
    }

    /// Has the replica take no further shard. It keeps those that it has until it resigns.
    pub fn stop_taking(&self) {
        self.0.is_stopping.store(true, Relaxed);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.0.is_stopping.load(Relaxed)
    }

    pub fn report(&self) -> Value {
        self.0.report.lock().clone()
    }

    pub(super) fn set_report(&self, report: Value) {
        *self.0.report.lock() = report;
    }

    pub(super) fn turns(&self, shard: u32) -> &TaskTracker {
        &self.slot(shard).turns
    }

    /// Begins, renews and ends terms, so that just these shards have one.
    pub(super) fn hold(&self, shards: &BTreeSet<u32>, until: Instant) {
        let mut has_changed = false;
        for shard in (0..self.count()).filter(|shard| !shards.contains(shard)) {
            has_changed |= self.leadership(shard).set_term(None);
        }
        self.0.filter.set(shards.clone());
        let next_term = *self.0.latest_term.borrow() + 1;
        for shard in shards {
            let Slot { leadership, turns } = self.slot(*shard);
            let number = leadership.term().map_or(next_term, |term| term.number);
            if number == next_term {
                turns.reopen();
            }
            let until = Some(until);
            has_changed |= leadership.set_term(Some(Term { number, until }));
        }
        if has_changed {
            self.0.latest_term.send_replace(next_term);
        }
    }

    fn slot(&self, shard: u32) -> &Slot {
        &self.0.slots[shard as usize]
    }
}
