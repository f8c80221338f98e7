//! Functions of strings. Positions and sizes count characters, as in Kubernetes.

use super::table::{Call, Function, Outcome, position};
use crate::operator::rules::language::{fault::Fault, value::Value};

/// A new string is built once as a `String` and once more as a shared one.
const COPIES: usize = 2;

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("startsWith", 2..=2, "text.startsWith(text)", starts_with).paying_its_own(),
    Function::new("endsWith", 2..=2, "text.endsWith(text)", ends_with).paying_its_own(),
    Function::new("lowerAscii", 1..=1, "text.lowerAscii()", lower_ascii),
    Function::new("upperAscii", 1..=1, "text.upperAscii()", upper_ascii),
    Function::new("trim", 1..=1, "text.trim()", trim),
    Function::new("charAt", 2..=2, "text.charAt(index)", char_at),
    Function::new("substring", 2..=3, "text.substring(start[, end])", substring).times(COPIES),
    Function::new("replace", 3..=4, "text.replace(old, new[, limit])", replace),
    Function::new("split", 2..=3, "text.split(separator[, limit])", split),
    Function::new("join", 1..=2, "list.join([separator])", join),
];

fn starts_with(call: &mut Call<'_>) -> Outcome {
    let prefix = call.text(1)?;
    call.meter.bytes(prefix.len())?;
    Ok(Value::Bool(call.text(0)?.starts_with(prefix)))
}

fn ends_with(call: &mut Call<'_>) -> Outcome {
    let suffix = call.text(1)?;
    call.meter.bytes(suffix.len())?;
    Ok(Value::Bool(call.text(0)?.ends_with(suffix)))
}

fn lower_ascii(call: &mut Call<'_>) -> Outcome {
    Ok(call.text(0)?.to_ascii_lowercase().into())
}

fn upper_ascii(call: &mut Call<'_>) -> Outcome {
    Ok(call.text(0)?.to_ascii_uppercase().into())
}

fn trim(call: &mut Call<'_>) -> Outcome {
    Ok(call.text(0)?.trim().into())
}

/// The byte offset of a character, or of the end.
fn offset(text: &str, index: i64) -> Result<usize, Fault> {
    let position = position(index, text.chars().count())?;
    let character = text.char_indices().nth(position);
    Ok(character.map_or(text.len(), |(offset, _)| offset))
}

fn char_at(call: &mut Call<'_>) -> Outcome {
    let text = call.text(0)?;
    let rest = &text[offset(text, call.int(1)?)?..];
    Ok(rest[..rest.ceil_char_boundary(1)].into())
}

fn substring(call: &mut Call<'_>) -> Outcome {
    let text = call.text(0)?;
    let start = offset(text, call.int(1)?)?;
    let end = match call.int_if_given(2)? {
        Some(index) => offset(text, index)?,
        None => text.len(),
    };
    let part = text.get(start..end);
    Ok(part
        .ok_or(Fault::Argument("it ends before it starts"))?
        .into())
}

pub(super) fn index_of(call: &mut Call<'_>) -> Outcome {
    let text = call.text(0)?;
    let from = clamped_offset(text, call.int_if_given(2)?.unwrap_or(0));
    let found = text[from..].find(call.text(1)?);
    Ok(character_index(text, found.map(|offset| from + offset)))
}

pub(super) fn last_index_of(call: &mut Call<'_>) -> Outcome {
    let text = call.text(0)?;
    let wanted = call.text(1)?;
    let latest = clamped_offset(text, call.int_if_given(2)?.unwrap_or(i64::MAX));
    let searched = &text[..text.floor_char_boundary(latest + wanted.len())];
    Ok(character_index(text, searched.rfind(wanted)))
}

fn clamped_offset(text: &str, index: i64) -> usize {
    offset(text, index.max(0)).unwrap_or(text.len())
}

fn character_index(text: &str, offset: Option<usize>) -> Value {
    match offset {
        Some(offset) => text[..offset].chars().count().into(),
        None => Value::Int(-1),
    }
}

/// Pays for a step at each of the first `limit` matches, and counts them.
fn count_matches(call: &mut Call<'_>, limit: usize) -> Result<usize, Fault> {
    let mut count = 0;
    for _ in call.text(0)?.matches(call.text(1)?).take(limit) {
        call.meter.steps(2)?;
        count += 1;
    }
    Ok(count)
}

fn replace(call: &mut Call<'_>) -> Outcome {
    let text = call.text(0)?;
    let new = call.text(2)?;
    let count = count_matches(call, call.limit(3)?)?;
    let size = text.len().saturating_add(count.saturating_mul(new.len()));
    // The `String` may grow to twice its length.
    call.meter.bytes(size.saturating_mul(COPIES + 1))?;
    Ok(text.replacen(call.text(1)?, new, count).into())
}

fn split(call: &mut Call<'_>) -> Outcome {
    let text = call.text(0)?;
    let separator = call.text(1)?;
    let limit = call.limit(2)?;
    let count = limit.min(count_matches(call, limit)? + 1);
    call.meter.slots(2 * count)?;
    let mut parts = Vec::with_capacity(count);
    if separator.is_empty() {
        let mut rest = text;
        while !rest.is_empty() && parts.len() < limit {
            let is_last = parts.len() + 1 == limit;
            let length = if is_last { rest.len() } else { 1 };
            let (part, after) = rest.split_at(rest.ceil_char_boundary(length));
            parts.push(part.into());
            rest = after;
        }
    } else {
        parts.extend(text.splitn(limit, separator).map(Value::from));
    }
    Ok(Value::list(parts))
}

fn join(call: &mut Call<'_>) -> Outcome {
    let items = call.list(0)?;
    let separator = match call.arguments.len() {
        1 => "",
        _ => call.text(1)?,
    };
    let size = items.len().saturating_mul(separator.len());
    let size = size.saturating_add(call.weight());
    call.meter.bytes(size.saturating_mul(COPIES))?;
    let mut parts = Vec::with_capacity(items.len());
    for item in items {
        match item {
            Value::String(text) => parts.push(&**text),
            other => return Err(other.is_not("a string")),
        }
    }
    Ok(parts.join(separator).into())
}
