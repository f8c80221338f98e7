//! What the operators make of their operands. Arithmetic fails where it would wrap.

use std::cmp::Ordering;

use super::{
    bridge::import_result,
    fault::Fault,
    meter::Meter,
    value::{Value, mismatch},
};
use crate::quota::Quantity;

/// Reading a number or a text as a quantity takes as long as this many steps.
pub(super) const QUANTITY_STEPS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Required,
    Optional,
    Presence,
}

impl Operator {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
            Self::In => "in",
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        }
    }

    pub fn apply(self, left: &Value, right: &Value, meter: &mut Meter) -> Result<Value, Fault> {
        let holds = match self {
            Self::Equal => equals(left, right, meter)?,
            Self::NotEqual => !equals(left, right, meter)?,
            Self::Less => self.order(left, right, meter)?.is_lt(),
            Self::LessOrEqual => self.order(left, right, meter)?.is_le(),
            Self::Greater => self.order(left, right, meter)?.is_gt(),
            Self::GreaterOrEqual => self.order(left, right, meter)?.is_ge(),
            Self::In => contains(right, left, meter)?,
            _ => {
                let result = self.calculate(left, right, meter)?;
                return meter.keep(result);
            }
        };
        Ok(Value::Bool(holds))
    }

    fn order(self, left: &Value, right: &Value, meter: &mut Meter) -> Result<Ordering, Fault> {
        let order = compare(left, right, meter)?;
        order.ok_or_else(|| mismatch(self.symbol(), [left, right]))
    }

    pub fn calculate(self, left: &Value, right: &Value, meter: &mut Meter) -> Result<Value, Fault> {
        match (self, left, right) {
            (_, Value::Int(left), Value::Int(right)) => {
                self.on_whole(*left, *right).map(Value::Int)
            }
            (_, Value::Uint(left), Value::Uint(right)) => {
                self.on_whole(*left, *right).map(Value::Uint)
            }
            (Self::Add, Value::Double(left), Value::Double(right)) => {
                Ok(Value::Double(left + right))
            }
            (Self::Subtract, Value::Double(left), Value::Double(right)) => {
                Ok(Value::Double(left - right))
            }
            (Self::Multiply, Value::Double(left), Value::Double(right)) => {
                Ok(Value::Double(left * right))
            }
            (Self::Divide, Value::Double(left), Value::Double(right)) => {
                Ok(Value::Double(left / right))
            }
            (Self::Add, Value::String(left), Value::String(right)) => {
                meter.bytes(2 * (left.len() + right.len()))?;
                Ok([&**left, &**right].concat().into())
            }
            (Self::Add, Value::Bytes(left), Value::Bytes(right)) => {
                meter.bytes(2 * (left.len() + right.len()))?;
                Ok(Value::Bytes([&**left, &**right].concat().into()))
            }
            (Self::Add, Value::List(left), Value::List(right)) => {
                meter.slots(left.len() + right.len())?;
                Ok(Value::list([&left[..], &right[..]].concat()))
            }
            (Self::Add, Value::Foreign(left), Value::Foreign(right)) => {
                meter.bytes(left.weight + right.weight)?;
                import_result(left.value.clone() + right.value.clone(), 0)
            }
            (Self::Subtract, Value::Foreign(left), Value::Foreign(right)) => {
                meter.bytes(left.weight + right.weight)?;
                import_result(left.value.clone() - right.value.clone(), 0)
            }
            (_, Value::Quantity(_), _) | (_, _, Value::Quantity(_)) if self != Self::Remainder => {
                let left = amount(left, meter)?;
                let right = amount(right, meter)?;
                self.on_quantities(left, right).map(Value::from)
            }
            _ => Err(mismatch(self.symbol(), [left, right])),
        }
    }

    fn on_whole<T: Into<i128> + TryFrom<i128>>(self, left: T, right: T) -> Result<T, Fault> {
        let left: i128 = left.into();
        let right: i128 = right.into();
        let result = match self {
            Self::Divide | Self::Remainder if right == 0 => return Err(Fault::DivisionByZero),
            Self::Divide => left.checked_div(right),
            Self::Remainder => left.checked_rem(right),
            Self::Multiply => left.checked_mul(right),
            Self::Subtract => left.checked_sub(right),
            _ => left.checked_add(right),
        };
        let fitting = result.and_then(|result| T::try_from(result).ok());
        fitting.ok_or(Fault::Overflow)
    }

    pub fn on_quantities(self, left: Quantity, right: Quantity) -> Result<Quantity, Fault> {
        let result = match self {
            Self::Divide if right == Quantity::ZERO => return Err(Fault::DivisionByZero),
            Self::Divide => left.checked_div(right),
            Self::Multiply => left.checked_mul(right),
            Self::Subtract => left.checked_sub(right),
            _ => left.checked_add(right),
        };
        result.ok_or(Fault::Overflow)
    }
}

