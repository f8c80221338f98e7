//! Which spec of each SharedQuota is in force.

use std::{collections::BTreeMap, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use crate::{
    cache::{self, Entry, Query, View},
    crds::{Enforcement, SharedQuota, SharedQuotaSpec},
    operator::rules::Compiled,
    quota::shared::{InvalidSpec, SharedLimits, SharedTable},
};

/// One look at the SharedQuotas covers up to this many changes that are waiting.
const BURST: usize = 1024;

/// They are all about the operator's own cluster.
pub(in crate::operator) struct SharedQuotas {
    pub stored: View<SharedQuota>,
    /// It gets each spec before `checked` shows it.
    pub table: Arc<SharedTable>,
    checked: watch::Sender<Result<Checked, cache::Error>>,
}

/// Every SharedQuota by name. A clone is cheap, and never changes.
#[derive(Clone, Default)]
pub(in crate::operator) struct Checked(Arc<BTreeMap<String, Arc<Outcome>>>);

/// What one generation of a SharedQuota comes to.
pub(in crate::operator) struct Outcome {
    uid: String,
    generation: i64,
    /// The resourceVersion that it was made from, as with an `error` it depends on the status too.
    version: u64,
    /// The generation of the last valid spec that this replica has seen, or 0.
    last_valid: i64,
    pub error: Option<InvalidSpec>,
    /// Its spec, or with an `error` the last one that was valid.
    pub active: Option<Arc<SharedLimits>>,
}

impl SharedQuotas {
    pub(super) fn new(stored: View<SharedQuota>, table: SharedTable) -> Self {
        let starting = cache::Error::NotSynced {
            resource: stored.resource().clone(),
            cause: "starting".into(),
        };
        Self {
            stored,
            table: table.into(),
            checked: watch::Sender::new(Err(starting)),
        }
    }

    /// There are none while the CRD is not installed.
    ///
    /// # Errors
    /// While they cannot be read, so that nobody takes that for there being none.
    pub fn checked(&self) -> Result<Checked, cache::Error> {
        self.checked.borrow().clone()
    }

    /// Whether the leader has its webhook registered.
    pub fn is_enforced(&self, name: &str) -> bool {
        let stored = self
            .stored
            .peek("", name)
            .and_then(|entry| entry.object().ok());
        stored.is_some_and(|stored| {
            stored
                .status
                .as_ref()
                .is_some_and(|status| status.is_enforced())
        })
    }

    /// Yields after the answer of [`checked`](Self::checked) has changed.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        crate::ticks(&self.checked).boxed()
    }

    /// Checks each version of each once, and puts it in force.
    pub async fn keep_in_force(&self) {
        let stored = self.stored.accept_stale();
        let changes = stream::select(stored.changes().map(drop), stored.status_changes());
        let mut bursts = changes.ready_chunks(BURST);
        let mut last = Checked::default();
        loop {
            match stored.entries(&Query::all()) {
                Ok(entries) => self.update(&mut last, &entries),
                Err(cache::Error::NotServed { .. }) => self.update(&mut last, &[]),
                Err(error) => self.checked.send_modify(|checked| *checked = Err(error)),
            }
            if bursts.next().await.is_none() {
                return;
            }
        }
    }

    fn update(&self, last: &mut Checked, entries: &[Entry<SharedQuota>]) {
        let current = |entry: &Entry<SharedQuota>| {
            let known = last.of(entry)?;
            (known.error.is_none() || known.version == entry.resource_version())
                .then(|| known.clone())
        };
        let is_same =
            entries.len() == last.0.len() && entries.iter().all(|entry| current(entry).is_some());
        if is_same && self.checked.borrow().is_ok() {
            return;
        }
        let outcome = |entry: &Entry<SharedQuota>| match current(entry) {
            Some(known) => known,
            None => Outcome::of(entry, last.0.get(entry.name())).into(),
        };
        let outcomes = entries
            .iter()
            .map(|entry| (entry.name().into(), outcome(entry)));
        *last = Checked(Arc::new(outcomes.collect()));
        self.table.set(last.in_force().cloned());
        self.checked
            .send_modify(|checked| *checked = Ok(last.clone()));
    }
}

impl Checked {
    /// What this very generation comes to.
    pub fn of(&self, entry: &Entry<SharedQuota>) -> Option<&Arc<Outcome>> {
        let known = self.0.get(entry.name())?;
        (known.uid == entry.uid() && known.generation == entry.generation()).then_some(known)
    }

