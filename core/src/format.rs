//! Versioned postcard. postcard is not self-describing, so every frame, log entry and snapshot
//! starts with a version byte. Within a version, enums grow only at the end and a changed struct is
//! a new variant.

use std::hash::Hasher;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

/// Something that crosses a process boundary or reaches a disk.
pub trait Format: Serialize + DeserializeOwned {
    const NAME: &'static str;
    const VERSION: u8;

    fn encode(&self) -> Bytes {
        let bytes = postcard::to_extend(self, vec![Self::VERSION]);
        bytes.expect("a Vec takes any record").into()
    }

    fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        let format = Self::NAME;
        match bytes.split_first() {
            Some((&found, _)) if found != Self::VERSION => {
                Err(FormatError::UnknownVersion { format, found, known: Self::VERSION })
            }
            Some((_, body)) => match postcard::take_from_bytes(body) {
                Ok((value, [])) => Ok(value),
                _ => Err(FormatError::Garbled { format }),
            },
            None => Err(FormatError::Garbled { format }),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("the {format} has format version {found}, and this berth knows only version {known}")]
    UnknownVersion { format: &'static str, found: u8, known: u8 },
    #[error("the {format} is garbled")]
    Garbled { format: &'static str },
}

/// FNV-1a of the value's encoding: the same on every platform, and no defence against forgery.
pub fn digest(value: &impl Serialize) -> u64 {
    struct Hashing(fnv::FnvHasher);

    impl Extend<u8> for Hashing {
        fn extend<T: IntoIterator<Item = u8>>(&mut self, bytes: T) {
            bytes.into_iter().for_each(|byte| self.0.write_u8(byte));
        }
    }

    let hashing = postcard::to_extend(value, Hashing(fnv::FnvHasher::default()));
    hashing.expect("a hasher takes any record").0.finish()
}

pub(crate) fn encoded_bytes(value: &impl Serialize) -> usize {
    let size = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default());
    size.expect("a counter takes any record")
}

/// For imbl's collections, whose own decoders allocate whatever length the input claims.
pub(crate) fn collect<'de, D: Deserializer<'de>, C>(input: D) -> Result<C, D::Error>
where
    C: IntoIterator<Item: Deserialize<'de>> + FromIterator<<C as IntoIterator>::Item>,
{
    Vec::<C::Item>::deserialize(input).map(C::from_iter)
}

pub(crate) fn maybe_collect<'de, D: Deserializer<'de>, C>(input: D) -> Result<Option<C>, D::Error>
where
    C: IntoIterator<Item: Deserialize<'de>> + FromIterator<<C as IntoIterator>::Item>,
{
    Ok(Option::<Vec<C::Item>>::deserialize(input)?.map(C::from_iter))
}
