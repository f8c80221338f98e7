//! The JSON patch of a mutation.
//!
//! The object that was `sent` has fields that the Rust type does not know, and lacks defaults that the
//! type fills in. So the mutator's result is not compared with that, but with what the type made of
//! it. Only this difference is applied to what was sent:
//!
//! | sent | before | after | result |
//! | --- | --- | --- | --- |
//! | `{a: 1, newer: 2}` | `{a: 1, b: 0}` | `{a: 5, b: 0}` | `{a: 5, newer: 2}` |

use json_patch::Patch;
use serde_json::{Map, Value};

use super::pairing::origins;
use crate::cluster::{items, without_nulls};

/// `as_known` gives an object as the Rust type would write it, if that takes it.
pub(super) fn patch_of(
    sent: &Value,
    before: &Value,
    after: &Value,
    as_known: impl Fn(&Value) -> Option<Value>,
) -> Patch {
    let removed = Vanished::IsRemoved.merge(sent, before, after);
    let emptied = Vanished::IsEmptied.merge(sent, before, after);
    let keeps_more = emptied != removed && as_known(&emptied).as_ref() == Some(after);
    json_patch::diff(sent, if keeps_more { &emptied } else { &removed })
}

/// What it means that a struct is no longer written. Only the Rust type can tell.
#[derive(Clone, Copy)]
enum Vanished {
    /// The mutator has set it to `None`.
    IsRemoved,
    /// It is skipped as empty, so its unknown fields should stay.
    IsEmptied,
}

impl Vanished {
    fn merge(self, sent: &Value, before: &Value, after: &Value) -> Value {
        match (sent, after) {
            _ if before == after => sent.clone(),
            (Value::Object(sent), Value::Object(after)) => {
                self.merge_fields(sent, before, after).into()
            }
            (Value::Array(sent), Value::Array(after)) => {
                self.merge_items(sent, items(before), after).into()
            }
            // A `None` that serde writes as null is a field that is left out.
            _ => without_nulls(after),
        }
    }

    fn merge_fields(
        self,
        sent: &Map<String, Value>,
        before: &Value,
        after: &Map<String, Value>,
    ) -> Map<String, Value> {
        let mut merged = sent.clone();
        for (name, value) in before.as_object().into_iter().flatten() {
            let has_vanished = !value.is_null() && after.get(name).is_none_or(Value::is_null);
            if !has_vanished {
                continue;
            }
            if let (Self::IsEmptied, Some(Value::Object(fields))) = (self, merged.remove(name)) {
                let unknown = self.merge_fields(&fields, value, &Map::new());
                if !unknown.is_empty() {
                    merged.insert(name.clone(), unknown.into());
                }
            }
        }
        for (name, value) in after {
            if !value.is_null() && before[name] != *value {
                let sent = sent.get(name).unwrap_or(&Value::Null);
                merged.insert(name.clone(), self.merge(sent, &before[name], value));
            }
        }
        merged
    }

    fn merge_items(self, sent: &[Value], before: &[Value], after: &[Value]) -> Vec<Value> {
        // A Rust type may hold a list as a set, in another order.
        let keeps_order =
            sent.len() == before.len() && sent.iter().zip(before).all(|(a, b)| agrees(a, b));
        let in_sent = if keeps_order {
            (0..before.len()).map(Some).collect()
        } else {
            origins(sent, before)
        };
        let merged = |(item, origin): (&Value, Option<usize>)| match origin {
            Some(origin) => match in_sent[origin] {
                Some(place) => self.merge(&sent[place], &before[origin], item),
                None => without_nulls(item),
            },
            None => without_nulls(item),
        };
        after
            .iter()
            .zip(origins(before, after))
            .map(merged)
            .collect()
    }
}

