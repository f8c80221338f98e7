//! JSON values, read as the API server means them.

use serde_json::Value;

/// The elements of an array; none of anything else.
pub(super) fn items(array: &Value) -> &[Value] {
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
