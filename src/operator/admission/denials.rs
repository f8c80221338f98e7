//! The Events that tell a quota's users about a write that it has refused.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1::ResourceQuota;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use crate::webhook::serving::review::Request;
use crate::{
    cache::{Entry, Query, View},
    cluster::Writer,
    connection::explain,
    quota::{
        Limits, Usage,
        enforce::{Decision, Ground},
    },
};

const REASON: &str = "QuotaDenied";
/// A replica raises one Event for a quota in this time.
const INTERVAL: Duration = Duration::from_secs(30);
const WRITES_AT_ONCE: usize = 4;

/// An Event that is to be raised.
pub(super) struct Denial {
    quota: Entry<ResourceQuota>,
    note: String,
}

/// Nothing else is locked while `raised` is held.
pub(super) struct Denials {
    writer: Writer,
    quotas: View<ResourceQuota>,
    raised: Mutex<Raised>,
    writing: Semaphore,
}

/// By the UID of a quota, when its last Event was.
#[derive(Default)]
struct Raised(HashMap<String, Instant>);

impl Denials {
    pub fn new(writer: Writer, quotas: View<ResourceQuota>) -> Self {
        Self {
            writer,
            quotas,
            raised: Mutex::default(),
            writing: Semaphore::new(WRITES_AT_ONCE),
        }
    }

    /// The Event for a decision, if it is to have one.
    pub fn due(&self, request: &Request, decision: &Decision) -> Option<Denial> {
        let refusal = decision.refusal.as_ref()?;
        if request.dry_run {
            return None;
        }
        let namespace = request.namespace.as_deref()?;
        let (quota, reason) = match decision.ground.as_ref()? {
            Ground::Exceeded { quota } => {
                (self.quotas.entry(namespace, quota).ok()??, refusal.clone())
            }
            // The refusal may quote the object, which those who read Events need not be allowed to see.
            Ground::Untold { key, rule } => (
                self.quota_of(namespace, key)?,
                format!("the QuotaRule {rule} cannot tell its usage of {key}"),
            ),
            Ground::Shared | Ground::Unchecked => return None,
        };
        if !self.raised.lock().take_turn(quota.uid(), Instant::now()) {
            return None;
        }
        let object = format!("{} {}", request.resource.resource, request.name);
        let note = format!("Denied {}: {reason}", object.trim_end());
        Some(Denial { quota, note })
    }

    /// An Event that cannot be raised is only logged.
    pub async fn raise(&self, denial: Denial) {
        let Ok(quota) = denial.quota.object() else {
            return;
        };
        // It is never closed, so this is a permit.
        let _permit = self.writing.acquire().await;
        if let Err(error) = self.writer.warning(&*quota, REASON, &denial.note).await {
            tracing::warn!(error = explain(&error), "cannot raise an Event");
        }
    }

    /// The first quota that limits a rule's key.
    fn quota_of(&self, namespace: &str, key: &str) -> Option<Entry<ResourceQuota>> {
        let entries = self.quotas.entries(&Query::namespace(namespace)).ok()?;
        entries.into_iter().find(|entry| {
            let limits = entry.object().map(|quota| Limits::from(&*quota));
            limits.is_ok_and(|limits| {
                limits.hard.contains_key(key) && limits.covers(&Usage::default())
            })
        })
    }
}

impl Raised {
    /// Whether a quota may have an Event now. If so, it is taken to have had it.
    fn take_turn(&mut self, uid: &str, now: Instant) -> bool {
        let is_recent = |at: &Instant| now - *at < INTERVAL;
        if self.0.get(uid).is_some_and(is_recent) {
            return false;
        }
        self.0.retain(|_, at| is_recent(at));
        self.0.insert(uid.into(), now);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_quota_has_one_event_in_30_s() {
        let start = Instant::now();
        let mut raised = Raised::default();
        let turns = [("a", 0), ("b", 1), ("a", 29), ("a", 30), ("b", 30)]
            .map(|(uid, second)| raised.take_turn(uid, start + Duration::from_secs(second)));
        assert_eq!(turns, [true, true, false, true, false]);
    }
}