/// Whether no field that both have differs.
fn agrees(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Null, _) | (_, Value::Null) | (Value::Array(_), Value::Array(_)) => true,
        (Value::Object(fields), _) => fields.iter().all(|(name, own)| agrees(own, &other[name])),
        _ => one == other,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use serde::{Deserialize, Serialize};
    use serde_json::json;

    use super::*;

    #[derive(Default, Deserialize, Serialize)]
    #[serde(default)]
    struct Spec {
        replicas: i32,
        note: Option<String>,
        #[serde(skip_serializing_if = "Item::is_empty")]
        main: Item,
        spare: Option<Item>,
        items: Vec<Item>,
        set: BTreeSet<Item>,
    }

    #[derive(Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
    #[serde(default)]
    struct Item {
        name: Option<String>,
        port: Option<u32>,
        size: Option<u32>,
    }

    impl Item {
        fn is_empty(&self) -> bool {
            *self == Self::default()
        }

        fn named(name: &str) -> Self {
            Self {
                name: Some(name.into()),
                ..Self::default()
            }
        }
    }

    fn mutated(sent: Value, mutate: impl FnOnce(&mut Spec)) -> Value {
        let mut spec = Spec::deserialize(&sent).unwrap();
        let before = json!(spec);
        mutate(&mut spec);
        let mut result = sent.clone();
        let as_known = |object: &Value| Some(json!(Spec::deserialize(object).ok()?));
        let patch = patch_of(&sent, &before, &json!(spec), as_known);
        json_patch::patch(&mut result, &patch).unwrap();
        result
    }

    #[test]
    fn unknown_fields_stay_and_the_types_defaults_are_not_written() {
        let result = mutated(json!({"newer": {"a": null}}), |spec| {
            spec.note = Some("n".into())
        });
        assert_eq!(result, json!({"newer": {"a": null}, "note": "n"}));
    }

    #[test]
    fn a_field_that_is_set_to_none_is_removed() {
        let result = mutated(json!({"note": "n", "newer": 1}), |spec| spec.note = None);
        assert_eq!(result, json!({"newer": 1}));
    }

    #[test]
    fn a_struct_of_only_unknown_fields_keeps_them_when_it_gets_a_known_one() {
        let result = mutated(json!({"main": {"newer": 1}}), |spec| {
            spec.main.port = Some(80)
        });
        assert_eq!(result, json!({"main": {"newer": 1, "port": 80}}));
    }

    #[test]
    fn an_item_that_is_put_first_gets_nothing_of_the_one_that_was_there() {
        let sent = json!({"items": [{"name": "app", "newer": 1}]});
        let result = mutated(sent, |spec| {
            spec.items[0].port = Some(80);
            spec.items.insert(0, Item::named("sidecar"));
        });
        let expected = json!([{"name": "sidecar"}, {"name": "app", "newer": 1, "port": 80}]);
        assert_eq!(result["items"], expected);
    }

    #[test]
    fn items_without_names_are_followed_by_their_other_fields() {
        let sent = json!({"items": [{"port": 1, "newer": 1}, {"port": 2, "newer": 2}]});
        let result = mutated(sent, |spec| {
            spec.items.remove(0);
            spec.items[0].size = Some(9);
        });
        assert_eq!(result["items"], json!([{"port": 2, "newer": 2, "size": 9}]));
    }

    #[test]
    fn an_item_whose_only_known_field_changes_keeps_the_others() {
        let sent = json!({"items": [{"port": 1, "newer": 1}]});
        let result = mutated(sent, |spec| spec.items[0].port = Some(2));
        assert_eq!(result["items"], json!([{"port": 2, "newer": 1}]));
    }

    #[test]
    fn an_item_whose_only_known_field_changes_keeps_the_others_beside_a_new_item() {
        let sent = json!({"items": [{"port": 1, "newer": 1}]});
        let result = mutated(sent, |spec| {
            spec.items[0].port = Some(2);
            spec.items.push(Item::named("sidecar"));
        });
        assert_eq!(
            result["items"],
            json!([{"port": 2, "newer": 1}, {"name": "sidecar"}])
        );
    }

    #[test]
    fn items_that_look_alike_to_the_type_keep_their_own_fields() {
        let sent = json!({"items": [{"newer": 1}, {"newer": 2}]});
        let result = mutated(sent, |spec| spec.items[0].port = Some(80));
        assert_eq!(
            result["items"],
            json!([{"newer": 1, "port": 80}, {"newer": 2}])
        );
    }

    #[test]
    fn a_struct_that_loses_its_last_known_field_keeps_the_others() {
        let sent = json!({"main": {"port": 80, "newer": 1}});
        let result = mutated(sent, |spec| spec.main.port = None);
        assert_eq!(result, json!({"main": {"newer": 1}}));
    }

    #[test]
    fn a_struct_that_is_removed_goes_as_a_whole() {
        let sent = json!({"spare": {"port": 80, "newer": 1}});
        assert_eq!(mutated(sent, |spec| spec.spare = None), json!({}));
    }

    #[test]
    fn an_item_that_replaces_another_gets_nothing_of_it() {
        let sent = json!({"items": [{"name": "debug", "port": 1, "size": 1, "newer": 1}]});
        let result = mutated(sent, |spec| {
            spec.items[0].name = Some("proxy".into());
            spec.items[0].port = Some(2);
        });
        assert_eq!(
            result["items"],
            json!([{"name": "proxy", "port": 2, "size": 1}])
        );
    }

    #[test]
    fn an_item_that_is_renamed_keeps_its_fields() {
        let sent = json!({"items": [{"name": "a", "port": 1, "newer": 1}]});
        let result = mutated(sent, |spec| spec.items[0].name = Some("b".into()));
        assert_eq!(
            result["items"],
            json!([{"name": "b", "port": 1, "newer": 1}])
        );
    }

    #[test]
    fn a_set_may_reorder_its_items() {
        let sent = json!({"set": [{"name": "c", "newer": 3}, {"name": "a", "newer": 1}]});
        let result = mutated(sent, |spec| spec.set.extend([Item::named("b")]));
        let expected = json!([{"name": "a", "newer": 1}, {"name": "b"}, {"name": "c", "newer": 3}]);
        assert_eq!(result["set"], expected);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn named_items_keep_their_unknown_fields_through_any_edit(
            count in 0..6_usize,
            edits in prop::collection::vec((0..4_u8, 0..8_usize, 0..8_usize), 0..8),
        ) {
            let item = |number| json!({"name": format!("old-{number}"), "newer": format!("old-{number}")});
            let sent = json!({"items": Value::from_iter((0..count).map(item))});
            let mut expected = Value::Null;
            let result = mutated(sent, |spec| {
                for (number, (edit, here, there)) in edits.into_iter().enumerate() {
                    let length = spec.items.len();
                    match edit {
                        0 => spec.items.insert(here % (length + 1), Item::named(&format!("new-{number}"))),
                        _ if length == 0 => {}
                        1 => drop(spec.items.remove(here % length)),
                        2 => spec.items.swap(here % length, there % length),
                        _ => spec.items[here % length].port = Some(there as u32),
                    }
                }
                expected = json!(spec);
            });
            prop_assert_eq!(json!(Spec::deserialize(&result).unwrap()), expected);
            for item in result["items"].as_array().unwrap() {
                if item["name"].as_str().unwrap().starts_with("old") {
                    prop_assert_eq!(&item["newer"], &item["name"]);
                }
            }
        }
    }
}
