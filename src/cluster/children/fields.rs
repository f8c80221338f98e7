//! Whether a stored object still has all that was applied to it. Nothing here does I/O.
//!
//! Values cannot tell: the server fills in defaults, writes `0.5` as `500m`, and lets webhooks add to
//! lists. But it notes in `managedFields` who set each field, and whoever changes or removes one takes
//! it away from us. So nothing differs if the same was declared before, and all of it is still ours.

use serde_json::{Map, Value};

use super::marks::DECLARED;
use crate::cluster::json::{is_empty, is_same, items};

/// Whether `manager` has applied to an object.
pub(super) fn is_applied_by(stored: &Value, manager: &str) -> bool {
    !Spot::of(stored, manager).ours.is_null()
}

/// Whether applying `manifest` would change nothing. `has_body` says that `stored` is more than
/// metadata, and in the manifest's version.
pub(super) fn is_in_place(manifest: &Value, stored: &Value, has_body: bool, manager: &str) -> bool {
    let digest = |object: &Value| object["metadata"]["annotations"][DECLARED].clone();
    let object = Spot::of(stored, manager);
    let is_ours = |(field, declared): (&String, &Value)| match &**field {
        "apiVersion" | "kind" => true,
        "metadata" => fields_of(declared).all(|(field, declared)| {
            field == "name" || object.field("metadata").field(field).has(declared)
        }),
        _ if has_body => object.field(field).has(declared),
        _ => Spot {
            stored: None,
            ..object.field(field)
        }
        .has(declared),
    };
    digest(manifest) == digest(stored) && fields_of(manifest).all(is_ours)
}

/// One place in an object, with what each manager owns there in the server's notation: null for
/// nothing, and an empty map for the value as a whole.
struct Spot<'a> {
    ours: &'a Value,
    others: Vec<&'a Value>,
    /// The value there, if that is known.
    stored: Option<&'a Value>,
}

fn is_whole(owned: &Value) -> bool {
    owned.as_object().is_some_and(Map::is_empty)
}

impl<'a> Spot<'a> {
    fn of(stored: &'a Value, manager: &str) -> Self {
        let mut spot = Self {
            ours: &Value::Null,
            others: Vec::new(),
            stored: Some(stored),
        };
        for entry in items(&stored["metadata"]["managedFields"]) {
            if entry["manager"] == manager
                && entry["operation"] == "Apply"
                && is_empty(&entry["subresource"])
            {
                spot.ours = &entry["fieldsV1"];
            } else {
                spot.others.push(&entry["fieldsV1"]);
            }
        }
        spot
    }

    fn below(&self, name: &str, stored: Option<&'a Value>) -> Self {
        Self {
            ours: &self.ours[name],
            others: self
                .others
                .iter()
                .filter_map(|owned| owned.get(name))
                .collect(),
            stored,
        }
    }

    fn field(&self, field: &str) -> Self {
        self.below(
            &format!("f:{field}"),
            self.stored.map(|stored| &stored[field]),
        )
    }

    /// Whether all that is declared here is still ours.
    fn has(&self, declared: &Value) -> bool {
        match declared {
            // A map whose fields have all been taken from us looks like one that is owned as a whole.
            Value::Object(_) if is_whole(self.ours) => {
                self.stored.is_none_or(|stored| contains(stored, declared))
            }
            _ if is_whole(self.ours) => true,
            Value::Object(fields) if fields.is_empty() => !self.ours.is_null(),
            Value::Object(fields) => fields
                .iter()
                .all(|(field, declared)| self.field(field).has(declared)),
            // Nobody owns an empty list whose items have keys, and others may add theirs to it.
            Value::Array(list) if list.is_empty() => !self.others.iter().copied().any(is_whole),
            Value::Array(list) => self.has_items(list),
            _ => false,
        }
    }

    /// An item is named by its value, as `v:"a"`, or by its key fields, as `k:{"name":"a"}`.
    fn has_items(&self, declared: &[Value]) -> bool {
        let mut keys = Vec::from_iter(fields_of(self.ours).filter_map(|(name, _)| {
            let key = serde_json::from_str::<Value>(name.split_once(':')?.1).ok()?;
            Some((name, key))
        }));
        // A key field may have been left to its default, as a port's protocol mostly is. Such an item
        // must not be given the key of one that states it.
        let mut in_order = Vec::from_iter(declared);
        in_order.sort_by_cached_key(|item| !keys.iter().any(|(_, key)| contains(item, key)));
        in_order.into_iter().all(|item| {
            let Some(place) = keys.iter().position(|(_, key)| may_be_key(key, item)) else {
                return false;
            };
            let (name, key) = keys.swap_remove(place);
            let stored = self.stored.map(|list| {
                let found = items(list).iter().find(|stored| contains(stored, &key));
                found.unwrap_or(&Value::Null)
            });
            self.below(name, stored).has(item)
        })
    }
}

fn may_be_key(key: &Value, item: &Value) -> bool {
    match key {
        Value::Object(fields) => fields
            .iter()
            .all(|(field, value)| item.get(field).is_none_or(|stated| stated == value)),
        _ => key == item,
    }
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
        _ => is_same(stored, declared),
    }
}

fn fields_of(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn owns(ours: &Value, declared: &Value, stored: Option<&Value>) -> bool {
        let others = Vec::new();
        Spot {
            ours,
            others,
            stored,
        }
        .has(declared)
    }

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
    fn two_items_do_not_share_a_key() {
        let declared = json!([{"port": 53}, {"port": 53, "protocol": "UDP"}]);
        let fields = json!({"f:port": {}, "f:protocol": {}});
        let mut ours = json!({r#"k:{"port":53,"protocol":"UDP"}"#: fields});
        assert!(!owns(&ours, &declared, None));
        ours[r#"k:{"port":53,"protocol":"TCP"}"#] = json!({"f:port": {}});
        assert!(owns(&ours, &declared, None));
    }

    #[test]
    fn others_may_add_to_an_empty_list_only_if_its_items_have_keys() {
        let with = |theirs: Value| {
            let others = vec![&theirs];
            Spot {
                ours: &Value::Null,
                others,
                stored: None,
            }
            .has(&json!([]))
        };
        assert!(with(json!({r#"k:{"name":"a"}"#: {}})));
        assert!(!with(json!({})));
    }
}
