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
const BYTES_A_UNIT: usize = 64;
/// The names of the charging functions, which no source can spell.
pub(super) const CHARGE_SIZE: &str = "@size";
pub(super) const CHARGE_SQUARE: &str = "@square";
pub(super) const CHARGE_NUMBER: &str = "@number";

thread_local! {
    /// What is left of the budget of the evaluation that runs on this thread.
    static LEFT: Cell<i64> = const { Cell::new(0) };
}

/// Runs `evaluate` on a full budget. `None` if that did not last, which `||` and `&&` could hide.
pub(super) fn within_budget<T>(evaluate: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(BUDGET);
    let result = evaluate();
    if LEFT.get() < 0 { None } else { Some(result) }
}

pub(super) fn add_charges(context: &mut Context<'_>) {
    context.add_function(CHARGE_SIZE, charge_size);
    context.add_function(CHARGE_SQUARE, charge_square);
    context.add_function(CHARGE_NUMBER, charge_number);
    // These two multiply the sizes of their operands, so they look at the budget before they build.
    context.add_function("replace", replace);
    context.add_function("join", join);
}

fn charge_size(value: Value) -> ResolveResult {
    charge(size(&value))?;
    Ok(value)
}

/// The interpreter copies the list that `map` or `filter` is building at every turn.
fn charge_square(value: Value) -> ResolveResult {
    let turns = size(&value);
    charge(turns * (1 + turns / 10))?;
    Ok(value)
}

fn charge_number(value: Value) -> ResolveResult {
    let count = match value {
        Value::Int(count) => count,
        _ => 0,
    };
    charge(count)?;
    Ok(value)
}

fn size(value: &Value) -> i64 {
    match value {
        Value::List(items) => items.len() as i64,
        Value::Map(map) => map.map.len() as i64,
        Value::String(text) => (text.len() / BYTES_A_UNIT) as i64,
        Value::Bytes(bytes) => (bytes.len() / BYTES_A_UNIT) as i64,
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
    let cost = (bytes / BYTES_A_UNIT) as i64;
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
