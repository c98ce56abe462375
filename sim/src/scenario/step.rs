//! One `[[step]]`: a time, one action, and options. It is read by hand because serde's `flatten`
//! would lose the line and column of an error.

use std::fmt;

use berth_core::model::Name;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeSeed, IntoDeserializer, MapAccess};
use serde::{Deserialize, Deserializer, Serialize};
use strum::VariantNames;

use super::{Action, Event, Fault, Operation, Point, Span, Target};

const OPTIONS: &[&str] = &["at", "on", "for", "via", "token", "outcome", "repeat"];

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// The step's time, counted from the moment that the cluster has formed.
    pub at: Span,
    /// With this, the step waits from its time until some node reaches the point.
    pub on: Option<Point>,
    pub action: Action,
    /// How long a fault lasts. Without this, it lasts to the end.
    pub lasts: Option<Span>,
    /// The server that an operation tries first.
    pub via: Option<Target>,
    /// The API token that an operation shows, if not the admin's.
    pub token: Option<Name>,
    /// What an operation must get: `ok`, or a refusal's code.
    pub outcome: Option<String>,
    pub repeat: Option<Repeat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Repeat {
    pub every: Span,
    pub times: u16,
}

impl Step {
    pub fn new(at: Span, action: Action) -> Self {
        Self {
            at,
            on: None,
            action,
            lasts: None,
            via: None,
            token: None,
            outcome: None,
            repeat: None,
        }
    }
}

/// Writes the step as its lines in a scenario file.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn option(
            f: &mut fmt::Formatter,
            key: &str,
            value: &Option<impl Serialize>,
        ) -> fmt::Result {
            value.iter().try_for_each(|value| {
                writeln!(f, "{key} = {}", toml::Value::try_from(value).map_err(|_| fmt::Error)?)
            })
        }
        writeln!(f, "[[step]]\nat = \"{}\"", self.at)?;
        option(f, "on", &self.on)?;
        writeln!(f, "{}", self.action)?;
        option(f, "for", &self.lasts)?;
        option(f, "via", &self.via)?;
        option(f, "token", &self.token)?;
        option(f, "outcome", &self.outcome)?;
        option(f, "repeat", &self.repeat)
    }
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(StepVisitor)
    }
}

struct StepVisitor;

impl<'de> de::Visitor<'de> for StepVisitor {
    type Value = Step;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a [[step]] table")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Step, A::Error> {
        let (mut at, mut on, mut action, mut lasts) = (None, None, None, None);
        let (mut via, mut token, mut outcome, mut repeat) = (None, None, None, None);
        while let Some(Key(key)) = map.next_key()? {
            match key.as_str() {
                "at" => at = Some(map.next_value()?),
                "on" => on = Some(map.next_value()?),
                "for" => lasts = Some(map.next_value()?),
                "via" => via = Some(map.next_value()?),
                "token" => token = Some(map.next_value()?),
                "outcome" => outcome = Some(map.next_value()?),
                "repeat" => repeat = Some(map.next_value()?),
                _ if action.is_some() => {
                    return Err(de::Error::custom("a step does one thing: split it in two"));
                }
                key => action = Some(read_action(key, &mut map)?),
            }
        }
        Ok(Step {
            at: at.ok_or_else(|| de::Error::missing_field("at"))?,
            on,
            action: action.ok_or_else(|| de::Error::custom("this step does nothing"))?,
            lasts,
            via,
            token,
            outcome,
            repeat,
        })
    }
}

fn read_action<'de, A: MapAccess<'de>>(key: &str, map: &mut A) -> Result<Action, A::Error> {
    let entry = MapAccessDeserializer::new(Entry { key, map });
    if Fault::VARIANTS.contains(&key) {
        Fault::deserialize(entry).map(Action::Fault)
    } else if Operation::VARIANTS.contains(&key) {
        Operation::deserialize(entry).map(Action::Operation)
    } else {
        Event::deserialize(entry).map(Action::Event)
    }
}

struct Key(String);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let key = String::deserialize(deserializer)?;
        let known = [OPTIONS, Fault::VARIANTS, Operation::VARIANTS, Event::VARIANTS].concat();
        if known.contains(&key.as_str()) {
            return Ok(Self(key));
        }
        let nearest = known.into_iter().min_by_key(|known| strsim::levenshtein(known, &key));
        let nearest = nearest.unwrap_or_default();
        Err(de::Error::custom(format!("unknown key {key:?}: the nearest is `{nearest}`")))
    }
}

/// The entry whose key has just been read, as a map of its own.
struct Entry<'a, A> {
    key: &'a str,
    map: &'a mut A,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Entry<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        seed.deserialize(self.key.into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}
