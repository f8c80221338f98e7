//! Functions of lists and sets, and those that take a string too.

use std::{cmp::Ordering, collections::HashSet};

use super::{
    table::{Call, Function, Outcome, position},
    text,
};
use crate::{
    operator::rules::language::{
        fault::Fault,
        meter::Meter,
        operators::{self, Operator, amount},
        value::{Value, mismatch},
    },
    quota::Quantity,
};

/// A value is hashed, compared with its twin, and has a place in a table.
const SET_PASSES: usize = 3;

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("size", 1..=1, "size(value)", size).paying_its_own(),
    Function::new("contains", 2..=2, "text.contains(text)", contains).paying_its_own(),
    Function::new("first", 1..=1, "list.first()", first).paying_its_own(),
    Function::new("last", 1..=1, "list.last()", last).paying_its_own(),
    Function::new("slice", 3..=3, "list.slice(start, end)", slice).paying_its_own(),
    Function::new("flatten", 1..=2, "list.flatten([depth])", flatten).paying_its_own(),
    Function::new("lists.range", 1..=1, "lists.range(count)", range),
    Function::new("reverse", 1..=1, "list.reverse()", reverse).times(2),
    Function::new("indexOf", 2..=3, "list.indexOf(x) or text.indexOf(text[, start])", index_of),
    Function::new("lastIndexOf", 2..=3, "list.lastIndexOf(x) or text.lastIndexOf(text[, start])",
        last_index_of),
    Function::new("sum", 1..=1, "list.sum()", sum),
    Function::new("min", 1..=usize::MAX, "list.min()", min),
    Function::new("max", 1..=usize::MAX, "list.max()", max),
    Function::new("sort", 1..=1, "list.sort()", sort),
    Function::new("isSorted", 1..=1, "list.isSorted()", is_sorted),
    Function::new("distinct", 1..=1, "list.distinct()", distinct).times(SET_PASSES),
    Function::new("sets.contains", 2..=2, "sets.contains(list, list)", set_contains)
        .times(SET_PASSES),
    Function::new("sets.intersects", 2..=2, "sets.intersects(list, list)", set_intersects)
        .times(SET_PASSES),
    Function::new("sets.equivalent", 2..=2, "sets.equivalent(list, list)", set_equivalent)
        .times(2 * SET_PASSES),
];

fn size(call: &mut Call<'_>) -> Outcome {
    match &call.arguments[0] {
        Value::List(items) => Ok(items.len().into()),
        Value::Map(entries) => Ok(entries.len().into()),
        Value::Bytes(bytes) => Ok(bytes.len().into()),
        Value::String(text) => {
            call.meter.bytes(text.len())?;
            Ok(text.chars().count().into())
        }
        _ => Err(call.mismatch()),
    }
}

fn contains(call: &mut Call<'_>) -> Outcome {
    match operators::contains(&call.arguments[0], &call.arguments[1], call.meter) {
        Err(Fault::Mismatch { .. }) => Err(call.mismatch()),
        other => other.map(Value::Bool),
    }
}

fn first(call: &mut Call<'_>) -> Outcome {
    Ok(Value::optional(call.list(0)?.first().cloned()))
}

fn last(call: &mut Call<'_>) -> Outcome {
    Ok(Value::optional(call.list(0)?.last().cloned()))
}

fn slice(call: &mut Call<'_>) -> Outcome {
    let items = call.list(0)?;
    let start = position(call.int(1)?, items.len())?;
    let end = position(call.int(2)?, items.len())?;
    let part = items.get(start..end);
    let part = part.ok_or(Fault::Argument("it ends before it starts"))?;
    call.meter.slots(part.len())?;
    Ok(Value::list(part.to_vec()))
}

fn flatten(call: &mut Call<'_>) -> Outcome {
    let Ok(depth) = usize::try_from(call.int_if_given(1)?.unwrap_or(1)) else {
        return Err(Fault::Argument("the depth is negative"));
    };
    let mut flat = Vec::new();
    flatten_into(&mut flat, call.list(0)?, depth, call.meter)?;
    Ok(Value::list(flat))
}

fn flatten_into(
    flat: &mut Vec<Value>,
    items: &[Value],
    depth: usize,
    meter: &mut Meter,
) -> Result<(), Fault> {
    // While the list grows, it is there once at its old size and once at twice that.
    meter.slots(3 * items.len())?;
    for item in items {
        match item {
            Value::List(inner) if depth > 0 => flatten_into(flat, inner, depth - 1, meter)?,
            other => flat.push(other.clone()),
        }
    }
    Ok(())
}

fn range(call: &mut Call<'_>) -> Outcome {
    let Ok(count) = usize::try_from(call.int(0)?) else {
        return Err(Fault::Argument("the count is negative"));
    };
    call.meter.slots(count)?;
    Ok(Value::list((0..count).map(Value::from).collect()))
}

fn reverse(call: &mut Call<'_>) -> Outcome {
    match &call.arguments[0] {
        Value::List(items) => Ok(Value::list(items.iter().rev().cloned().collect())),
        Value::String(text) => {
            let mut reversed = String::with_capacity(text.len());
            reversed.extend(text.chars().rev());
            Ok(reversed.into())
        }
        _ => Err(call.mismatch()),
    }
}

