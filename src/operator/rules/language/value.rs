//! The values of CEL. None ever changes, so a clone only counts a reference.

use std::{
    cmp::Ordering,
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use super::fault::{Fault, excerpt};
use crate::quota::Quantity;

const SLOT: usize = size_of::<Value>();
/// The two counts of an `Arc`.
const COUNTS: usize = 2 * size_of::<usize>();

/// `Eq` and `Hash` are those of sets: numbers of different types are equal if their values are,
/// and NaN equals itself.
#[derive(Debug, Clone)]
pub(in crate::operator::rules) enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Arc<str>),
    Bytes(Arc<[u8]>),
    List(Arc<List>),
    Map(Arc<Map>),
    Optional(Option<Arc<Value>>),
    Quantity(Arc<Quantity>),
    Type(&'static str),
    Foreign(Arc<Foreign>),
}

#[derive(Debug)]
pub(in crate::operator::rules) struct List {
    items: Vec<Value>,
    weight: usize,
}

/// Its entries are sorted by key, so loops go through them in the same order on every replica.
#[derive(Debug)]
pub(in crate::operator::rules) struct Map {
    entries: Vec<(Value, Value)>,
    weight: usize,
}

/// A value that only the library looks into: a timestamp, a duration, a URL and the like.
#[derive(Debug)]
pub(in crate::operator::rules) struct Foreign {
    pub value: cel::Value,
    pub type_name: &'static str,
    /// An estimate, from what it was made of.
    pub weight: usize,
}

impl Value {
    pub fn list(items: Vec<Self>) -> Self {
        let weight = total_weight(items.iter());
        Self::List(Arc::new(List { items, weight }))
    }

    pub(super) fn map(mut entries: Vec<(Self, Self)>) -> Result<Self, Fault> {
        if let Some((key, _)) = entries.iter().find(|(key, _)| key.as_key().is_none()) {
            return Err(key.is_not("a key"));
        }
        entries.sort_unstable_by(|(left, _), (right, _)| left.as_key().cmp(&right.as_key()));
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(Fault::RepeatedKey(pair[0].0.key_text()));
        }
        Ok(Self::sorted_map(entries))
    }

    fn sorted_map(entries: Vec<(Self, Self)>) -> Self {
        let weight = total_weight(entries.iter().flat_map(|(key, value)| [key, value]));
        Self::Map(Arc::new(Map { entries, weight }))
    }

    pub(super) fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Arc::new))
    }

    /// Its size in bytes if no part of it were shared, which is what reading it goes through.
    pub fn weight(&self) -> usize {
        SLOT.saturating_add(match self {
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::List(list) => list.weight,
            Self::Map(map) => map.weight,
            Self::Optional(Some(inner)) => inner.weight(),
            Self::Foreign(foreign) => foreign.weight,
            _ => 0,
        })
    }

    /// The memory that dropping it would free.
    pub(super) fn unshared_bytes(&self) -> usize {
        fn if_unshared<T: ?Sized>(part: &Arc<T>, below: impl FnOnce() -> usize) -> usize {
            match Arc::strong_count(part) {
                1 => COUNTS + size_of_val(&**part) + below(),
                _ => 0,
            }
        }
        match self {
            Self::String(text) => if_unshared(text, || 0),
            Self::Bytes(bytes) => if_unshared(bytes, || 0),
            Self::Quantity(quantity) => if_unshared(quantity, || 0),
            Self::Foreign(foreign) => if_unshared(foreign, || foreign.weight),
            Self::Optional(Some(inner)) => if_unshared(inner, || inner.unshared_bytes()),
            Self::List(list) => if_unshared(list, || {
                let items = list.iter().map(Self::unshared_bytes);
                SLOT * list.items.capacity() + items.sum::<usize>()
            }),
            Self::Map(map) => if_unshared(map, || {
                let parts = map.iter().flat_map(|(key, value)| [key, value]);
                2 * SLOT * map.entries.capacity() + parts.map(Self::unshared_bytes).sum::<usize>()
            }),
            _ => 0,
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Type(_) => "type",
            Self::Foreign(foreign) => foreign.type_name,
        }
    }

    pub fn is_not(&self, wanted: &'static str) -> Fault {
        let found = match self {
            Self::Null => "null",
            other => other.type_name(),
        };
        Fault::WrongType { found, wanted }
    }

    /// A number, a quantity or the text of one, as an exact amount.
    pub fn to_quantity(&self) -> Result<Quantity, Fault> {
        Ok(match self {
            Self::Quantity(quantity) => **quantity,
            Self::Int(number) => Quantity::from(*number),
            Self::Uint(number) => number.to_string().parse()?,
            // Rounding to the nearest billionth keeps 0.1 from being read as a little more.
            Self::Double(number) if number.abs() < 1e30 => format!("{number:.9}").parse()?,
            Self::Double(number) => format!("{number:e}").parse()?,
            Self::String(text) => text.trim().parse()?,
            other => return Err(other.is_not("a number or a quantity")),
        })
    }

    /// A number of any type that has no fraction.
    pub(super) fn as_whole(&self) -> Option<i128> {
        match self {
            Self::Int(number) => Some((*number).into()),
            Self::Uint(number) => Some((*number).into()),
            Self::Double(number) if number.fract() == 0.0 && number.abs() < 1e30 => {
                Some(*number as i128)
            }
            _ => None,
        }
    }

    pub(super) fn as_double(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Uint(number) => Some(*number as f64),
            Self::Double(number) => Some(*number),
            _ => None,
        }
    }

    fn as_key(&self) -> Option<Key<'_>> {
        match self {
            Self::Bool(flag) => Some(Key::Bool(*flag)),
            Self::String(text) => Some(Key::String(text)),
            other => other.as_whole().map(Key::Number),
        }
    }

    /// How a message names it as the key of a map.
    pub(super) fn key_text(&self) -> String {
        match self.as_key() {
            Some(Key::Bool(flag)) => flag.to_string(),
            Some(Key::Number(number)) => number.to_string(),
            Some(Key::String(text)) => excerpt(text),
            None => self.type_name().into(),
        }
    }

    /// `None` if the two have no order.
    pub(super) fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Null, Self::Null) => Some(Ordering::Equal),
            (Self::Bool(left), Self::Bool(right)) => Some(left.cmp(right)),
            (Self::String(left), Self::String(right)) => Some(left.cmp(right)),
            (Self::Bytes(left), Self::Bytes(right)) => Some(left.cmp(right)),
            (Self::Foreign(left), Self::Foreign(right)) => left.value.partial_cmp(&right.value),
            (Self::Quantity(left), Self::Quantity(right)) => Some(left.cmp(right)),
            (Self::Quantity(left), number) => match number {
                Self::Int(right) => Some((**left).cmp(&Quantity::from(*right))),
                _ => left.to_f64().partial_cmp(&number.as_double()?),
            },
            (_, Self::Quantity(_)) => other.compare(self).map(Ordering::reverse),
            _ => match (self.as_whole(), other.as_whole()) {
                (Some(left), Some(right)) => Some(left.cmp(&right)),
                _ => self.as_double()?.partial_cmp(&other.as_double()?),
            },
        }
    }
}

