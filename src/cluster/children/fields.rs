//! Whether a stored object still has all that was applied to it. Nothing here does I/O.
//!
//! Values cannot tell: the server fills in defaults, writes `0.5` as `500m`, and lets webhooks add to
//! lists. But it notes in `managedFields` who set each field, and whoever changes or removes one takes
//! it away from us. So nothing differs if the same was declared before, and all of it is still ours.

use serde_json::{Map, Value};

use super::manifest::DECLARED;
use crate::cluster::target::{is_empty, items};

/// The fields that `manager` has applied to an object, in the server's notation.
pub(super) fn applied_by<'a>(stored: &'a Value, manager: &str) -> Option<&'a Value> {
    let mut entries = items(&stored["metadata"]["managedFields"]).iter();
    let own = entries.find(|entry| {
        entry["manager"] == manager
            && entry["operation"] == "Apply"
            && is_empty(&entry["subresource"])
    });
    Some(&own?["fieldsV1"])
}

/// Whether applying `manifest` would change nothing. `has_body` says that `stored` is more than
/// metadata, and in the manifest's version.
pub(super) fn is_in_place(manifest: &Value, stored: &Value, has_body: bool, manager: &str) -> bool {
    let digest = |object: &Value| object["metadata"]["annotations"][DECLARED].clone();
    let Some(owned) = applied_by(stored, manager) else {
        return false;
    };
    let is_owned = |(field, declared): (&String, &Value)| match &**field {
        "apiVersion" | "kind" => true,
        "metadata" => fields_of(declared).all(|(field, declared)| {
            let owned = &owned["f:metadata"][format!("f:{field}")];
            field == "name" || owns(owned, declared, Some(&stored["metadata"][field]))
        }),
        _ => {
            let stored = has_body.then(|| &stored[field]);
            owns(&owned[format!("f:{field}")], declared, stored)
        }
    };
    digest(manifest) == digest(stored) && fields_of(manifest).all(is_owned)
}

/// `owned` is null where we own nothing, and empty for a value that is owned as a whole. `stored`
/// is the value there, if that is known.
fn owns(owned: &Value, declared: &Value, stored: Option<&Value>) -> bool {
    let is_whole = owned.as_object().is_some_and(Map::is_empty);
    match declared {
        // A map whose fields have all been taken from us looks like one that is owned as a whole.
        Value::Object(_) if is_whole => stored.is_none_or(|stored| contains(stored, declared)),
        _ if is_whole => true,
        Value::Object(fields) if fields.is_empty() => !owned.is_null(),
        Value::Object(fields) => fields.iter().all(|(field, declared)| {
            let stored = stored.map(|stored| &stored[field]);
            owns(&owned[format!("f:{field}")], declared, stored)
        }),
        // Nobody owns an empty list whose items have keys.
        Value::Array(list) if list.is_empty() => stored.is_none_or(is_empty),
        Value::Array(list) => list.iter().all(|item| owns_item(owned, item, stored)),
        _ => false,
    }
}

/// An item is named by its value, as `v:"a"`, or by its key fields, as `k:{"name":"a"}`.
fn owns_item(owned: &Value, declared: &Value, stored: Option<&Value>) -> bool {
    fields_of(owned).any(|(name, owned)| {
        let Some((form, json)) = name.split_once(':') else {
            return false;
        };
        let Ok(key) = serde_json::from_str::<Value>(json) else {
            return false;
        };
        if form == "v" {
            return key == *declared;
        }
        // A key field may have been left to its default, as a port's protocol mostly is.
        let is_its_key = fields_of(&key)
            .all(|(field, value)| declared.get(field).is_none_or(|declared| declared == value));
        let stored = stored.map(|list| {
            let item = items(list).iter().find(|item| contains(item, &key));
            item.unwrap_or(&Value::Null)
        });
        is_its_key && owns(owned, declared, stored)
    })
}

/// Whether `stored` has all of `declared`, and perhaps defaults beside it.
fn contains(stored: &Value, declared: &Value) -> bool {
    match (stored, declared) {
        (Value::Null, _) => is_empty(declared),
        (Value::Object(_), Value::Object(fields)) => fields
            .iter()
            .all(|(field, declared)| contains(&stored[field], declared)),
        (Value::Array(stored), Value::Array(declared)) => {
            let mut pairs = stored.iter().zip(declared);
            stored.len() == declared.len() && pairs.all(|(one, other)| contains(one, other))
        }
        _ => stored == declared,
    }
}

fn fields_of(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_is_in_place_while_it_is_ours_whatever_its_value() {
        let declared = json!({"cpu": "0.5", "memory": "1Gi"});
        let stored = json!({"cpu": "500m", "memory": "1Gi"});
        let both = json!({"f:cpu": {}, "f:memory": {}});
        assert!(owns(&both, &declared, Some(&stored)));
        assert!(!owns(&json!({"f:cpu": {}}), &declared, Some(&stored)));
    }

    #[test]
    fn an_item_is_found_by_a_key_that_has_a_default() {
        let owned = json!({r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}}});
        let stored = json!([{"port": 443, "protocol": "TCP"}, {"port": 80, "protocol": "TCP"}]);
        assert!(owns(&owned, &json!([{"port": 80}]), Some(&stored)));
        assert!(!owns(&owned, &json!([{"port": 443}]), Some(&stored)));
    }

    #[test]
    fn an_item_of_a_set_is_found_by_its_value() {
        let owned = json!({r#"v:"a""#: {}});
        assert!(owns(&owned, &json!(["a"]), None));
        assert!(!owns(&owned, &json!(["a", "b"]), None));
    }

    #[test]
    fn a_map_that_has_lost_its_last_field_is_not_taken_for_a_whole() {
        let declared = json!({"size": 1});
        assert!(owns(
            &json!({}),
            &declared,
            Some(&json!({"size": 1, "tier": "default"}))
        ));
        assert!(!owns(&json!({}), &declared, Some(&json!({"size": 2}))));
        assert!(!owns(&json!({}), &declared, Some(&json!({}))));
    }

    #[test]
    fn an_empty_list_that_nobody_owns_has_to_be_empty() {
        assert!(owns(&Value::Null, &json!([]), Some(&Value::Null)));
        assert!(!owns(
            &Value::Null,
            &json!([]),
            Some(&json!([{"from": []}]))
        ));
    }
}
