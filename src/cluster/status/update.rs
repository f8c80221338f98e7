//! All that is to be said in one object's status, and the one write that says it.

use std::collections::BTreeMap;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    condition::{MAX_MESSAGE_CHARS, with_conditions},
    readiness::{Readiness, Standing},
};
use crate::{
    cache,
    cluster::{
        json::{is_empty, is_same, items},
        target::{Current, Part, Updated},
    },
    connection::explain,
};

const CONDITIONS: &str = "conditions";
const OBSERVED_GENERATION: &str = "observedGeneration";
/// They are not set as fields.
const IGNORED: [&str; 2] = [CONDITIONS, OBSERVED_GENERATION];

/// The fields and conditions that an object's status should have. What it does not mention stays as
/// it is, so that other controllers can have their own.
///
/// ```no_run
/// use watchkeeper::{cache::Entry, cluster::{Readiness, StatusUpdate, Writer}};
///
/// # async fn demo(writer: Writer, site: Entry) -> Result<(), watchkeeper::BoxError> {
/// let mut status = StatusUpdate::default();
/// status.set_field("url", "https://example.com");
/// status.condition("Certified", None, "Pending", "The authority has not answered");
/// status.readiness(&Readiness::ready("Published", ""));
/// writer.write_status(&site, &status).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default)]
pub struct StatusUpdate {
    /// Null removes a field.
    fields: BTreeMap<String, Value>,
    /// Gives the fields of a stored status that the type given to `set` knows.
    known_fields: Option<fn(&Value) -> Vec<String>>,
    /// Their generation is filled in when they are written.
    conditions: Vec<Condition>,
    removed_conditions: Vec<String>,
}

/// Why a status is not as it was declared.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StatusError {
    /// The cached object cannot be read.
    #[error(transparent)]
    Cache(#[from] cache::Error),
    /// The server refused, or did not answer. A kind with no status subresource is "not found".
    #[error("cannot write the status: {}", explain(.0))]
    Request(#[source] Box<kube::Error>),
    /// The rest was written.
    #[error("the server has dropped status.{0}; add it to the resource's schema")]
    Dropped(String),
}

impl From<kube::Error> for StatusError {
    fn from(error: kube::Error) -> Self {
        Self::Request(error.into())
    }
}

impl StatusUpdate {
    /// Sets every field that `S` has, and removes those that this value leaves out. Its `conditions`
    /// and `observedGeneration` are ignored.
    ///
    /// # Errors
    /// When `status` does not serialize as a map.
    pub fn set<S: Serialize + DeserializeOwned>(&mut self, status: &S) -> serde_json::Result<()> {
        let fields: BTreeMap<String, Value> =
            serde_json::from_value(serde_json::to_value(status)?)?;
        self.fields.extend(fields);
        self.known_fields = Some(|stored| {
            let known = S::deserialize(stored).and_then(serde_json::to_value);
            match known {
                Ok(Value::Object(fields)) => fields.into_iter().map(|(name, _)| name).collect(),
                _ => Vec::new(),
            }
        });
        Ok(())
    }

    /// Replaces one field of the status. `None` removes it.
    pub fn set_field(&mut self, name: &str, value: impl Into<Value>) {
        self.fields.insert(name.into(), value.into());
    }

    /// Sets a condition to `true`, `false`, or with `None` to `Unknown`. `reason` is one word in
    /// UpperCamelCase. Its `lastTransitionTime` moves only when that answer does.
    pub fn condition(
        &mut self,
        kind: &str,
        holds: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) {
        let status = match holds.into() {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let condition = Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.chars().take(MAX_MESSAGE_CHARS).collect(),
            observed_generation: None,
            last_transition_time: Time(Timestamp::now()),
        };
        self.removed_conditions.retain(|removed| removed != kind);
        match self.conditions.iter_mut().find(|old| old.type_ == kind) {
            Some(old) => *old = condition,
            None => self.conditions.push(condition),
        }
    }

    /// Takes a condition out of the status.
    pub fn remove_condition(&mut self, kind: &str) {
        self.conditions.retain(|condition| condition.type_ != kind);
        self.removed_conditions.push(kind.into());
    }

    /// Sets `Ready`, and kstatus's `Reconciling` and `Stalled`. The message goes on `Ready` and on
    /// the one that holds.
    pub fn readiness(&mut self, readiness: &Readiness) {
        for (kind, standing) in [
            ("Ready", Standing::Ready),
            ("Reconciling", Standing::Reconciling),
            ("Stalled", Standing::Stalled),
        ] {
            let holds = readiness.standing == standing;
            let has_message = holds || standing == Standing::Ready;
            let message = if has_message { &*readiness.message } else { "" };
            self.condition(kind, holds, &readiness.reason, message);
        }
    }

    /// The condition of this type that has been set.
    pub(crate) fn declared(&self, kind: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.type_ == kind)
    }

    /// Writes what differs from the current status, as an observation of `generation`.
    pub(crate) async fn write(
        &self,
        current: &mut Current,
        generation: i64,
    ) -> Result<Updated, StatusError> {
        let patch = |object: &Value| Some(json!({"status": self.patch_for(object, generation)?}));
        let updated = current.update(Part::Status, patch).await?;
        if updated == Updated::Written
            && let Some(field) = self.dropped_from(&current.object["status"])
        {
            return Err(StatusError::Dropped(field));
        }
        Ok(updated)
    }

    /// The merge patch of the status, or `None` if nothing is to be written.
    fn patch_for(&self, object: &Value, generation: i64) -> Option<Value> {
        let stored = &object["status"];
        let observed = stored[OBSERVED_GENERATION].as_i64();
        // A replica that has seen a later spec has written it.
        if observed > Some(generation) && observed <= object["metadata"]["generation"].as_i64() {
            return None;
        }
        let mut patch = Map::new();
        let left_out = self
            .known_fields
            .map(|known| known(stored))
            .unwrap_or_default();
        for name in left_out.iter().chain(self.fields.keys()) {
            let wanted = self.fields.get(name).unwrap_or(&Value::Null);
            if !IGNORED.contains(&name.as_str()) && !is_same(&stored[name], wanted) {
                patch.insert(name.clone(), merge_patch(&stored[name], wanted));
            }
        }
        let generation = (generation > 0).then_some(generation);
        let conditions = self.conditions.iter().map(|condition| Condition {
            observed_generation: generation,
            ..condition.clone()
        });
        let stored_conditions = items(&stored[CONDITIONS]);
        if let Some(all) = with_conditions(stored_conditions, conditions, &self.removed_conditions)
        {
            patch.insert(CONDITIONS.into(), all.into());
        }
        // A schema may lack this field, and its conditions then tell of a new generation.
        let is_told_anyway = observed.is_none() && patch.is_empty() && !self.conditions.is_empty();
        if generation.is_some() && observed != generation && !is_told_anyway {
            patch.insert(OBSERVED_GENERATION.into(), generation.into());
        }
        (!patch.is_empty()).then_some(patch.into())
    }

    fn dropped_from(&self, stored: &Value) -> Option<String> {
        if !self.conditions.is_empty() && stored[CONDITIONS].is_null() {
            return Some(CONDITIONS.into());
        }
        let mut own = self
            .fields
            .iter()
            .filter(|(name, _)| !IGNORED.contains(&name.as_str()));
        own.find_map(|(name, value)| {
            Some(format!("{name}{}", first_missing(value, &stored[name])?))
        })
    }
}

