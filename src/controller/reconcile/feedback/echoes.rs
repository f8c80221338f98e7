//! Matches what wakes a key with what its last turn wrote. It has no clock and no I/O of its own.
//!
//! An event can come before the answer to its write, or after the end of the turn. So the wakes of a
//! running key are kept until it ends, and its writes for a while after that.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::proof::{ends_as, is_made_by};
use crate::{
    connection::writes::Write,
    controller::reconcile::{
        key::Key,
        queue::Cause,
        sources::{Trigger, Wake},
    },
};

/// A turn ends when the cache shows its writes, so their events are all but there by then.
const KEEP_WRITES: Duration = Duration::from_secs(10);
/// A running key that is woken more often is taken to have been woken by others too.
const MAX_WAKES: usize = 1024;
/// So many turns in a row that each change the same object, and are woken by that, are a loop.
const LOOP_TURNS: u32 = 20;

/// A key is in `running` from [`begin`](Self::begin) to [`end`](Self::end), and in at most one map.
#[derive(Default)]
pub(in crate::controller::reconcile) struct Echoes {
    running: HashMap<Key, Running>,
    /// The keys whose last turn wrote something.
    ended: HashMap<Key, Ended>,
    /// When each of `ended` ended, oldest first. It may also name earlier turns.
    endings: VecDeque<(Instant, Key)>,
}

struct Running {
    wakes: Vec<(Cause, Arc<Trigger>)>,
    /// Whether it was also woken in a way that `wakes` does not show.
    has_other_wake: bool,
    earlier: Streaks,
}

struct Ended {
    at: Instant,
    writes: Vec<Write>,
    has_failed: bool,
    earlier: Streaks,
    /// Those of `earlier` that this turn has continued, and those that it has begun.
    streaks: Streaks,
    /// Whether somebody else has changed the key's own object, which is reason enough for a turn.
    has_reason: bool,
}

/// For each object, by its UID, how many turns in a row have been woken by their write to it.
type Streaks = HashMap<String, u32>;

/// What the wakes of a key come to.
#[derive(Default)]
pub(in crate::controller::reconcile) struct Heard {
    /// They are all the writes of a turn that has failed, and are not to wake it.
    pub is_held_back: bool,
    /// The write by which the key has just turned out to be in a loop.
    pub looping_write: Option<String>,
}

impl Echoes {
    pub fn begin(&mut self, key: &Key) {
        let last = self.ended.remove(key).filter(|last| !last.has_reason);
        let running = Running {
            wakes: Vec::new(),
            has_other_wake: false,
            earlier: last.map(|last| last.streaks).unwrap_or_default(),
        };
        self.running.insert(key.clone(), running);
    }

    /// Notes that every key has been woken.
    pub fn wake_all(&mut self) {
        for running in self.running.values_mut() {
            running.has_other_wake = true;
        }
    }

    pub fn hear(&mut self, wake: &Wake) -> Heard {
        if let Some(running) = self.running.get_mut(&wake.key) {
            match &wake.trigger {
                Some(trigger) if running.wakes.len() < MAX_WAKES => {
                    running.wakes.push((wake.cause, trigger.clone()));
                }
                _ => running.has_other_wake = true,
            }
            return Heard::default();
        }
        match (self.ended.get_mut(&wake.key), &wake.trigger) {
            (Some(ended), Some(trigger)) => ended.hear(wake.cause, trigger),
            _ => Heard::default(),
        }
    }

    /// Says what the wakes during the turn have come to.
    pub fn end(
        &mut self,
        key: &Key,
        mut writes: Vec<Write>,
        has_failed: bool,
        now: Instant,
    ) -> Heard {
        self.forget_before(now);
        let Some(running) = self.running.remove(key).filter(|_| !writes.is_empty()) else {
            return Heard::default();
        };
        if !has_failed {
            // Only a proof needs them.
            for write in &mut writes {
                write.request.body = Default::default();
            }
        }
        let mut ended = Ended {
            at: now,
            writes,
            has_failed,
            earlier: running.earlier,
            streaks: Streaks::new(),
            has_reason: false,
        };
        let mut all = Heard {
            is_held_back: has_failed && !running.has_other_wake,
            looping_write: None,
        };
        for (cause, trigger) in &running.wakes {
            let heard = ended.hear(*cause, trigger);
            all.is_held_back &= heard.is_held_back;
            all.looping_write = all.looping_write.or(heard.looping_write);
        }
        self.ended.insert(key.clone(), ended);
        self.endings.push_back((now, key.clone()));
        all
    }

    fn forget_before(&mut self, now: Instant) {
        while let Some((at, key)) = self.endings.pop_front_if(|(at, _)| now - *at > KEEP_WRITES) {
            if self.ended.get(&key).is_some_and(|ended| ended.at == at) {
                self.ended.remove(&key);
            }
        }
    }
}

impl Ended {
    fn hear(&mut self, cause: Cause, trigger: &Trigger) -> Heard {
        let mut heard = Heard::default();
        if self.has_failed && self.writes.iter().any(|write| is_made_by(trigger, write)) {
            heard.is_held_back = true;
            return heard;
        }
        let Some(write) = self.writes.iter().find(|write| ends_as(trigger, write)) else {
            self.has_reason |= cause == Cause::Changed;
            return heard;
        };
        let turns = self.earlier.get(&write.uid).unwrap_or(&0).saturating_add(1);
        let is_first = self.streaks.insert(write.uid.clone(), turns).is_none();
        if is_first && turns == LOOP_TURNS {
            heard.looping_write = Some(write.to_string());
        }
        heard
    }
}
