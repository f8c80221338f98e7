//! What a worker answers to the debug listener.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Worker;
use crate::controller::reconcile::{
    debug::{Question, Topic},
    key::{Key, PackedKey},
    views::Unready,
};

/// In each list of keys.
const MAX_KEYS: usize = 100;

impl Worker {
    pub(super) fn answer(&self, Question { topic, answer }: Question) {
        let value = match topic {
            Topic::Summary => Some(self.summary()),
            Topic::Keys => Some(self.summary_with_keys()),
            Topic::Key(key) => self.details_of(&key),
        };
        // Whoever asked may have given up.
        let _ = answer.send(value);
    }

    fn summary(&self) -> Value {
        let views = self.plan.views.iter().map(|view| {
            let status = view.status();
            json!({
                "resource": view.resource().as_str(),
                "state": status.state.to_string(),
                "message": status.message,
                "objects": view.count(),
            })
        });
        let shards = self
            .gate
            .holdings()
            .map(|holdings| Vec::from_iter(holdings.terms().into_keys()));
        json!({
            "active": self.gate.is_open() && shards.as_ref().is_none_or(|held| !held.is_empty()),
            "shards": shards,
            "waitingFor": self.waiting_for.as_ref().map(Unready::to_string),
            "queue": {
                "depth": self.queue.depth(),
                "running": self.running.len(),
                "awaitingWrites": self.awaiting_writes.len(),
                "failing": self.queue.failing().len(),
                "concurrency": self.plan.concurrency,
            },
            "views": Value::from_iter(views),
        })
    }

    fn summary_with_keys(&self) -> Value {
        let failing = Vec::from_iter(self.queue.failing().take(MAX_KEYS).map(PackedKey::unpack));
        let recent = self
            .history
            .iter()
            .flat_map(|history| history.recent_keys());
        let mut summary = self.summary();
        summary["runningKeys"] = self.states_of(self.hangs.keys());
        summary["failingKeys"] = self.states_of(failing.iter());
        summary["recentKeys"] = self.states_of(recent);
        summary
    }

    fn states_of<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Value {
        keys.take(MAX_KEYS).map(|key| self.state_of(key)).collect()
    }

    fn state_of(&self, key: &Key) -> Value {
        let packed = PackedKey::from(key);
        let retry_at = self.queue.retry_at(&packed);
        json!({
            "key": key.to_string(),
            "state": if self.gate.concerns(&key.namespace) { self.queue.state_of(&packed) } else { "OtherShard" },
            "shard": self.gate.holdings().map(|holdings| holdings.shard_of(&key.namespace)),
            "failures": self.queue.failures_of(&packed),
            "nextRetrySeconds": retry_at.map(|at| (at - Instant::now()).as_secs_f64()),
            "awaitedRequest": self.hangs.request_of(key),
        })
    }

    fn details_of(&self, key: &Key) -> Option<Value> {
        let mut details = self.state_of(key);
        match self.history.as_ref().and_then(|history| history.of(key)) {
            Some(Value::Object(history)) => details.as_object_mut()?.extend(history),
            _ if details["state"] == "Idle" => {
                self.plan.views.primary().peek(&key.namespace, &key.name)?;
            }
            _ => {}
        }
        Some(details)
    }
}