/// The path below `declared` of the first value that `stored` lacks.
fn first_missing(declared: &Value, stored: &Value) -> Option<String> {
    match declared {
        _ if is_empty(declared) => None,
        _ if stored.is_null() => Some(String::new()),
        Value::Object(fields) => fields.iter().find_map(|(name, value)| {
            Some(format!(".{name}{}", first_missing(value, &stored[name])?))
        }),
        Value::Array(list) => list
            .iter()
            .zip(items(stored))
            .find_map(|(item, stored)| Some(format!("[]{}", first_missing(item, stored)?))),
        _ => None,
    }
}

/// The JSON merge patch that turns `old` into `new`.
fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old_fields), Value::Object(new_fields)) = (old, new) else {
        return new.clone();
    };
    let names = old_fields.keys().chain(new_fields.keys());
    names
        .map(|name| (name, merge_patch(&old[name], &new[name])))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Serialize, Deserialize, Default)]
    struct Own {
        #[serde(skip_serializing_if = "Option::is_none")]
        url: Option<String>,
        #[serde(default)]
        shares: BTreeMap<String, f64>,
    }

    fn object(status: Value) -> Value {
        json!({"metadata": {"generation": 3}, "status": status})
    }

    #[test]
    fn a_typed_status_removes_its_own_fields_and_no_others() {
        let mut update = StatusUpdate::default();
        let shares = [("a".into(), 1.0)].into();
        update.set(&Own { url: None, shares }).unwrap();
        let stored = json!({"url": "old", "shares": {"a": 1, "b": 2}, "foreign": 1, "observedGeneration": 3});
        assert_eq!(
            update.patch_for(&object(stored), 3).unwrap(),
            json!({"url": null, "shares": {"a": 1.0, "b": null}})
        );
        let same = json!({"shares": {"a": 1}, "foreign": 1, "observedGeneration": 3});
        assert_eq!(update.patch_for(&object(same), 3), None);
    }

    #[test]
    fn a_dropped_field_is_found_at_any_depth() {
        let mut update = StatusUpdate::default();
        update.set_field("ends", json!([{"host": "a", "port": 80, "weight": 0}]));
        let dropped = |end| update.dropped_from(&json!({"ends": [end]}));
        assert_eq!(dropped(json!({"host": "a"})).unwrap(), "ends[].port");
        assert_eq!(dropped(json!({"host": "a", "port": 80})), None);
    }

    #[test]
    fn a_new_generation_is_written_by_itself() {
        let patch = StatusUpdate::default().patch_for(&object(json!({"observedGeneration": 2})), 3);
        assert_eq!(patch.unwrap(), json!({"observedGeneration": 3}));
    }

    #[test]
    fn the_status_of_a_later_generation_is_not_written_over() {
        let update = StatusUpdate::default();
        assert_eq!(
            update.patch_for(&object(json!({"observedGeneration": 3})), 2),
            None
        );
        assert!(
            update
                .patch_for(&object(json!({"observedGeneration": 99})), 3)
                .is_some()
        );
    }

    #[test]
    fn a_condition_can_be_unknown_or_removed() {
        let mut update = StatusUpdate::default();
        update.condition("Certified", None, "Pending", "");
        update.remove_condition("Old");
        let foreign = json!({"type": "Foreign", "status": "True", "severity": "Info"});
        let stored = json!({"conditions": [{"type": "Old"}, foreign]});
        let patch = update.patch_for(&object(stored), 3).unwrap();
        let [kept, new] = items(&patch["conditions"]) else {
            panic!("{patch}");
        };
        assert_eq!(*kept, foreign);
        assert_eq!(new["status"], "Unknown");
        assert_eq!(new["observedGeneration"], 3);
        assert_eq!(update.patch_for(&object(patch), 3), None);
    }
}
