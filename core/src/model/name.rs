//! Names that users choose. Each is checked once, where it is parsed or decoded, and is then safe
//! in a path, a URL and an environment variable.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

pub const MAX_NAME_BYTES: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{name:?} is not a valid name: use 1 to {MAX_NAME_BYTES} of a-z, 0-9 and {punctuation:?}, \
     with a letter or digit first and last"
)]
pub struct InvalidName {
    name: String,
    punctuation: &'static str,
}

fn check(text: &str, punctuation: &'static str) -> Result<Arc<str>, InvalidName> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = text.len() <= MAX_NAME_BYTES
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || punctuation.contains(c));
    if valid {
        return Ok(text.into());
    }
    let name = text.chars().take(2 * MAX_NAME_BYTES).collect();
    Err(InvalidName { name, punctuation })
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $punctuation:literal) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                check(text, $punctuation).map(Self)
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                text.parse()
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                let pattern = format!("^[a-z0-9]([{}a-z0-9]*[a-z0-9])?$", $punctuation);
                json_schema!({ "type": "string", "pattern": pattern, "maxLength": MAX_NAME_BYTES })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name! {
    /// The name of a namespace, or of something in one.
    Name, "-_"
}

name! {
    /// A node's name. It may have dots, as host names do.
    NodeName, "-_."
}

/// A name within its namespace.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct FullName {
    pub namespace: Name,
    pub name: Name,
}

impl FullName {
    /// Another name in the same namespace.
    pub fn sibling(&self, name: &Name) -> FullName {
        FullName { namespace: self.namespace.clone(), name: name.clone() }
    }
}

impl fmt::Display for FullName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The first name that `is_free`, of `stem`, `stem-1`, `stem-2` and so on. The stem must be a valid name,
/// with room for the number.
pub(crate) fn first_free<N: FromStr<Err = InvalidName>>(
    stem: &str,
    is_free: impl Fn(&N) -> bool,
) -> N {
    let names = std::iter::once(stem.to_owned()).chain((1u32..).map(|it| format!("{stem}-{it}")));
    names.map(|name| name.parse().expect("it is a valid name")).find(is_free).expect("one is free")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_directory_or_hide_in_a_url() {
        let long = "a".repeat(MAX_NAME_BYTES + 1);
        for text in ["", ".", "..", "a/b", "a b", "-a", "a-", "A", "é", "a?b", &long] {
            assert!(text.parse::<Name>().is_err(), "{text:?}");
            assert!(text.parse::<NodeName>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn only_a_node_name_may_have_dots() {
        assert!("rack1.example.com".parse::<NodeName>().is_ok());
        assert!("rack1.example.com".parse::<Name>().is_err());
    }

    #[test]
    fn decoding_checks_the_name_too() {
        let bytes = postcard::to_stdvec("../x").unwrap();
        assert!(postcard::from_bytes::<Name>(&bytes).is_err());
    }
}
