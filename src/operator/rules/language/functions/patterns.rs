//! Functions that search a string with a regular expression.

use super::table::{Call, Function, Outcome};
use crate::operator::rules::language::{fault::Fault, value::Value};

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("matches", 2..=2, "text.matches(pattern)", matches).with_pattern(),
    Function::new("find", 2..=2, "text.find(pattern)", find).with_pattern(),
    Function::new("findAll", 2..=3, "text.findAll(pattern[, limit])", find_all).with_pattern(),
];

fn matches(call: &mut Call<'_>) -> Outcome {
    Ok(Value::Bool(!search(call, 1)?.is_empty()))
}

fn find(call: &mut Call<'_>) -> Outcome {
    Ok(search(call, 1)?.pop().unwrap_or_default().into())
}

fn find_all(call: &mut Call<'_>) -> Outcome {
    let found = search(call, call.limit(2)?)?;
    call.meter.slots(2 * found.len())?;
    Ok(Value::list(found.into_iter().map(Value::from).collect()))
}

/// The first `limit` matches.
fn search<'a>(call: &mut Call<'a>, limit: usize) -> Result<Vec<&'a str>, Fault> {
    let text = call.text(0)?;
    let pattern = match call.literal_pattern {
        Some(pattern) => pattern,
        None => call.patterns.get(call.text(1)?, call.meter)?,
    };
    let mut found = Vec::new();
    let mut from = 0;
    let mut last_end = None;
    while found.len() < limit
        && let Some(range) = pattern.find(text, from, call.meter)?
    {
        // An empty match right after another match does not count.
        if Some(range.end) != last_end {
            call.meter.slots(2)?;
            found.push(&text[range.clone()]);
        }
        last_end = Some(range.end);
        from = match range.is_empty() {
            true if range.end == text.len() => break,
            true => text.ceil_char_boundary(range.end + 1),
            false => range.end,
        };
    }
    Ok(found)
}
