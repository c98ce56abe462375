//! Values that have a short form and a long one. serde's untagged enums would try each form, and
//! then could say neither which was meant nor where in it the fault is.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::decode::{LIST, decode_plain, expected};

/// A plain value, or a table that says more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum OrTable<P, T> {
    Plain(P),
    Table(T),
}

/// A plain value, or a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum OrList<P, T> {
    Plain(P),
    List(Vec<T>),
}

/// A program and its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(inline, description = "")]
pub struct Command(pub Vec<String>);

impl<'de, P: DeserializeOwned, T: Deserialize<'de>> Deserialize<'de> for OrTable<P, T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match look(input, Enter::Table)? {
            Found::Entered(table) => Ok(Self::Table(table)),
            Found::Other(value) => decode_plain(&value).map(Self::Plain).map_err(Error::custom),
        }
    }
}

impl<'de, P: DeserializeOwned, T: Deserialize<'de>> Deserialize<'de> for OrList<P, T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match look(input, Enter::List)? {
            Found::Entered(items) => Ok(Self::List(items)),
            Found::Other(value) => decode_plain(&value).map(Self::Plain).map_err(Error::custom),
        }
    }
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match look(input, Enter::List)? {
            Found::Entered(words) => Ok(Self(words)),
            Found::Other(Value::String(_)) => Err(Error::custom(
                "a command is a list of arguments and passes through no shell: write \
                 [\"program\", \"argument\"], or [\"sh\", \"-c\", \"...\"]",
            )),
            Found::Other(value) => Err(Error::custom(expected(LIST, &value))),
        }
    }
}

impl<P: JsonSchema, T: JsonSchema> JsonSchema for OrTable<P, T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("{}_or_{}", P::schema_name(), T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        either::<P, T>(generator)
    }
}

impl<P: JsonSchema, T: JsonSchema> JsonSchema for OrList<P, T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        OrTable::<P, Vec<T>>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        either::<P, Vec<T>>(generator)
    }
}

impl From<Vec<String>> for Command {
    fn from(words: Vec<String>) -> Self {
        Self(words)
    }
}

impl From<Command> for Vec<String> {
    fn from(command: Command) -> Self {
        command.0
    }
}

pub(super) fn either<A: JsonSchema, B: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [generator.subschema_for::<A>(), generator.subschema_for::<B>()] })
}

/// The value as JSON. A list or a table comes back empty, since it can only be refused.
pub(super) fn plain<'de, D: Deserializer<'de>>(input: D) -> Result<Value, D::Error> {
    match look::<_, IgnoredAny>(input, Enter::Nothing)? {
        Found::Other(value) => Ok(value),
        Found::Entered(_) => unreachable!("nothing is entered"),
    }
}

fn look<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
    enter: Enter,
) -> Result<Found<T>, D::Error> {
    input.deserialize_any(Look(enter, PhantomData))
}

/// Which kind of value is read as the long form.
#[derive(PartialEq)]
enum Enter {
    Nothing,
    List,
    Table,
}

enum Found<T> {
    Entered(T),
    Other(Value),
}

struct Look<T>(Enter, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Look<T> {
    type Value = Found<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Found<T>, E> {
        Ok(Found::Other(Value::Null))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Found<T>, E> {
        Ok(Found::Other(flag.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Found<T>, E> {
        Ok(Found::Other(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Found<T>, E> {
        Ok(Found::Other(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Found<T>, E> {
        Ok(Found::Other(number.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Found<T>, E> {
        Ok(Found::Other(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Found<T>, A::Error> {
        match self.0 == Enter::List {
            true => T::deserialize(SeqAccessDeserializer::new(items)).map(Found::Entered),
            false => Ok(Found::Other(json!([]))),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Found<T>, A::Error> {
        match self.0 == Enter::Table {
            true => T::deserialize(MapAccessDeserializer::new(entries)).map(Found::Entered),
            false => Ok(Found::Other(json!({}))),
        }
    }
}
