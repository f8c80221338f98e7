//! The last turns of each key, within a fixed amount of memory.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::paths;
use crate::{
    cache::Change,
    controller::reconcile::{attempt::Finished, key::Key, queue::Turn, sources::Trigger},
};

const MAX_BYTES: usize = 8 << 20;
const TURNS_A_KEY: usize = 10;
const TRIGGERS_A_TURN: usize = 8;
const WRITES_A_TURN: usize = 16;
const MAX_ERROR_CHARS: usize = 1024;
/// About what the maps here take for one key.
const KEY_OVERHEAD: usize = 400;

/// `bytes` is the sum over `keys`, and `by_age` has each of them once. When it is full, the keys
/// that have been quiet longest go.
#[derive(Default)]
pub(in crate::controller::reconcile) struct History {
    keys: HashMap<Key, KeyHistory>,
    by_age: BTreeMap<u64, Key>,
    last_serial: u64,
    bytes: usize,
}

/// Its notes are kept as the text of their JSON, whose size is known.
#[derive(Default)]
struct KeyHistory {
    serial: u64,
    /// What has woken it since its last turn began.
    triggers: Vec<String>,
    further_triggers: usize,
    running: Option<String>,
    /// Oldest first.
    turns: VecDeque<String>,
}

impl KeyHistory {
    fn bytes(&self, key: &Key) -> usize {
        let notes = self.triggers.iter().chain(&self.running).chain(&self.turns);
        let names = 2 * (key.namespace.len() + key.name.len());
        KEY_OVERHEAD + names + notes.map(String::capacity).sum::<usize>()
    }
}

impl History {
    pub fn note_trigger(&mut self, key: &Key, trigger: &Trigger) {
        self.update(key, |history| {
            if history.triggers.len() < TRIGGERS_A_TURN {
                history.triggers.push(note_of(&describe(trigger)));
            } else {
                history.further_triggers += 1;
            }
        });
    }

    /// For triggers that have turned out to wake nothing.
    pub fn forget_triggers(&mut self, key: &Key) {
        self.update(key, |history| {
            history.triggers.clear();
            history.further_triggers = 0;
        });
    }

    pub fn begin(&mut self, key: &Key, turn: Turn) {
        self.update(key, |history| {
            history.running = Some(note_of(&json!({
                "began": Timestamp::now(),
                "cause": format!("{:?}", turn.cause),
                "queuedSeconds": turn.since.elapsed().as_secs_f64(),
                "triggers": parse_all(&std::mem::take(&mut history.triggers)),
                "furtherTriggers": std::mem::take(&mut history.further_triggers),
            })));
        });
    }

    pub fn end(&mut self, finished: &Finished, writes: &[String], retry_in: Option<Duration>) {
        self.update(&finished.key, |history| {
            let mut turn = history.running.take().as_ref().map_or(json!({}), parse);
            let shown = writes.len().min(WRITES_A_TURN);
            let error = finished.error.as_ref();
            turn["durationSeconds"] = finished.duration.as_secs_f64().into();
            turn["writes"] = writes[..shown].into();
            turn["refusedWrites"] = finished
                .refused_writes
                .iter()
                .take(WRITES_A_TURN)
                .cloned()
                .collect();
            turn["furtherWrites"] = (writes.len() - shown).into();
            turn["error"] =
                json!(error.map(|text| String::from_iter(text.chars().take(MAX_ERROR_CHARS))));
            turn["nextRetry"] =
                json!(retry_in.and_then(|wait| Timestamp::now().checked_add(wait).ok()));
            if history.turns.len() == TURNS_A_KEY {
                history.turns.pop_front();
            }
            history.turns.push_back(note_of(&turn));
        });
    }

    /// The keys that were last heard of, newest first.
    pub fn recent_keys(&self) -> impl Iterator<Item = &Key> {
        self.by_age.values().rev()
    }

    /// `None` for a key that it knows nothing of.
    pub fn of(&self, key: &Key) -> Option<Value> {
        let history = self.keys.get(key)?;
        Some(json!({
            "pendingTriggers": parse_all(&history.triggers),
            "running": history.running.as_ref().map(parse),
            "turns": parse_all(history.turns.iter().rev()),
        }))
    }

    fn update(&mut self, key: &Key, change: impl FnOnce(&mut KeyHistory)) {
        let mut history = self.remove(key).unwrap_or_default();
        change(&mut history);
        self.last_serial += 1;
        history.serial = self.last_serial;
        self.bytes += history.bytes(key);
        self.by_age.insert(history.serial, key.clone());
        self.keys.insert(key.clone(), history);
        while self.bytes > MAX_BYTES
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.remove(&oldest);
        }
    }

    fn remove(&mut self, key: &Key) -> Option<KeyHistory> {
        let history = self.keys.remove(key)?;
        self.by_age.remove(&history.serial);
        self.bytes -= history.bytes(key);
        Some(history)
    }
}

fn describe(Trigger { change, is_merged }: &Trigger) -> Value {
    let entry = change.entry();
    let mut changed = Vec::new();
    let event = match change {
        Change::Added(_) => "Added",
        Change::Updated { old, new } => {
            if let (Ok(old), Ok(new)) = (old.to_value(), new.to_value()) {
                changed = paths::changed(&old, &new);
            }
            "Updated"
        }
        Change::Deleted(_) => "Deleted",
        Change::Unfollowed(_) => "Unfollowed",
    };
    json!({
        "event": event,
        "kind": entry.served().kind,
        "namespace": entry.namespace(),
        "name": entry.name(),
        "changed": changed,
        "merged": is_merged,
    })
}

fn note_of(value: &Value) -> String {
    let mut note = value.to_string();
    note.shrink_to_fit();
    note
}

fn parse(note: &impl AsRef<str>) -> Value {
    serde_json::from_str(note.as_ref()).unwrap_or_default()
}

fn parse_all<'a>(notes: impl IntoIterator<Item = &'a String>) -> Value {
    notes.into_iter().map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::reconcile::queue::Outcome;

    fn fail(history: &mut History, key: &Key) {
        let finished = Finished {
            key: key.clone(),
            outcome: Outcome::Failed,
            error: Some("x".repeat(100_000)),
            duration: Duration::ZERO,
            writes: Vec::new(),
            refused_writes: Vec::new(),
        };
        history.end(&finished, &[], None);
    }

    #[test]
    fn a_key_keeps_its_last_turns() {
        let mut history = History::default();
        let key = Key::new("a", "b");
        for _ in 0..3 * TURNS_A_KEY {
            fail(&mut history, &key);
        }
        let turns = &history.of(&key).unwrap()["turns"];
        assert_eq!(turns.as_array().unwrap().len(), TURNS_A_KEY);
    }

    #[test]
    fn the_quietest_keys_make_room() {
        let mut history = History::default();
        let busy = Key::new("a", "busy");
        for number in 0..8000 {
            fail(&mut history, &Key::new("a", number.to_string()));
            if number % 1000 == 0 {
                fail(&mut history, &busy);
            }
        }
        assert!(history.bytes <= MAX_BYTES);
        assert_eq!(history.by_age.len(), history.keys.len());
        assert!(history.of(&busy).is_some() && history.of(&Key::new("a", "0")).is_none());
    }
}
