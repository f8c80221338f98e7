//! Values on their way to and from the `cel` crate.

use std::{collections::HashMap, sync::Arc};

use cel::objects::{Key, OptionalValue};

use super::{
    fault::{Fault, excerpt},
    value::{Foreign, Value},
};

/// The weight of a foreign value whose size is fixed.
const SCALAR_WEIGHT: usize = 64;
const OPAQUE_TYPES: [&str; 5] = [
    "kubernetes.Format",
    "kubernetes.Semver",
    "kubernetes.URL",
    "net.CIDR",
    "net.IP",
];

pub(super) fn export(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Int(number) => cel::Value::Int(*number),
        Value::Uint(number) => cel::Value::UInt(*number),
        Value::Double(number) => cel::Value::Float(*number),
        Value::String(text) => (**text).into(),
        Value::Bytes(bytes) => bytes.to_vec().into(),
        Value::List(items) => cel::Value::List(Arc::new(items.iter().map(export).collect())),
        Value::Map(entries) => {
            let keyed = |(key, value): &(Value, Value)| {
                let key: Key = export(key).try_into().ok()?;
                Some((key, export(value)))
            };
            let map: HashMap<Key, cel::Value> = entries.iter().filter_map(keyed).collect();
            map.into()
        }
        Value::Optional(None) => cel::Value::Opaque(Arc::new(OptionalValue::none())),
        Value::Optional(Some(inner)) => {
            cel::Value::Opaque(Arc::new(OptionalValue::of(export(inner))))
        }
        Value::Quantity(quantity) => quantity.to_string().into(),
        Value::Type(name) => (*name).into(),
        Value::Foreign(foreign) => foreign.value.clone(),
    }
}

/// `weight` is the most that a value which we cannot look into may hold.
pub(super) fn import_result(result: cel::ResolveResult, weight: usize) -> Result<Value, Fault> {
    match result {
        Ok(value) => import(&value, weight),
        Err(error) => Err(Fault::Library(excerpt(&error.to_string()))),
    }
}

fn import(value: &cel::Value, weight: usize) -> Result<Value, Fault> {
    let foreign = |value, type_name, weight| {
        Value::Foreign(Arc::new(Foreign {
            value,
            type_name,
            weight,
        }))
    };
    Ok(match value {
        cel::Value::Null | cel::Value::Function(..) => Value::Null,
        cel::Value::Bool(flag) => Value::Bool(*flag),
        cel::Value::Int(number) => Value::Int(*number),
        cel::Value::UInt(number) => Value::Uint(*number),
        cel::Value::Float(number) => Value::Double(*number),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Bytes(bytes) => Value::Bytes(bytes.as_slice().into()),
        cel::Value::List(items) => {
            let items = items.iter().map(|item| import(item, weight));
            Value::list(items.collect::<Result<_, _>>()?)
        }
        cel::Value::Map(map) => {
            let mut entries = Vec::with_capacity(map.map.len());
            for (key, value) in map.map.iter() {
                entries.push((import(&key.into(), weight)?, import(value, weight)?));
            }
            Value::map(entries)?
        }
        // The parts of a time are those in UTC, whatever offset it was written with.
        cel::Value::Timestamp(time) => {
            let in_utc = cel::Value::Timestamp(time.to_utc().fixed_offset());
            foreign(in_utc, "google.protobuf.Timestamp", SCALAR_WEIGHT)
        }
        cel::Value::Duration(duration) => {
            duration.num_nanoseconds().ok_or(Fault::Overflow)?;
            foreign(value.clone(), "google.protobuf.Duration", SCALAR_WEIGHT)
        }
        cel::Value::Opaque(opaque) => match opaque.downcast_ref::<OptionalValue>() {
            Some(optional) => {
                let inner = optional.value().map(|inner| import(inner, weight));
                Value::optional(inner.transpose()?)
            }
            None => {
                let name = opaque.runtime_type_name();
                let known = OPAQUE_TYPES.into_iter().find(|known| *known == name);
                let weight = match name {
                    "kubernetes.URL" | "kubernetes.Semver" => weight,
                    _ => SCALAR_WEIGHT,
                };
                foreign(value.clone(), known.unwrap_or("opaque"), weight)
            }
        },
    })
}
