//! The layout of a released format, as data. A value is matched against it by position, so today's
//! types may be renamed and moved.

/// A struct's fields, or an enum's variants, with the names that they had in the release.
pub(super) type Parts = &'static [(&'static str, &'static Shape)];

/// The layout of one value. A newtype has the shape of what it wraps, and a map that of a list of
/// pairs.
#[derive(Debug)]
pub(super) enum Shape {
    /// There is no released layout to keep to, so any type fits.
    Any,
    Unit,
    Bool,
    U8,
    U16,
    U32,
    U64,
    U128,
    I32,
    I64,
    Str,
    Bytes,
    Maybe(&'static Shape),
    List(&'static Shape),
    Tuple(&'static [&'static Shape]),
    Struct(Parts),
    Enum(Parts),
    /// Today's type keeps these bytes as they are.
    Verbatim(&'static Shape),
    /// An item of a tuple that this version does not have.
    Omitted,
}

impl Shape {
    /// Passes over one value in plain postcard.
    pub fn skip(&self, input: &mut &[u8]) -> Option<()> {
        match self {
            Self::Any => None,
            Self::Unit | Self::Omitted => Some(()),
            Self::Bool | Self::U8 => take::<u8>(input).map(drop),
            Self::U16 | Self::U32 | Self::U64 | Self::U128 | Self::I32 | Self::I64 => {
                take::<u128>(input).map(drop)
            }
            Self::Str | Self::Bytes => take::<&[u8]>(input).map(drop),
            Self::Maybe(item) | Self::List(item) => {
                (0..take_length(input)?).try_for_each(|_| item.skip(input))
            }
            Self::Tuple(items) => items.iter().try_for_each(|item| item.skip(input)),
            Self::Struct(fields) => fields.iter().try_for_each(|(_, field)| field.skip(input)),
            Self::Enum(variants) => variants.get(take::<usize>(input)?)?.1.skip(input),
            Self::Verbatim(inner) => inner.skip(input),
        }
    }
}

/// Takes one scalar, in postcard's encoding, from the front of the input.
pub(super) fn take<'de, T: serde::Deserialize<'de>>(input: &mut &'de [u8]) -> Option<T> {
    let value;
    (value, *input) = postcard::take_from_bytes(input).ok()?;
    Some(value)
}

/// An unsigned number of up to 64 bits. Most take one byte, for which a call to postcard costs
/// several times what the reading does.
#[inline]
pub(super) fn take_number(input: &mut &[u8]) -> Option<u64> {
    match input.split_first()? {
        (&small @ ..0x80, rest) => {
            *input = rest;
            Some(small.into())
        }
        _ => take(input),
    }
}

/// Takes a list's length. Every item takes a byte or more, so a length that lies is refused before
/// any work is done.
#[inline]
pub(super) fn take_length(input: &mut &[u8]) -> Option<usize> {
    usize::try_from(take_number(input)?).ok().filter(|&length| length <= input.len())
}