pub(super) fn mismatch<'a>(
    operation: &'static str,
    operands: impl IntoIterator<Item = &'a Value>,
) -> Fault {
    let types: Vec<&str> = operands.into_iter().map(Value::type_name).collect();
    Fault::Mismatch {
        operation,
        types: types.join(", "),
    }
}

fn total_weight<'a>(parts: impl Iterator<Item = &'a Value>) -> usize {
    parts.map(Value::weight).fold(0, usize::saturating_add)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Bool(bool),
    Number(i128),
    String(&'a str),
}

impl Map {
    pub fn value_at(&self, key: &Value) -> Option<&Value> {
        let wanted = Some(key.as_key()?);
        let found = self.binary_search_by(|(key, _)| key.as_key().cmp(&wanted));
        Some(&self[found.ok()?].1)
    }
}

impl Deref for List {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.items
    }
}

impl Deref for Map {
    type Target = [(Value, Value)];

    fn deref(&self) -> &[(Value, Value)] {
        &self.entries
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::List(left), Self::List(right)) => left.items == right.items,
            (Self::Map(left), Self::Map(right)) => left.entries == right.entries,
            (Self::Optional(left), Self::Optional(right)) => left == right,
            (Self::Type(left), Self::Type(right)) => left == right,
            (Self::Foreign(left), Self::Foreign(right)) => left.value == right.value,
            (Self::Quantity(left), Self::Quantity(right)) => left == right,
            (Self::Quantity(_), _) | (_, Self::Quantity(_)) => false,
            (Self::Double(left), Self::Double(right)) if left.is_nan() => right.is_nan(),
            _ => self.compare(other) == Some(Ordering::Equal),
        }
    }
}

impl Eq for Value {}

/// Values that differ must not hash alike by construction, or an object could make sets slow.
impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        if let Some(whole) = self.as_whole() {
            return ("number", whole).hash(state);
        }
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Bool(flag) => flag.hash(state),
            Self::Double(number) if !number.is_nan() => number.to_bits().hash(state),
            Self::String(text) => text.hash(state),
            Self::Bytes(bytes) => bytes.hash(state),
            Self::List(list) => list.items.hash(state),
            Self::Map(map) => map.entries.hash(state),
            Self::Optional(inner) => inner.hash(state),
            Self::Quantity(quantity) => quantity.hash(state),
            Self::Type(name) => name.hash(state),
            Self::Foreign(foreign) => format!("{:?}", foreign.value).hash(state),
            Self::Null | Self::Int(_) | Self::Uint(_) | Self::Double(_) => {}
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text.into())
    }
}

impl From<Quantity> for Value {
    fn from(quantity: Quantity) -> Self {
        Self::Quantity(Arc::new(quantity))
    }
}

/// A length or a position, neither of which comes near the end of an int.
impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

/// Whole numbers become ints, as in Kubernetes.
impl From<&serde_json::Value> for Value {
    fn from(json: &serde_json::Value) -> Self {
        match json {
            serde_json::Value::Null => Self::Null,
            serde_json::Value::Bool(flag) => Self::Bool(*flag),
            serde_json::Value::Number(number) => match number.as_i64() {
                Some(whole) => Self::Int(whole),
                None => Self::Double(number.as_f64().unwrap_or(f64::NAN)),
            },
            serde_json::Value::String(text) => text.as_str().into(),
            serde_json::Value::Array(items) => Self::list(items.iter().map(Self::from).collect()),
            serde_json::Value::Object(fields) => {
                let mut entries: Vec<(Self, Self)> = fields
                    .iter()
                    .map(|(name, value)| (name.as_str().into(), value.into()))
                    .collect();
                entries.sort_unstable_by(|left, right| left.0.as_key().cmp(&right.0.as_key()));
                Self::sorted_map(entries)
            }
        }
    }
}
