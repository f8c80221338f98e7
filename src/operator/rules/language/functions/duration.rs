//! Durations, read as Kubernetes reads them.
//!
//! The library's own reader stops in silence at what it does not know, so that `1s1µs100h` would be
//! one second.

use super::{
    library,
    table::{Call, Function, Outcome},
};
use crate::{
    operator::rules::language::{
        fault::{Fault, excerpt},
        operators::QUANTITY_STEPS,
        value::Value,
    },
    quota::Quantity,
};

const SECOND: i64 = 1_000_000_000;
const HOUR: i64 = 3600 * SECOND;

pub(super) static FUNCTIONS: &[Function] =
    &[Function::new("duration", 1..=1, "duration(text)", duration)];

fn duration(call: &mut Call<'_>) -> Outcome {
    if call.arguments[0].type_name() == "google.protobuf.Duration" {
        return Ok(call.arguments[0].clone());
    }
    let text = call.text(0)?;
    // Every two bytes may be a number to read.
    call.meter.steps(text.len() * QUANTITY_STEPS)?;
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let total = nanoseconds(unsigned).ok_or_else(|| Fault::Conversion {
        text: excerpt(text),
        wanted: "a duration of up to 292 years, such as 1h30m",
    })?;
    // The library multiplies in doubles, which is exact for these three parts.
    let sign = if text.starts_with('-') { "-" } else { "" };
    let hours = total / HOUR;
    let seconds = total % HOUR / SECOND;
    let rest = total % SECOND;
    let plain = format!("{sign}{hours}h{seconds}s{rest}ns");
    library::run(call, None, &[Value::from(plain)])
}

/// Of one or more numbers, each with its unit.
fn nanoseconds(mut text: &str) -> Option<i64> {
    if text == "0" {
        return Some(0);
    }
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut total: i64 = 0;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let unit: i64 = match unit {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => HOUR,
            _ => return None,
        };
        let part = number.parse::<Quantity>().ok()?.checked_mul(unit.into())?;
        let rounded_down = Quantity::ZERO - (Quantity::ZERO - part).ceil();
        total = total.checked_add(rounded_down.to_i64()?)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}
