//! Keeps absent fields absent through a conversion.
//!
//! To learn which fields an apply gives up, the API server removes them from the object, has that
//! converted, and looks at which fields the result has. So a required field may be missing, which a
//! Rust type does not take, and a field that comes back as null would never be given up.
//!
//! An object that is not whole is converted twice, with different stand-ins. Only what both results
//! agree on is kept.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json};

use crate::cluster::items;

/// Two sets of stand-ins, which differ wherever the schema allows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Filler {
    One,
    Other,
}

/// Whether no required field is missing, at any depth.
pub(super) fn is_whole(schema: &Value, value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            lacking(schema, fields).is_empty()
                && fields
                    .iter()
                    .all(|(name, field)| is_whole(schema_of(schema, name), field))
        }
        Value::Array(all) => all.iter().all(|item| is_whole(&schema["items"], item)),
        _ => true,
    }
}

fn schema_of<'a>(parent: &'a Value, field: &str) -> &'a Value {
    let declared = parent["properties"].get(field);
    declared.unwrap_or(&parent["additionalProperties"])
}

/// The required fields that are not there. Of a `oneOf`, those of the branch that lacks fewest.
fn lacking<'a>(schema: &'a Value, fields: &Map<String, Value>) -> Vec<&'a str> {
    let is_lacking = |name: &&str| match fields.get(*name) {
        Some(Value::Null) => schema_of(schema, name)["nullable"] != true,
        field => field.is_none(),
    };
    let lacking_of = |part: &'a Value| {
        let required = items(&part["required"]).iter().filter_map(Value::as_str);
        Vec::from_iter(required.filter(is_lacking))
    };
    let mut names = lacking_of(schema);
    let branches = items(&schema["oneOf"]).iter().map(lacking_of);
    names.extend(branches.min_by_key(Vec::len).unwrap_or_default());
    names
}

impl Filler {
    /// Gives each required field that is missing a stand-in.
    pub fn fill(self, schema: &Value, value: Value) -> Value {
        match value {
            Value::Object(mut fields) => {
                for name in lacking(schema, &fields) {
                    fields.insert(name.into(), self.stand_in(schema_of(schema, name)));
                }
                for (name, field) in &mut fields {
                    *field = self.fill(schema_of(schema, name), field.take());
                }
                fields.into()
            }
            Value::Array(all) => {
                let fill = |item| self.fill(&schema["items"], item);
                all.into_iter().map(fill).collect()
            }
            other => other,
        }
    }

    fn stand_in(self, schema: &Value) -> Value {
        let place = u8::from(self == Self::Other);
        let choices = items(&schema["enum"]);
        if let Some(choice) = choices.get(usize::from(place)).or(choices.first()) {
            return choice.clone();
        }
        let least = schema["minimum"].as_f64().map_or(1, |least| least as i64);
        let number = least.max(1).saturating_add(place.into());
        match (schema["type"].as_str(), schema["format"].as_str()) {
            (Some("object"), _) => json!({}),
            (Some("array"), _) => json!([]),
            (Some("boolean"), _) => json!(self == Self::Other),
            (Some("integer" | "number"), _) => json!(number),
            (_, Some("date-time")) => json!(format!("200{place}-01-01T00:00:00Z")),
            (_, Some("byte")) => json!(STANDARD.encode([place])),
            _ => json!(number.to_string()),
        }
    }
}

/// What two values agree on.
pub(super) fn common(one: Value, other: &Value) -> Option<Value> {
    match one {
        Value::Object(fields) if other.is_object() => {
            let shared = |(name, field): (String, Value)| {
                let field = common(field, other.get(&name)?)?;
                Some((name, field))
            };
            Some(Value::Object(
                fields.into_iter().filter_map(shared).collect(),
            ))
        }
        Value::Array(all) if other.as_array().map(Vec::len) == Some(all.len()) => {
            let pairs = all.into_iter().zip(items(other));
            pairs.map(|(item, other)| common(item, other)).collect()
        }
        _ => (one == *other).then_some(one),
    }
}

/// Leaves out each `None` that serde has written as null. Nulls in free-form data stay.
pub(super) fn drop_nulls(schema: &Value, value: &mut Value) {
    match value {
        Value::Object(fields) => {
            let is_optional = |name: &str| {
                schema["properties"].get(name).is_some()
                    && !items(&schema["required"]).contains(&json!(name))
            };
            fields.retain(|name, field| !(field.is_null() && is_optional(name)));
            for (name, field) in fields {
                drop_nulls(schema_of(schema, name), field);
            }
        }
        Value::Array(all) => {
            for item in all {
                drop_nulls(&schema["items"], item);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema() -> Value {
        let source = json!({
            "type": "object",
            "properties": {"git": {"type": "string"}, "image": {"type": "string"}},
            "oneOf": [{"required": ["git"]}, {"required": ["image"]}],
        });
        let port = json!({
            "type": "object",
            "properties": {"name": {"type": "string"}, "number": {"type": "integer", "minimum": 1024}},
            "required": ["name", "number"],
        });
        json!({
            "type": "object",
            "properties": {
                "source": source,
                "ports": {"type": "array", "items": port},
                "note": {"type": "string", "nullable": true},
                "values": {"x-kubernetes-preserve-unknown-fields": true},
            },
            "required": ["source"],
        })
    }

    #[test]
    fn only_what_is_required_is_filled_in_and_none_of_it_is_common() {
        let partial = json!({"ports": [{"name": "web"}]});
        assert!(!is_whole(&schema(), &partial));
        let one = Filler::One.fill(&schema(), partial.clone());
        let ports = json!([{"name": "web", "number": 1024}]);
        assert_eq!(one, json!({"source": {"git": "1"}, "ports": ports}));
        assert!(is_whole(&schema(), &one));
        let other = Filler::Other.fill(&schema(), partial);
        let expected = json!({"source": {}, "ports": [{"name": "web"}]});
        assert_eq!(common(one, &other), Some(expected));
    }

    #[test]
    fn any_one_branch_makes_an_object_whole() {
        assert!(is_whole(&schema(), &json!({"source": {"image": "i"}})));
    }

    #[test]
    fn a_null_in_free_form_data_stays() {
        let mut object = json!({"note": null, "values": {"a": null}});
        drop_nulls(&schema(), &mut object);
        assert_eq!(object, json!({"values": {"a": null}}));
    }
}
