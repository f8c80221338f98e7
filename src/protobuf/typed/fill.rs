//! How a field of the bytes gets into a member of a struct. `None` means that it has given up.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{Condition, FieldsV1, Time},
        util::intstr::IntOrString,
    },
    jiff::Timestamp,
};

use crate::protobuf::{
    value::{MAP_KEY, MAP_VALUE, SECONDS},
    wire::{Fields, Wire},
};

/// The one field of a quantity, or of raw JSON.
const CONTENT: u64 = 1;

pub(super) trait Fill: Sized {
    /// What it is before it is filled.
    fn blank() -> Self;

    /// Takes one occurrence of a field. A map has one for each entry.
    fn fill(&mut self, wire: Wire<'_>) -> Option<()>;

    /// Whether JSON has null for these bytes.
    #[inline]
    fn is_null(_: Wire<'_>) -> bool {
        false
    }
}

/// A list, which k8s-openapi may have in an `Option`.
pub(super) trait List {
    type Item: Fill;

    fn items(&mut self) -> &mut Vec<Self::Item>;
}

/// A field, and those that come after it in its message.
pub(super) struct Field<'a, 'b> {
    pub number: u64,
    pub wire: Wire<'a>,
    pub rest: &'b mut Fields<'a>,
}

/// For a field that JSON has whenever the bytes do.
#[inline]
pub(super) fn always(member: &mut impl Fill, field: Field<'_, '_>) -> Option<()> {
    member.fill(field.wire)
}

/// For a field that JSON leaves out when it is empty, false or zero.
#[inline]
pub(super) fn if_set(member: &mut impl Fill, field: Field<'_, '_>) -> Option<()> {
    match field.wire {
        Wire::Varint(0) | Wire::Bytes([]) => Some(()),
        wire => member.fill(wire),
    }
}

/// Takes all occurrences of a field, which follow one another, and allocates once.
#[inline(never)]
pub(super) fn list<L: List>(member: &mut L, field: Field<'_, '_>) -> Option<()> {
    let items = member.items();
    let length = 1 + count(field.number, *field.rest);
    items.reserve_exact(length);
    items.resize_with(length, L::Item::blank);
    let later = field.rest.map(|(_, wire)| wire);
    for (item, wire) in items.iter_mut().zip([field.wire].into_iter().chain(later)) {
        item.fill(wire)?;
    }
    Some(())
}

/// How many of the first fields have this number.
#[inline(never)]
fn count(number: u64, fields: Fields<'_>) -> usize {
    fields.take_while(|field| field.0 == number).count()
}

#[inline]
pub(super) fn fields_of(wire: Wire<'_>) -> Option<Fields<'_>> {
    match wire {
        Wire::Bytes(bytes) => Some(Fields(bytes)),
        _ => None,
    }
}

fn number_of(wire: Wire<'_>) -> Option<i64> {
    match wire {
        Wire::Varint(number) => Some(number.cast_signed()),
        _ => None,
    }
}

/// The next field, if it has this number.
fn next<'a>(fields: &mut Fields<'a>, expected: u64) -> Option<Wire<'a>> {
    let (number, wire) = fields.next()?;
    (number == expected).then_some(wire)
}

fn filled<T: Fill>(wire: Wire<'_>) -> Option<T> {
    let mut value = T::blank();
    value.fill(wire)?;
    Some(value)
}

impl<T: Fill> List for Vec<T> {
    type Item = T;

    fn items(&mut self) -> &mut Vec<T> {
        self
    }
}

impl<T: Fill> List for Option<Vec<T>> {
    type Item = T;

    fn items(&mut self) -> &mut Vec<T> {
        self.get_or_insert_default()
    }
}

impl<T: Fill> Fill for Option<T> {
    fn blank() -> Self {
        None
    }

    /// Inlined, it would put a blank of every optional member on its struct's stack.
    #[inline(never)]
    fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
        if T::is_null(wire) {
            return Some(());
        }
        self.get_or_insert_with(T::blank).fill(wire)
    }
}

impl<T: Fill> Fill for BTreeMap<String, T> {
    fn blank() -> Self {
        Self::new()
    }

    fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
        let mut entry = fields_of(wire)?;
        let key = filled(next(&mut entry, MAP_KEY)?)?;
        self.insert(key, filled(next(&mut entry, MAP_VALUE)?)?);
        Some(())
    }
}

impl Fill for String {
    fn blank() -> Self {
        Self::new()
    }

    fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
        // The copy is aligned, and so quicker to check.
        *self = Self::from_utf8(fields_of(wire)?.0.into()).ok()?;
        Some(())
    }
}

