//! From JSON to any type that derives `Deserialize`, with errors in a user's words.
//!
//! It is stricter than serde_json, which takes null for a key that is left out, and a list for a
//! struct.

use std::fmt::Display;

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::field::Field;
use crate::place::{InvalidDocument, MAX_QUOTED_CHARS, Read, missing};

pub(crate) const TEXT: &str = "text in quotes";
pub(crate) const LIST: &str = "a list in brackets";
pub(crate) const TABLE: &str = "a table";

pub(crate) fn decode<T: DeserializeOwned>(field: &Field) -> Read<T> {
    serde_path_to_error::deserialize(Strict(field.value)).map_err(|error| {
        let place = error.path().iter().fold(field.place.clone(), |place, step| match step {
            Segment::Map { key } => place.key(key),
            Segment::Seq { index } => place.index(*index),
            Segment::Enum { .. } | Segment::Unknown => place,
        });
        let Fault { cause, in_key } = error.into_inner();
        InvalidDocument { place, in_key, cause }
    })
}

/// For a value with nothing inside it, whose error needs no place.
pub(crate) fn decode_plain<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(Strict(value)).map_err(|fault| fault.cause)
}

pub(crate) fn expected(wanted: &str, found: &Value) -> String {
    let found = match found {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(text) => &format!("{:?}", format!("{text:.MAX_QUOTED_CHARS$}")),
        Value::Array(_) => "a list",
        Value::Object(_) => TABLE,
    };
    format!("expected {wanted}, found {found}")
}

pub(crate) fn unknown_key(key: &str, known: &[impl AsRef<str>]) -> String {
    let known = Vec::from_iter(known.iter().map(AsRef::as_ref));
    let key = key.chars().take(MAX_QUOTED_CHARS).collect::<String>().to_lowercase();
    let scored = known.iter().map(|known| (strsim::jaro_winkler(&key, known), known));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score > 0.75) {
        Some((_, nearest)) => format!("unknown key: did you mean `{nearest}`?"),
        None => format!("unknown key: the keys here are {}", known.join(", ")),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
struct Fault {
    cause: String,
    in_key: bool,
}

impl de::Error for Fault {
    fn custom<T: Display>(cause: T) -> Self {
        Self { cause: cause.to_string(), in_key: false }
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::custom(unknown_key(key, known))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(missing(key))
    }
}

struct Strict<'a>(&'a Value);

impl Strict<'_> {
    fn must_be(self, wanted: &str, is: fn(&Value) -> bool) -> Result<Self, Fault> {
        if is(self.0) { Ok(self) } else { Err(de::Error::custom(expected(wanted, self.0))) }
    }
}

impl<'de> de::Deserializer<'de> for Strict<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => number.deserialize_any(visitor).map_err(de::Error::custom),
            Value::String(text) => visitor.visit_str(text),
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(Strict)))
            }
            Value::Object(table) => visitor.visit_map(Entries { rest: table.iter(), value: None }),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.must_be(TEXT, Value::is_string)?.deserialize_any(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.must_be(LIST, Value::is_array)?.deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.must_be(TABLE, Value::is_object)?.deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_map(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct enum identifier
    }
}

impl<'de> IntoDeserializer<'de, Fault> for Strict<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Entries<'a> {
    rest: serde_json::map::Iter<'a>,
    /// That of the key that was last given out.
    value: Option<&'a Value>,
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Fault> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = Some(value);
        let key = seed.deserialize(StrDeserializer::<Fault>::new(key));
        key.map(Some).map_err(|fault| Fault { in_key: true, ..fault })
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        seed.deserialize(Strict(self.value.take().expect("a key comes before its value")))
    }
}