    /// Whether it has this generation, or a later one.
    pub fn has_reached(&self, entry: &Entry<SharedQuota>) -> bool {
        let known = self.0.get(entry.name());
        known
            .is_some_and(|known| known.uid == entry.uid() && known.generation >= entry.generation())
    }

    /// In the order of their names.
    pub fn in_force(&self) -> impl Iterator<Item = &Arc<SharedLimits>> {
        self.0
            .values()
            .filter_map(|outcome| outcome.active.as_ref())
    }

    /// Those that the webhook acts on.
    pub fn enforced(&self) -> impl Iterator<Item = &Arc<SharedLimits>> {
        let all = self.in_force();
        all.filter(|shared| shared.spec.enforcement != Enforcement::Report)
    }

    /// A digest that is the same on all replicas with the same generations of these and of the rules.
    pub fn revision(&self, rules: &Compiled) -> String {
        let own = self.0.values().map(|known| (&*known.uid, known.generation));
        let mut digest = Sha256::new();
        for (uid, generation) in own.chain(rules.generations()) {
            digest.update(format!("{uid} {generation}\n"));
        }
        format!("{:.16x}", digest.finalize())
    }
}

impl Outcome {
    fn of(entry: &Entry<SharedQuota>, before: Option<&Arc<Self>>) -> Self {
        let object = entry.to_value().unwrap_or_default();
        let before = before.filter(|before| before.uid == entry.uid());
        let mut outcome = Self {
            uid: entry.uid().into(),
            generation: entry.generation(),
            version: entry.resource_version(),
            last_valid: before.map_or(0, |before| before.last_valid),
            error: None,
            active: before.and_then(|before| before.active.clone()),
        };
        match limits_of(entry.name(), &object["spec"]) {
            Ok(limits) => {
                outcome.active = Some(limits.into());
                outcome.last_valid = entry.generation();
            }
            Err(error) => {
                outcome.error = Some(error);
                outcome.fall_back(entry.name(), &object["status"]);
            }
        }
        outcome
    }

    /// An edit that is not valid lifts no limit. The status is the same for every replica, so its
    /// spec wins over the one in memory, unless it was written before that one was.
    fn fall_back(&mut self, name: &str, status: &Value) {
        let is_status_behind = status["observedGeneration"].as_i64() < Some(self.last_valid);
        if let Ok(recorded) = limits_of(name, &status["active"])
            && self
                .active
                .as_ref()
                .is_none_or(|own| !is_status_behind && own.spec != recorded.spec)
        {
            self.active = Some(recorded.into());
        }
    }
}

pub(in crate::operator) fn limits_of(
    name: &str,
    spec: &Value,
) -> Result<SharedLimits, InvalidSpec> {
    let spec = SharedQuotaSpec::deserialize(spec);
    SharedLimits::new(
        name,
        spec.map_err(|error| InvalidSpec::Shape(error.to_string()))?,
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::Memory;

    fn outcome(
        generation: i64,
        spec: &Value,
        status: Value,
        before: Option<&Arc<Outcome>>,
    ) -> Arc<Outcome> {
        let metadata = json!({"name": "team", "uid": "u", "generation": generation});
        let object = json!({"metadata": metadata, "spec": spec, "status": status});
        let view = Memory::new().view::<SharedQuota>(&[serde_json::from_value(object).unwrap()]);
        Outcome::of(&view.entry("", "team").unwrap().unwrap(), before).into()
    }

    #[tokio::test]
    async fn after_an_invalid_edit_the_later_of_the_remembered_and_the_recorded_spec_is_in_force() {
        let spec = |pods: &str| json!({"namespaces": {"include": ["a"]}, "hard": {"pods": pods}});
        let invalid = json!({"namespaces": {}, "hard": {"pods": "1"}, "scopes": ["Typo"]});
        let remembered = outcome(2, &spec("100"), json!({}), None);
        for (observed, limit) in [(1, "100"), (3, "10")] {
            let status = json!({"observedGeneration": observed, "active": spec("10")});
            let outcome = outcome(4, &invalid, status, Some(&remembered));
            assert_eq!(outcome.active.as_ref().unwrap().spec.hard["pods"].0, limit);
        }
    }
}
