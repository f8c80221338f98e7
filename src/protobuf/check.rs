//! Whether all of an object can be read. One that passes loses nothing on its way to JSON.

use serde::de::IgnoredAny;

use super::{
    schema::{Element, Field, Fits, Form, Message, Shape},
    value::{MAP_KEY, MAP_VALUE, is_time},
    wire::{Fields, Wire, WireError},
};

/// In levels of JSON. It bounds the stack of the check, and of whoever reads the object later.
pub(super) const MAX_DEPTH: usize = 100;

/// It never quotes a value, as the object may be a Secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unfit {
    #[error("{message} has a field {number}, which this release does not know")]
    UnknownField { message: &'static str, number: u64 },
    #[error("the field {name} is not written as Kubernetes writes it")]
    Unexpected { name: &'static str },
    #[error("it is not of the kind that was asked for")]
    OtherKind,
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error(transparent)]
    Wire(#[from] WireError),
}

/// The object's own `managedFields` are passed over unless they are to be kept.
pub(crate) fn check(kind: &Message, bytes: &[u8], keeps_managed_fields: bool) -> Result<(), Unfit> {
    Checker {
        keeps_managed_fields,
    }
    .message(kind, bytes, 0)
}

struct Checker {
    keeps_managed_fields: bool,
}

impl Checker {
    /// Go writes fields in the order of their numbers, and readers here rely on that.
    fn message(&self, message: &Message, bytes: &[u8], depth: usize) -> Result<(), Unfit> {
        if depth > MAX_DEPTH {
            return Err(Unfit::TooDeep);
        }
        let rules = message.rules();
        let mut lowest_number = 0;
        let mut fields = Fields(bytes);
        while !fields.0.is_empty() {
            let (number, value) = fields.read()?;
            let index = usize::try_from(number).unwrap_or(usize::MAX);
            let (Some(Some(rule)), true) = (rules.get(index), number >= lowest_number) else {
                return Err(out_of_place(message, number));
            };
            lowest_number = number + u64::from(!rule.repeats);
            let depth_below = depth + 1 + usize::from(rule.repeats);
            match (rule.fits, value) {
                (Fits::AnyBytes, Wire::Bytes(_)) | (Fits::AnyVarint, Wire::Varint(_)) => {}
                (Fits::Message(inner), Wire::Bytes(bytes)) => {
                    self.message(inner, bytes, depth_below)?;
                }
                _ => {
                    let field = &message.fields()[usize::from(rule.position)];
                    if depth != 1 || self.keeps_managed_fields || !field.is_managed_fields() {
                        self.field(field, value, depth_below)?;
                    }
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn field(&self, field: &Field, value: Wire<'_>, depth: usize) -> Result<(), Unfit> {
        match (field.shape, value) {
            (Shape::Map, Wire::Bytes(entry)) => self.entry(field, entry, depth),
            (Shape::Map, _) => Err(unexpected(field)),
            _ => self.element(field, value, depth),
        }
    }

    fn entry(&self, field: &Field, bytes: &[u8], depth: usize) -> Result<(), Unfit> {
        let mut parts = Fields(bytes);
        let (MAP_KEY, Wire::Bytes(_)) = parts.read()? else {
            return Err(unexpected(field));
        };
        if parts.0.is_empty() {
            return Ok(());
        }
        match parts.read()? {
            (MAP_VALUE, value) if parts.0.is_empty() => self.element(field, value, depth),
            _ => Err(unexpected(field)),
        }
    }

    #[inline]
    fn element(&self, field: &Field, value: Wire<'_>, depth: usize) -> Result<(), Unfit> {
        let fits = match (field.element, value) {
            (Element::String | Element::Bytes, Wire::Bytes(_)) => true,
            (Element::Bool | Element::Int, Wire::Varint(_)) => true,
            (Element::Message(message), Wire::Bytes(bytes)) => {
                self.message(message, bytes, depth)?;
                !matches!(message.form, Form::Time | Form::MicroTime) || is_time(bytes)
            }
            (Element::Double, Wire::Fixed64(bits)) => f64::from_bits(bits).is_finite(),
            // It may also be CBOR, which the server would convert.
            (Element::Json, Wire::Bytes(json)) => {
                json.is_empty() || serde_json::from_slice::<IgnoredAny>(json).is_ok()
            }
            _ => false,
        };
        if fits { Ok(()) } else { Err(unexpected(field)) }
    }
}

fn unexpected(field: &Field) -> Unfit {
    Unfit::Unexpected { name: field.name }
}

fn out_of_place(message: &Message, number: u64) -> Unfit {
    match message.fields().iter().find(|field| field.number == number) {
        Some(field) => unexpected(field),
        None => Unfit::UnknownField {
            message: message.name,
            number,
        },
    }
}