pub(super) fn amount(value: &Value, meter: &mut Meter) -> Result<Quantity, Fault> {
    if let Value::String(_) | Value::Double(_) | Value::Uint(_) = value {
        meter.steps(QUANTITY_STEPS)?;
        meter.read(value)?;
    }
    value.to_quantity()
}

pub(super) fn negate(operand: &Value) -> Result<Value, Fault> {
    match operand {
        Value::Int(number) => number.checked_neg().map(Value::Int).ok_or(Fault::Overflow),
        Value::Double(number) => Ok(Value::Double(-number)),
        Value::Quantity(quantity) => Ok((Quantity::ZERO - **quantity).into()),
        other => Err(mismatch("-", [other])),
    }
}

/// Beside a quantity a string is the text of one, as in arithmetic.
fn compare(left: &Value, right: &Value, meter: &mut Meter) -> Result<Option<Ordering>, Fault> {
    meter.bytes(left.weight().min(right.weight()))?;
    Ok(match (left, right) {
        (Value::Quantity(_), Value::String(_)) | (Value::String(_), Value::Quantity(_)) => {
            Some(amount(left, meter)?.cmp(&amount(right, meter)?))
        }
        _ => left.compare(right),
    })
}

/// Unlike `==` on values, it lets NaN equal nothing, and a quantity equal a number or its text.
fn equals(left: &Value, right: &Value, meter: &mut Meter) -> Result<bool, Fault> {
    if let (Value::Double(_) | Value::Quantity(_), _) | (_, Value::Quantity(_)) = (left, right) {
        return Ok(compare(left, right, meter)? == Some(Ordering::Equal));
    }
    meter.bytes(left.weight().min(right.weight()))?;
    Ok(left == right)
}

pub(super) fn contains(container: &Value, part: &Value, meter: &mut Meter) -> Result<bool, Fault> {
    match (container, part) {
        (Value::List(items), _) => {
            for item in items.iter() {
                if equals(item, part, meter)? {
                    return Ok(true);
                }
            }
            Ok(false)
        }
        (Value::Map(map), _) => {
            meter.read(part)?;
            Ok(map.value_at(part).is_some())
        }
        (Value::String(text), Value::String(part)) => {
            meter.bytes(text.len() + part.len())?;
            Ok(text.contains(&**part))
        }
        (Value::Bytes(bytes), Value::Bytes(part)) => {
            meter.bytes(bytes.len() + part.len())?;
            Ok(memchr::memmem::find(bytes, part).is_some())
        }
        _ => Err(mismatch("in", [part, container])),
    }
}

/// A field, a key or an index. Past an optional container, all that is missing is none.
pub(super) fn access(
    mode: Access,
    container: &Value,
    key: &Value,
    meter: &mut Meter,
) -> Result<Value, Fault> {
    if let Value::Optional(inner) = container {
        let inner = inner.as_deref().unwrap_or(&Value::Null);
        return match mode {
            Access::Presence => access(mode, inner, key, meter),
            _ => access(Access::Optional, inner, key, meter),
        };
    }
    if let Value::String(name) = key {
        meter.bytes(name.len())?;
    }
    let index = key.as_whole().and_then(|index| i64::try_from(index).ok());
    let found = match (container, index) {
        (Value::Map(map), _) => map.value_at(key),
        (Value::List(items), Some(index)) => usize::try_from(index).ok().and_then(|i| items.get(i)),
        // Null stands for a field that is not set, and so has no fields.
        (Value::Null, _) => None,
        _ if mode == Access::Presence => None,
        (Value::List(_), None) => return Err(key.is_not("an index")),
        _ => return Err(container.is_not("a map or a list")),
    };
    match (mode, found) {
        (Access::Presence, _) => Ok(Value::Bool(found.is_some())),
        (Access::Optional, _) => meter.keep(Value::optional(found.cloned())),
        (Access::Required, Some(value)) => Ok(value.clone()),
        (Access::Required, None) => Err(match (container, index) {
            (Value::List(items), Some(index)) => Fault::OutOfRange {
                index,
                length: items.len(),
            },
            _ => Fault::NoSuchKey(key.key_text()),
        }),
    }
}
