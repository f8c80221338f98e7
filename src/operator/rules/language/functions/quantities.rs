//! Kubernetes' functions of quantities, on the exact type that totals are kept in.
//!
//! Wherever one takes a quantity, it also takes a number or the text of a quantity.

use std::cmp::Ordering;

use super::{
    library,
    table::{Call, Function, Outcome},
};
use crate::{
    operator::rules::language::{
        fault::Fault,
        operators::{Operator, amount},
        value::Value,
    },
    quota::Quantity,
};

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("quantity", 1..=1, "quantity(text)", quantity),
    Function::new("isQuantity", 1..=1, "isQuantity(text)", is_quantity),
    Function::new("isInteger", 1..=1, "quantity.isInteger()", is_integer),
    Function::new("asInteger", 1..=1, "quantity.asInteger()", as_integer),
    Function::new("asApproximateFloat", 1..=1, "quantity.asApproximateFloat()", as_float),
    Function::new("sign", 1..=1, "quantity.sign()", sign),
    Function::new("add", 2..=2, "quantity.add(quantity)", add),
    Function::new("sub", 2..=2, "quantity.sub(quantity)", sub),
    Function::new("isGreaterThan", 2..=2, "quantity.isGreaterThan(quantity)", is_greater_than),
    Function::new("isLessThan", 2..=2, "quantity.isLessThan(quantity)", is_less_than),
    Function::new("compareTo", 2..=2, "quantity.compareTo(quantity)", compare_to),
];

fn argument(call: &mut Call<'_>, position: usize) -> Result<Quantity, Fault> {
    amount(&call.arguments[position], call.meter)
}

fn quantity(call: &mut Call<'_>) -> Outcome {
    Ok(argument(call, 0)?.into())
}

/// One that is too large for us still is one, or `isQuantity(x) ? quantity(x) : 0` would let it in.
fn is_quantity(call: &mut Call<'_>) -> Outcome {
    match argument(call, 0) {
        Ok(_) => Ok(Value::Bool(true)),
        Err(Fault::NoQuantity(error)) => Ok(Value::Bool(error.is_too_large())),
        Err(other) => Err(other),
    }
}

fn is_integer(call: &mut Call<'_>) -> Outcome {
    Ok(Value::Bool(argument(call, 0)?.to_i64().is_some()))
}

fn as_integer(call: &mut Call<'_>) -> Outcome {
    let quantity = argument(call, 0)?;
    let whole = quantity.to_i64().map(Value::Int);
    whole.ok_or_else(|| Fault::Conversion {
        text: quantity.to_string(),
        wanted: "an int",
    })
}

fn as_float(call: &mut Call<'_>) -> Outcome {
    Ok(Value::Double(argument(call, 0)?.to_f64()))
}

fn sign(call: &mut Call<'_>) -> Outcome {
    Ok(Value::Int(argument(call, 0)?.cmp(&Quantity::ZERO) as i64))
}

fn add(call: &mut Call<'_>) -> Outcome {
    let sum = Operator::Add.on_quantities(argument(call, 0)?, argument(call, 1)?)?;
    Ok(sum.into())
}

fn sub(call: &mut Call<'_>) -> Outcome {
    let difference = Operator::Subtract.on_quantities(argument(call, 0)?, argument(call, 1)?)?;
    Ok(difference.into())
}

fn is_greater_than(call: &mut Call<'_>) -> Outcome {
    compare(call, |order| Value::Bool(order.is_gt()))
}

fn is_less_than(call: &mut Call<'_>) -> Outcome {
    compare(call, |order| Value::Bool(order.is_lt()))
}

fn compare_to(call: &mut Call<'_>) -> Outcome {
    compare(call, |order| Value::Int(order as i64))
}

fn compare(call: &mut Call<'_>, result: fn(Ordering) -> Value) -> Outcome {
    // Semantic versions have methods of the same names.
    if let Value::Foreign(_) = call.arguments[0] {
        return library::method(call);
    }
    Ok(result(argument(call, 0)?.cmp(&argument(call, 1)?)))
}
