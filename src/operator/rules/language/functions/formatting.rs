//! `text.format(list)`.

use super::{
    library,
    table::{Call, Function, Outcome},
};
use crate::operator::rules::language::{bridge::export, fault::Fault, value::Value};

/// `%f` writes out up to 309 digits and [`MAX_PRECISION`] more.
const PASSES: usize = 96;
const MAX_PRECISION: usize = 100;

pub(super) static FUNCTIONS: &[Function] =
    &[Function::new("format", 2..=2, "text.format(list)", format).times(PASSES)];

fn format(call: &mut Call<'_>) -> Outcome {
    for clause in call.text(0)?.split("%.").skip(1) {
        let digits = clause.split(|c: char| !c.is_ascii_digit()).next();
        let precision = digits.and_then(|digits| digits.parse::<usize>().ok());
        if precision.is_some_and(|precision| precision > MAX_PRECISION) {
            return Err(Fault::Argument("the precision is above 100"));
        }
    }
    // The library writes a map in an order that differs from one call to the next.
    let mut values = call.list(1)?.to_vec();
    for value in &mut values {
        if has_map(value) {
            let mut text = String::new();
            write(value, &mut text);
            *value = text.into();
        }
    }
    library::run(call, call.arguments.first(), &[Value::list(values)])
}

fn has_map(value: &Value) -> bool {
    match value {
        Value::Map(_) => true,
        Value::List(items) => items.iter().any(has_map),
        Value::Optional(Some(inner)) => has_map(inner),
        _ => false,
    }
}

/// Writes a value as Kubernetes does inside a list or a map.
fn write(value: &Value, text: &mut String) {
    let separator = |position| if position == 0 { "" } else { ", " };
    match value {
        Value::Map(entries) => {
            text.push('{');
            for (position, (key, value)) in entries.iter().enumerate() {
                text.push_str(separator(position));
                write(key, text);
                text.push(':');
                write(value, text);
            }
            text.push('}');
        }
        Value::List(items) => {
            text.push('[');
            for (position, item) in items.iter().enumerate() {
                text.push_str(separator(position));
                write(item, text);
            }
            text.push(']');
        }
        Value::Optional(Some(inner)) => write(inner, text),
        Value::Null | Value::Optional(None) => text.push_str("null"),
        Value::Bool(flag) => text.push_str(&flag.to_string()),
        Value::Int(number) => text.push_str(&number.to_string()),
        Value::Uint(number) => text.push_str(&number.to_string()),
        Value::Double(number) => text.push_str(&format!("{number:.6}")),
        Value::String(string) => text.push_str(&format!("{string:?}")),
        other => text.push_str(&format!("{:?}", export(other))),
    }
}
