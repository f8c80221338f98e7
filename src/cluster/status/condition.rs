//! Status conditions, by Kubernetes' conventions.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use serde_json::{Value, json};

use crate::cluster::json::text;

/// Well below the 32 KiB that the API allows, as a message may quote what a user wrote.
pub(super) const MAX_MESSAGE_CHARS: usize = 2048;

/// A condition about `object` as it is now: at its generation, and at this time.
///
/// ```
/// use watchkeeper::{cluster::{condition, set_condition}, k8s_openapi::api::core::v1::Service};
///
/// let service = Service::default();
/// let ready = || condition(&service, "Ready", true, "Published", "The name resolves");
/// let mut conditions = Vec::new();
/// assert!(set_condition(&mut conditions, ready()));
/// assert!(!set_condition(&mut conditions, ready()));
/// ```
pub fn condition(
    object: &impl kube::Resource,
    kind: &str,
    holds: bool,
    reason: &str,
    message: &str,
) -> Condition {
    Condition {
        type_: kind.into(),
        status: if holds { "True" } else { "False" }.into(),
        reason: reason.into(),
        message: message.chars().take(MAX_MESSAGE_CHARS).collect(),
        observed_generation: object.meta().generation,
        last_transition_time: Time(Timestamp::now()),
    }
}

/// Adds or replaces the condition of its type, keeping `lastTransitionTime` unless the status
/// flips. Returns whether the list changed.
pub fn set_condition(conditions: &mut Vec<Condition>, mut new: Condition) -> bool {
    let Some(old) = conditions.iter_mut().find(|old| old.type_ == new.type_) else {
        conditions.push(new);
        return true;
    };
    if old.status == new.status {
        new.last_transition_time = old.last_transition_time.clone();
    }
    let has_changed = *old != new;
    *old = new;
    has_changed
}

/// Stored conditions with some set and some removed, or `None` if that changes nothing. The others
/// stay as they are, with any fields that only their own kind has.
pub(in crate::cluster) fn with_conditions(
    stored: &[Value],
    set: impl IntoIterator<Item = Condition>,
    removed: &[String],
) -> Option<Vec<Value>> {
    let mut all = stored.to_vec();
    all.retain(|condition| removed.iter().all(|kind| condition["type"] != **kind));
    for condition in set {
        let mut new = json!(condition);
        let Some(old) = all.iter_mut().find(|old| old["type"] == new["type"]) else {
            all.push(new);
            continue;
        };
        let is_same = |field: &str| text(&old[field]) == text(&new[field]);
        if is_same("status") {
            let has_same_generation = old["observedGeneration"] == new["observedGeneration"];
            if is_same("reason") && is_same("message") && has_same_generation {
                continue;
            }
            if let Some(time) = old["lastTransitionTime"].as_str() {
                new["lastTransitionTime"] = time.into();
            }
        }
        *old = new;
    }
    (all != stored).then_some(all)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn the_transition_time_moves_only_when_the_status_flips() {
        let ready = |holds, reason| condition(&Pod::default(), "Ready", holds, reason, "");
        let epoch = Time(Timestamp::UNIX_EPOCH);
        let mut conditions = vec![Condition {
            last_transition_time: epoch.clone(),
            ..ready(true, "A")
        }];
        assert!(!set_condition(&mut conditions, ready(true, "A")));
        assert!(set_condition(&mut conditions, ready(true, "B")));
        assert_eq!(conditions[0].last_transition_time, epoch);
        assert!(set_condition(&mut conditions, ready(false, "B")));
        assert_ne!(conditions[0].last_transition_time, epoch);
    }
}
