//! Whether all of an object can be read. One that passes loses nothing on its way to JSON.

use serde::de::IgnoredAny;

use super::{
    rules::{Fits, Occurs, Rule, Rules, Span},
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
pub(crate) fn check(rules: &Rules, bytes: &[u8], keeps_managed_fields: bool) -> Result<(), Unfit> {
    let checker = Checker {
        rules,
        keeps_managed_fields,
    };
    checker
        .message(rules.root, bytes, 0)
        .map_err(|unfit| *unfit)
}

/// The error is boxed so that each of the hundreds of successes in a pod fits a register.
type Checked<T> = Result<T, Box<Unfit>>;

struct Checker<'a> {
    rules: &'a Rules,
    keeps_managed_fields: bool,
}

impl Checker<'_> {
    /// Go writes fields in the order of their numbers, and readers here rely on that.
    fn message(&self, span: Span, bytes: &[u8], depth: usize) -> Checked<()> {
        if depth > MAX_DEPTH {
            return Err(Unfit::TooDeep.into());
        }
        let rules = self.rules.within(span);
        let mut lowest_number = 0;
        let mut fields = Fields(bytes);
        while !fields.0.is_empty() {
            let (number, value) = fields.read()?;
            let index = usize::try_from(number).unwrap_or(usize::MAX);
            let Rule { fits, occurs } = *rules.get(index).unwrap_or(&Rule::NO_FIELD);
            let is_once = occurs == Occurs::Once;
            let below = depth + 1 + usize::from(!is_once);
            let is_fit = match occurs {
                _ if number < lowest_number => false,
                Occurs::InMap => self.entry(fits, value, below)?,
                Occurs::InManagedFields if depth == 1 && !self.keeps_managed_fields => true,
                _ => self.value(fits, value, below)?,
            };
            if !is_fit {
                return Err(self.unfit(span, number).into());
            }
            lowest_number = number + u64::from(is_once);
        }
        Ok(())
    }

    /// Whether it is a key, and perhaps a value that fits.
    #[inline(never)]
    fn entry(&self, fits: Fits, entry: Wire<'_>, depth: usize) -> Checked<bool> {
        let Wire::Bytes(entry) = entry else {
            return Ok(false);
        };
        let mut parts = Fields(entry);
        let (MAP_KEY, Wire::Bytes(_)) = parts.read()? else {
            return Ok(false);
        };
        if parts.0.is_empty() {
            return Ok(true);
        }
        match parts.read()? {
            (MAP_VALUE, value) if parts.0.is_empty() => self.value(fits, value, depth),
            _ => Ok(false),
        }
    }

    /// Whether it fits. An error is about a field inside it.
    #[inline(always)]
    fn value(&self, fits: Fits, value: Wire<'_>, depth: usize) -> Checked<bool> {
        match (fits, value) {
            (Fits::Bytes, Wire::Bytes(_)) | (Fits::Varint, Wire::Varint(_)) => Ok(true),
            (Fits::Message(span), Wire::Bytes(bytes)) => {
                self.message(span, bytes, depth)?;
                Ok(true)
            }
            _ => self.rare_value(fits, value, depth),
        }
    }

    /// Kept out of [`value`](Self::value), which is quicker without a jump through a table.
    #[inline(never)]
    fn rare_value(&self, fits: Fits, value: Wire<'_>, depth: usize) -> Checked<bool> {
        Ok(match (fits, value) {
            (Fits::Time(span), Wire::Bytes(bytes)) => {
                self.message(span, bytes, depth)?;
                is_time(bytes)
            }
            (Fits::Double, Wire::Fixed64(bits)) => f64::from_bits(bits).is_finite(),
            // It may also be CBOR, which the server would convert.
            (Fits::Json, Wire::Bytes(json)) => {
                json.is_empty() || serde_json::from_slice::<IgnoredAny>(json).is_ok()
            }
            _ => false,
        })
    }

    #[cold]
    fn unfit(&self, span: Span, number: u64) -> Unfit {
        let message = self.rules.message_of(span);
        match message.fields().iter().find(|field| field.number == number) {
            Some(field) => Unfit::Unexpected { name: field.name },
            None => Unfit::UnknownField {
                message: message.name,
                number,
            },
        }
    }
}

impl From<WireError> for Box<Unfit> {
    #[cold]
    fn from(error: WireError) -> Self {
        Self::new(error.into())
    }
}