impl Fill for ByteString {
    fn blank() -> Self {
        Self::default()
    }

    fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
        self.0 = fields_of(wire)?.0.into();
        Some(())
    }
}

impl Fill for bool {
    fn blank() -> Self {
        false
    }

    fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
        *self = number_of(wire)? != 0;
        Some(())
    }
}

impl Fill for i32 {
    fn blank() -> Self {
        0
    }

    fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
        *self = number_of(wire)?.try_into().ok()?;
        Some(())
    }
}

impl Fill for i64 {
    fn blank() -> Self {
        0
    }

    fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
        *self = number_of(wire)?;
        Some(())
    }
}

impl Fill for Quantity {
    fn blank() -> Self {
        Self::default()
    }

    fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
        self.0.fill(next(&mut fields_of(wire)?, CONTENT)?)
    }
}

impl Fill for IntOrString {
    fn blank() -> Self {
        Self::default()
    }

    /// Its fields say which of the two it is, the number, and the text.
    fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
        let mut fields = fields_of(wire)?;
        let is_text: bool = filled(next(&mut fields, 1)?)?;
        let number = next(&mut fields, 2)?;
        *self = if is_text {
            Self::String(filled(next(&mut fields, 3)?)?)
        } else {
            Self::Int(filled(number)?)
        };
        Some(())
    }
}

impl Fill for Time {
    /// No time that has passed the check is this early.
    fn blank() -> Self {
        Self(Timestamp::MIN)
    }

    /// JSON has no more than its seconds.
    fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
        let seconds = number_of(next(&mut fields_of(wire)?, SECONDS)?)?;
        self.0 = Timestamp::from_second(seconds).ok()?;
        Some(())
    }

    #[inline]
    fn is_null(wire: Wire<'_>) -> bool {
        matches!(wire, Wire::Bytes([]))
    }
}

impl Fill for FieldsV1 {
    fn blank() -> Self {
        Self::default()
    }

    fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
        let json = fields_of(next(&mut fields_of(wire)?, CONTENT)?)?.0;
        self.0 = serde_json::from_slice(json).ok()?;
        (!self.0.is_null()).then_some(())
    }
}

/// A condition is the one struct with no default, as it has to have a time.
pub(super) fn blank_condition() -> Condition {
    Condition {
        last_transition_time: Time::blank(),
        message: String::new(),
        observed_generation: None,
        reason: String::new(),
        status: String::new(),
        type_: String::new(),
    }
}

pub(super) fn has_its_time(condition: &Condition) -> bool {
    condition.last_transition_time != Time::blank()
}

/// Implements [`Fill`] for a struct, from a row for each number that its fields can have.
///
/// A row names one of [`always`], [`if_set`] and [`list`], the member, and any of k8s-openapi's macros
/// for the versions that have that member. In braces are the rows of a message that JSON has inline.
/// For a message with no fields at all, k8s-openapi has any JSON.
macro_rules! members {
    ($type:path: none) => {
        impl Fill for $type {
            fn blank() -> Self {
                Self(serde_json::Map::new().into())
            }

            fn fill(&mut self, _: Wire<'_>) -> Option<()> {
                Some(())
            }
        }
    };
    ($type:path: $rows:tt) => {
        members!($type: $rows, Self::default, |_: &Self| true);
    };
    ($type:path: $rows:tt, $blank:expr, $is_whole:expr) => {
        impl Fill for $type {
            #[inline]
            fn blank() -> Self {
                $blank()
            }

            fn fill(&mut self, wire: Wire<'_>) -> Option<()> {
                members!(@row self, _number, wire, _rest, $rows);
                $is_whole(self).then_some(())
            }
        }
    };
    (@row $self:ident, $_number:ident, $wire:ident, $_rest:ident, { $($number:literal $row:tt)* }) => {
        let mut rest = fields_of($wire)?;
        while let Some((number, wire)) = rest.next() {
            match number {
                $($number => { members!(@row $self, number, wire, rest, $row); })*
                _ => {}
            }
        }
    };
    (@row $self:ident, $number:ident, $wire:ident, $rest:ident, ($how:ident $member:ident)) => {
        $how(&mut $self.$member, Field { number: $number, wire: $wire, rest: &mut $rest })?;
    };
    (@row $self:ident, $number:ident, $wire:ident, $rest:ident, ($how:ident $member:ident $version:ident $($more:ident)*)) => {
        k8s_openapi::$version! { members!(@row $self, $number, $wire, $rest, ($how $member $($more)*)); }
    };
}

pub(super) use members;
