//! JSON values, read as the API server means them.

use serde_json::Value;

/// The elements of an array; none of anything else.
pub(crate) fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// A string; empty for anything else.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Whether Go would leave it out of its JSON as empty.
pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
    }
}

/// Equality as the server has it: null is the same as no field, and 1.0 the same as 1.
pub(crate) fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(some), Value::Object(others)) => {
            let mut names = some.keys().chain(others.keys());
            names.all(|name| is_same(&one[name], &other[name]))
        }
        (Value::Array(some), Value::Array(others)) => {
            let mut pairs = some.iter().zip(others);
            some.len() == others.len() && pairs.all(|(one, other)| is_same(one, other))
        }
        _ if one.is_f64() || other.is_f64() => one.as_f64() == other.as_f64(),
        _ => one == other,
    }
}

/// The API group and kind that an object says it has.
pub(super) fn group_and_kind(object: &Value) -> (&str, &str) {
    let group = text(&object["apiVersion"]).split_once('/');
    (group.map_or("", |(group, _)| group), text(&object["kind"]))
}

/// Without the fields that are null, at any depth.
pub(crate) fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, field)| !field.is_null());
            let fields = present.map(|(name, field)| (name.clone(), without_nulls(field)));
            Value::Object(fields.collect())
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

/// Each path, as in `spec.ports[0].name`, at which two values are not [the same](is_same).
#[cfg(any(feature = "webhook", feature = "testing"))]
pub(crate) fn differences(one: &Value, other: &Value) -> Vec<String> {
    fn compare(path: &str, one: &Value, other: &Value, paths: &mut Vec<String>) {
        let objects = [one, other].into_iter().filter_map(Value::as_object);
        let names = std::collections::BTreeSet::from_iter(objects.flat_map(|fields| fields.keys()));
        match (one, other) {
            _ if is_same(one, other) => {}
            (Value::Array(some), Value::Array(others)) if some.len() == others.len() => {
                for (place, (one, other)) in some.iter().zip(others).enumerate() {
                    compare(&format!("{path}[{place}]"), one, other, paths);
                }
            }
            (Value::Object(_), Value::Object(_)) => {
                let dot = if path.is_empty() { "" } else { "." };
                for name in names {
                    compare(
                        &format!("{path}{dot}{name}"),
                        &one[name],
                        &other[name],
                        paths,
                    );
                }
            }
            _ => paths.push(path.into()),
        }
    }
    let mut paths = Vec::new();
    compare("", one, other, &mut paths);
    paths
}
