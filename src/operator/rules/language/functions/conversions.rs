//! Functions that give a value another type, or put it in or take it out of an optional.

use std::str::FromStr;

use super::{
    library,
    table::{Call, Function, Outcome},
};
use crate::operator::rules::language::{
    fault::{Fault, excerpt},
    value::Value,
};

/// Writing a number out takes as long as this many steps.
const PRINT_STEPS: usize = 8;

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("type", 1..=1, "type(value)", type_of).paying_its_own(),
    Function::new("dyn", 1..=1, "dyn(value)", itself).paying_its_own(),
    Function::new("bool", 1..=1, "bool(value)", to_bool),
    Function::new("int", 1..=1, "int(value)", to_int),
    Function::new("uint", 1..=1, "uint(value)", to_uint),
    Function::new("double", 1..=1, "double(value)", to_double),
    Function::new("string", 1..=1, "string(value)", to_string),
    Function::new("bytes", 1..=1, "bytes(text)", to_bytes),
    Function::new("optional.none", 0..=0, "optional.none()", none).paying_its_own(),
    Function::new("optional.of", 1..=1, "optional.of(value)", some).paying_its_own(),
    Function::new("optional.ofNonZeroValue", 1..=1, "optional.ofNonZeroValue(value)", non_zero)
        .paying_its_own(),
    Function::new("hasValue", 1..=1, "optional.hasValue()", has_value).paying_its_own(),
    Function::new("value", 1..=1, "optional.value()", value).paying_its_own(),
    Function::new("optional.unwrap", 1..=1, "optional.unwrap(list)", present_values),
    Function::new("unwrapOpt", 1..=1, "list.unwrapOpt()", present_values),
];

fn type_of(call: &mut Call<'_>) -> Outcome {
    Ok(Value::Type(call.arguments[0].type_name()))
}

fn itself(call: &mut Call<'_>) -> Outcome {
    Ok(call.arguments[0].clone())
}

fn unreadable(text: &str, wanted: &'static str) -> Fault {
    let text = excerpt(text);
    Fault::Conversion { text, wanted }
}

fn read<T: FromStr>(text: &str, wanted: &'static str) -> Result<T, Fault> {
    text.parse().map_err(|_| unreadable(text, wanted))
}

fn to_bool(call: &mut Call<'_>) -> Outcome {
    if let Value::Bool(_) = call.arguments[0] {
        return itself(call);
    }
    match call.text(0)? {
        "1" | "t" | "true" | "True" | "TRUE" => Ok(Value::Bool(true)),
        "0" | "f" | "false" | "False" | "FALSE" => Ok(Value::Bool(false)),
        other => Err(unreadable(other, "true or false")),
    }
}

/// A fraction is cut off.
fn whole<T: TryFrom<i128> + FromStr>(call: &Call<'_>, wanted: &'static str) -> Result<T, Fault> {
    let number = match &call.arguments[0] {
        Value::String(text) => return read(text, wanted),
        Value::Double(number) => Value::Double(number.trunc()).as_whole(),
        Value::Foreign(foreign) => match &foreign.value {
            cel::Value::Timestamp(time) => Some(time.timestamp().into()),
            _ => return Err(call.mismatch()),
        },
        other => Some(other.as_whole().ok_or_else(|| call.mismatch())?),
    };
    let fitting = number.and_then(|number| T::try_from(number).ok());
    fitting.ok_or(Fault::Overflow)
}

fn to_int(call: &mut Call<'_>) -> Outcome {
    whole(call, "an int").map(Value::Int)
}

fn to_uint(call: &mut Call<'_>) -> Outcome {
    whole(call, "a uint").map(Value::Uint)
}

fn to_double(call: &mut Call<'_>) -> Outcome {
    let number = match &call.arguments[0] {
        Value::String(text) => read(text, "a number")?,
        other => other.as_double().ok_or_else(|| call.mismatch())?,
    };
    Ok(Value::Double(number))
}

fn to_string(call: &mut Call<'_>) -> Outcome {
    let text = match &call.arguments[0] {
        Value::String(_) => return itself(call),
        Value::Foreign(_) => return library::method(call),
        Value::Bytes(bytes) => {
            let text = str::from_utf8(bytes).map(Value::from);
            return text.map_err(|_| Fault::Argument("the bytes are not UTF-8"));
        }
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        Value::Quantity(quantity) => quantity.to_string(),
        _ => return Err(call.mismatch()),
    };
    call.meter.steps(PRINT_STEPS)?;
    Ok(text.into())
}

fn to_bytes(call: &mut Call<'_>) -> Outcome {
    match call.arguments[0] {
        Value::Bytes(_) => itself(call),
        _ => Ok(Value::Bytes(call.text(0)?.as_bytes().into())),
    }
}

fn none(_: &mut Call<'_>) -> Outcome {
    Ok(Value::Optional(None))
}

fn some(call: &mut Call<'_>) -> Outcome {
    Ok(Value::optional(Some(call.arguments[0].clone())))
}

fn non_zero(call: &mut Call<'_>) -> Outcome {
    let is_zero = match &call.arguments[0] {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::String(text) => text.is_empty(),
        Value::Bytes(bytes) => bytes.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(entries) => entries.is_empty(),
        Value::Foreign(foreign) => foreign.value.is_zero(),
        other => other.compare(&Value::Int(0)).is_some_and(|to| to.is_eq()),
    };
    if is_zero { none(call) } else { some(call) }
}

fn content(optional: &Value) -> Result<Option<&Value>, Fault> {
    match optional {
        Value::Optional(inner) => Ok(inner.as_deref()),
        other => Err(other.is_not("an optional")),
    }
}

fn has_value(call: &mut Call<'_>) -> Outcome {
    Ok(Value::Bool(content(&call.arguments[0])?.is_some()))
}

fn value(call: &mut Call<'_>) -> Outcome {
    content(&call.arguments[0])?.cloned().ok_or(Fault::NoValue)
}

fn present_values(call: &mut Call<'_>) -> Outcome {
    let optionals = call.list(0)?;
    let mut values = Vec::with_capacity(optionals.len());
    for optional in optionals {
        values.extend(content(optional)?.cloned());
    }
    Ok(Value::list(values))
}
