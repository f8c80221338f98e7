//! A value handed to serde as serde_json would hand over its JSON, without that JSON being built.
//!
//! It covers what Kubernetes' types and derived structs ask for. Anything else, such as a
//! `RawValue` or an enum with content, is an error here, and so the caller tries the JSON next.

use std::borrow::Cow;

use serde::{
    de::{
        DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor,
    },
    forward_to_deserialize_any,
};
use serde_json::Error;

use super::value::{Items, Node, Value};

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node() {
            Node::Null => visitor.visit_unit(),
            Node::Bool(flag) => visitor.visit_bool(flag),
            Node::Int(number @ 0..) => visitor.visit_u64(number.cast_unsigned()),
            Node::Int(number) => visitor.visit_i64(number),
            Node::Uint(number) => visitor.visit_u64(number),
            Node::Double(number) => visitor.visit_f64(number),
            Node::Text(Cow::Borrowed(text)) => visitor.visit_borrowed_str(text),
            Node::Text(Cow::Owned(text)) => visitor.visit_string(text),
            Node::Json(json) => serde_json::Deserializer::from_slice(json).deserialize_any(visitor),
            Node::List(mut items) => {
                let value = visitor.visit_seq(&mut items)?;
                match items.next() {
                    None => Ok(value),
                    Some(_) => Err(Error::custom("the list is longer than its type")),
                }
            }
            Node::Map(entries) => visitor.visit_map(Pairs::new(entries)),
            Node::Object(members) => visitor.visit_map(Pairs::new(members)),
        }
    }

    /// Most values are strings, and this spares them the larger code above.
    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.plain_text() {
            Some(text) => visitor.visit_borrowed_str(text),
            None => self.deserialize_any(visitor),
        }
    }

    /// Most others are structs.
    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.plain_members() {
            Some(members) => visitor.visit_map(Pairs::new(members)),
            None => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.node() {
            Node::Text(variant) => visitor.visit_enum(variant.into_deserializer()),
            _ => Err(Error::custom("the enum has content")),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf unit
        unit_struct seq tuple tuple_struct map identifier
    }
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        self.next().map(|item| seed.deserialize(item)).transpose()
    }

    /// A list of containers is then allocated once, at its size.
    fn size_hint(&self) -> Option<usize> {
        Some(self.remaining())
    }
}

struct Pairs<'de, I> {
    pairs: I,
    value: Value<'de>,
}

impl<I> Pairs<'_, I> {
    fn new(pairs: I) -> Self {
        let value = Value::default();
        Self { pairs, value }
    }
}

impl<'de, I, K> MapAccess<'de> for Pairs<'de, I>
where
    I: Iterator<Item = (K, Value<'de>)>,
    K: IntoDeserializer<'de, Error>,
{
    type Error = Error;

    fn next_key_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let Some((key, value)) = self.pairs.next() else {
            return Ok(None);
        };
        self.value = value;
        seed.deserialize(key.into_deserializer()).map(Some)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self.value)
    }
}
