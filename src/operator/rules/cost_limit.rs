//! What one evaluation of CEL may cost.
//!
//! The interpreter has no cost limit, so each loop and each call that can build something large is
//! wrapped in a call that charges for its size.

use std::{cell::Cell, sync::Arc};

use cel::{
    Context, ExecutionError, ResolveResult, Value,
    extractors::{Arguments, This},
};

/// One unit is a list element, a turn of a loop, or 64 bytes of text.
pub(super) const BUDGET: i64 = 100_000;
pub(super) const CHARGE_SIZE: &str = "@size";
pub(super) const CHARGE_SQUARE: &str = "@square";
pub(super) const CHARGE_NUMBER: &str = "@number";

thread_local! {
    static LEFT: Cell<i64> = const { Cell::new(0) };
}

/// Runs `evaluate` on a full budget. `None` if that did not last, which `||` and `&&` could hide.
pub(super) fn within_budget<T>(evaluate: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(BUDGET);
    Some(evaluate()).filter(|_| LEFT.get() >= 0)
}

pub(super) fn add_charges(context: &mut Context<'_>) {
    context.add_function(CHARGE_SIZE, |value: Value| {
        charge(size(&value)).map(|()| value)
    });
    // The interpreter copies the list that `map` or `filter` is building at every turn.
    context.add_function(CHARGE_SQUARE, |value: Value| {
        charge(size(&value) * (1 + size(&value) / 10)).map(|()| value)
    });
    context.add_function(CHARGE_NUMBER, |value: Value| {
        charge(if let Value::Int(count) = value {
            count
        } else {
            0
        })
        .map(|()| value)
    });
    // These two multiply the sizes of their operands, so they look at the budget before they build.
    context.add_function("replace", replace);
    context.add_function("join", join);
}

fn size(value: &Value) -> i64 {
    match value {
        Value::List(items) => items.len() as i64,
        Value::Map(map) => map.map.len() as i64,
        Value::String(text) => text.len() as i64 / 64,
        Value::Bytes(bytes) => bytes.len() as i64 / 64,
        _ => 0,
    }
}

fn charge(cost: i64) -> Result<(), ExecutionError> {
    LEFT.set(LEFT.get().saturating_sub(cost.max(0)));
    if LEFT.get() < 0 {
        Err(ExecutionError::function_error("cost", "over budget"))
    } else {
        Ok(())
    }
}

/// Fails as the charge for a result of this size would.
fn afford(bytes: usize) -> Result<(), ExecutionError> {
    let cost = (bytes / 64) as i64;
    charge(if cost > LEFT.get() { cost } else { 0 })
}

fn replace(This(text): This<Arc<String>>, Arguments(arguments): Arguments) -> ResolveResult {
    let (old, new, limit) = match &arguments[..] {
        [Value::String(old), Value::String(new)] => (old, new, -1),
        [Value::String(old), Value::String(new), Value::Int(limit)] => (old, new, *limit),
        _ => {
            return Err(ExecutionError::function_error(
                "replace",
                "it takes two strings and a count",
            ));
        }
    };
    let count = text
        .matches(&**old)
        .take(usize::try_from(limit).unwrap_or(usize::MAX))
        .count();
    afford(count.saturating_mul(new.len()))?;
    Ok(text.replacen(&**old, new, count).into())
}

fn join(This(items): This<Arc<Vec<Value>>>, Arguments(arguments): Arguments) -> ResolveResult {
    fn text(value: &Value) -> Result<&str, ExecutionError> {
        let Value::String(text) = value else {
            return Err(ExecutionError::function_error("join", "it takes strings"));
        };
        Ok(text)
    }
    let separator = arguments.first().map_or(Ok(""), text)?;
    let parts: Vec<&str> = items.iter().map(text).collect::<Result<_, _>>()?;
    afford(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    Ok(parts.join(separator).into())
}
