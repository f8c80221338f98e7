//! Whether a change is provably that of one of our writes. Nothing here does I/O.
//!
//! Having the version that the server answered with is not enough. A write that changes nothing is
//! answered with the version that was there, and that may be somebody else's change.

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cache::{Change, Entry},
    cluster::is_same,
    connection::writes::{Outcome, Request, Write},
    controller::reconcile::sources::Trigger,
};

/// They follow from other fields.
const BOOKKEEPING: [&str; 3] = ["generation", "managedFields", "resourceVersion"];

/// Whether a change has led to the state that a write was answered with.
pub(super) fn ends_as(trigger: &Trigger, write: &Write) -> bool {
    let entry = trigger.change.entry();
    entry.uid() == write.uid
        && match write.outcome {
            Outcome::Stored { version } => entry.resource_version() == version,
            Outcome::Removed => trigger.change.is_removal(),
        }
}

/// Whether that write, and nothing else, has made the change.
pub(super) fn is_made_by(trigger: &Trigger, write: &Write) -> bool {
    if trigger.is_merged || !ends_as(trigger, write) {
        return false;
    }
    let request = &write.request;
    match &trigger.change {
        Change::Added(_) => request.has_created,
        // A second delete would have been refused.
        Change::Deleted(_) => write.outcome == Outcome::Removed,
        Change::Updated { old, new } if request.method == Method::DELETE => {
            !old.is_deleting() && new.is_deleting()
        }
        Change::Updated { old, new } => asked_for(request).is_some_and(|asked| {
            let precondition = asked["metadata"]["resourceVersion"].as_str();
            match precondition.and_then(|version| version.parse::<u64>().ok()) {
                Some(version) => version == old.resource_version(),
                None => is_all_asked_for(old, new, &asked),
            }
        }),
        Change::Unfollowed(_) => false,
    }
}

/// The values that a request sets, in the shape of its object.
fn asked_for(request: &Request) -> Option<Value> {
    #[derive(Deserialize)]
    struct Operation {
        op: String,
        path: String,
        #[serde(default)]
        value: Value,
    }
    if !request.is_json_patch {
        return serde_json::from_slice(&request.body).ok();
    }
    let mut asked = json!({});
    for operation in serde_json::from_slice::<Vec<Operation>>(&request.body).ok()? {
        if operation.op == "test" && operation.path != "/metadata/resourceVersion" {
            continue;
        }
        let mut place = &mut asked;
        for step in operation.path.split('/').skip(1) {
            let field = step.replace("~1", "/").replace("~0", "~");
            place = place.as_object_mut()?.entry(field).or_insert(json!({}));
        }
        *place = operation.value;
    }
    Some(asked)
}

/// If somebody else has made exactly the change that we asked for, it is no news either.
fn is_all_asked_for(old: &Entry, new: &Entry, asked: &Value) -> bool {
    // A view of metadata cannot show what else has changed.
    let (Ok(mut old), Ok(mut new)) = (old.decode::<Value>(), new.decode::<Value>()) else {
        return false;
    };
    for object in [&mut old, &mut new] {
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.retain(|field, _| !BOOKKEEPING.contains(&&**field));
        }
    }
    explains(asked, &old, &new)
}

fn explains(asked: &Value, old: &Value, new: &Value) -> bool {
    if old == new {
        return true;
    }
    match (asked, new) {
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            let both = [old, new].into_iter().filter_map(Value::as_object);
            both.flat_map(|object| object.keys())
                .all(|name| match fields.get(name) {
                    Some(asked) => explains(asked, &old[name], &new[name]),
                    None => old[name] == new[name],
                })
        }
        // A list with keys is merged, so it may also have the items of others, as they were.
        (Value::Array(items), Value::Array(after)) if !is_same(asked, new) => {
            let before = old.as_array().map_or(&[][..], Vec::as_slice);
            let mut places = after.iter().enumerate();
            before.len() <= after.len()
                && places.all(|(place, item)| {
                    before.get(place) == Some(item)
                        || items.iter().any(|asked| is_same(asked, item))
                })
        }
        _ => is_same(asked, new),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_is_explained_only_by_the_same_value() {
        let old = json!({"status": {"tries": 1, "note": "a"}});
        let new = json!({"status": {"tries": 2}});
        assert!(explains(
            &json!({"status": {"tries": 2, "note": null}}),
            &old,
            &new
        ));
        assert!(!explains(&json!({"status": {"tries": 2}}), &old, &new));
        assert!(!explains(
            &json!({"status": {"tries": 3, "note": null}}),
            &old,
            &new
        ));
        assert!(!explains(&json!({"spec": {}}), &old, &new));
    }

    #[test]
    fn an_item_that_somebody_else_has_added_to_a_list_is_not_explained() {
        let asked = json!(["ours"]);
        assert!(explains(
            &asked,
            &json!(["theirs", "old"]),
            &json!(["theirs", "ours"])
        ));
        assert!(!explains(
            &asked,
            &json!(["ours"]),
            &json!(["ours", "theirs"])
        ));
    }

    #[test]
    fn what_the_server_tidies_up_is_still_explained() {
        let asked = json!({"tries": [{"at": 2.0, "note": null}]});
        assert!(explains(
            &asked,
            &json!({"tries": [{"at": 1}]}),
            &json!({"tries": [{"at": 2}]})
        ));
    }

    #[test]
    fn a_json_patch_asks_for_the_values_at_its_paths() {
        let patch = json!([
            {"op": "test", "path": "/spec/size", "value": 1},
            {"op": "add", "path": "/metadata/labels/a~1b", "value": "c"},
            {"op": "remove", "path": "/status/note"},
        ]);
        let request = Request {
            body: patch.to_string().into(),
            is_json_patch: true,
            ..Request::default()
        };
        assert_eq!(
            asked_for(&request).unwrap(),
            json!({"metadata": {"labels": {"a/b": "c"}}, "status": {"note": null}})
        );
    }
}