fn index_of(call: &mut Call<'_>) -> Outcome {
    let [Value::List(items), wanted] = call.arguments else {
        return text::index_of(call);
    };
    let found = items.iter().position(|item| item == wanted);
    Ok(found.map_or(Value::Int(-1), Value::from))
}

fn last_index_of(call: &mut Call<'_>) -> Outcome {
    let [Value::List(items), wanted] = call.arguments else {
        return text::last_index_of(call);
    };
    let found = items.iter().rposition(|item| item == wanted);
    Ok(found.map_or(Value::Int(-1), Value::from))
}

/// Objects hold amounts as numbers and as strings, often in one list, so these all add up.
fn sum(call: &mut Call<'_>) -> Outcome {
    let items = call.list(0)?;
    let is_amount = |item: &Value| matches!(item, Value::Quantity(_) | Value::String(_));
    if items.iter().any(is_amount) {
        let mut total = Quantity::ZERO;
        for item in items {
            total = Operator::Add.on_quantities(total, amount(item, call.meter)?)?;
        }
        return Ok(total.into());
    }
    if items.iter().any(|item| matches!(item, Value::Double(_))) {
        let mut total = 0.0;
        for item in items {
            total += item.as_double().ok_or_else(|| item.is_not("a number"))?;
        }
        return Ok(Value::Double(total));
    }
    let mut total = items.first().cloned().unwrap_or(Value::Int(0));
    if !matches!(total, Value::Int(_) | Value::Uint(_) | Value::Foreign(_)) {
        return Err(total.is_not("a number"));
    }
    for item in items.iter().skip(1) {
        total = Operator::Add.calculate(&total, item, call.meter)?;
    }
    Ok(total)
}

fn order(operation: &'static str, left: &Value, right: &Value) -> Result<Ordering, Fault> {
    let order = left.compare(right);
    order.ok_or_else(|| mismatch(operation, [left, right]))
}

fn min(call: &mut Call<'_>) -> Outcome {
    extreme(call, Ordering::Less)
}

fn max(call: &mut Call<'_>) -> Outcome {
    extreme(call, Ordering::Greater)
}

/// Of one list, or else of all arguments.
fn extreme(call: &mut Call<'_>, wanted: Ordering) -> Outcome {
    let items = match call.arguments {
        [Value::List(items)] => items,
        arguments => arguments,
    };
    let (mut best, others) = items.split_first().ok_or(Fault::NoValue)?;
    for item in others {
        if order(call.name, item, best)? == wanted {
            best = item;
        }
    }
    Ok(best.clone())
}

fn sort(call: &mut Call<'_>) -> Outcome {
    let items = call.list(0)?.to_vec();
    Ok(Value::list(sorted_by_key(items, |item| item, call.meter)?))
}

/// Items with equal keys keep their order.
pub(in crate::operator::rules::language) fn sorted_by_key<T>(
    mut items: Vec<T>,
    key: fn(&T) -> &Value,
    meter: &mut Meter,
) -> Result<Vec<T>, Fault> {
    meter.sorting(items.iter().map(key))?;
    meter.bytes(size_of_val(&items[..]))?;
    // The sort may panic on an order that is not total. Each key has one with itself unless it is
    // NaN, and a quantity is compared with a double only roughly.
    for pair in items.windows(2) {
        let [left, right] = [key(&pair[0]), key(&pair[1])];
        order("sort", left, right)?;
        if matches!(left, Value::Quantity(_)) != matches!(right, Value::Quantity(_)) {
            return Err(mismatch("sort", [left, right]));
        }
    }
    items.sort_by(|left, right| key(left).compare(key(right)).unwrap_or(Ordering::Equal));
    Ok(items)
}

fn is_sorted(call: &mut Call<'_>) -> Outcome {
    for pair in call.list(0)?.windows(2) {
        if order(call.name, &pair[0], &pair[1])?.is_gt() {
            return Ok(Value::Bool(false));
        }
    }
    Ok(Value::Bool(true))
}

fn distinct(call: &mut Call<'_>) -> Outcome {
    let items = call.list(0)?;
    let mut seen = HashSet::with_capacity(items.len());
    let mut unique = Vec::with_capacity(items.len());
    for item in items {
        if seen.insert(item) {
            unique.push(item.clone());
        }
    }
    Ok(Value::list(unique))
}

fn is_subset(part: &[Value], whole: &[Value]) -> bool {
    let whole: HashSet<&Value> = whole.iter().collect();
    part.iter().all(|item| whole.contains(item))
}

fn set_contains(call: &mut Call<'_>) -> Outcome {
    Ok(Value::Bool(is_subset(call.list(1)?, call.list(0)?)))
}

fn set_equivalent(call: &mut Call<'_>) -> Outcome {
    let left = call.list(0)?;
    let right = call.list(1)?;
    Ok(Value::Bool(
        is_subset(left, right) && is_subset(right, left),
    ))
}

fn set_intersects(call: &mut Call<'_>) -> Outcome {
    let left: HashSet<&Value> = call.list(0)?.iter().collect();
    let right = call.list(1)?;
    Ok(Value::Bool(right.iter().any(|item| left.contains(item))))
}
