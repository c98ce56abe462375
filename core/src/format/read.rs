//! From bytes to a value, in either version. A field that the bytes lack is read from a zero byte.
//! Any input is refused or read in time and memory that are bounded by its length.

use serde::de::value::{StrDeserializer, U32Deserializer};
use serde::de::{self, DeserializeSeed, Visitor};
use serde::{Deserialize, Deserializer};

use super::shape::{Parts, Shape, take, take_length, take_number};
use super::{FormatError, refusal};

pub(super) struct Reader<'de> {
    input: &'de [u8],
    /// Whether a struct starts with the count of its fields, as in version 2.
    counted: bool,
    names: Names,
    /// After a failure, this names the struct or the enum that has more in the input than today's
    /// type has.
    outgrown: Option<&'static str>,
}

/// What the reader does with the names in a released shape.
#[derive(Clone, Copy)]
pub(super) enum Names {
    Ignored,
    /// A variant is found by its name, and not by its position.
    Followed,
    /// For tests. The function is given each type's name, its released parts, and the names of
    /// today's parts.
    #[cfg_attr(not(any(test, feature = "testing")), expect(dead_code))]
    Checked(fn(&str, Parts, &[&str])),
}

/// The input does not fit the type. The error is empty because every step returns it, and a larger
/// one slows them all.
#[derive(Debug, thiserror::Error)]
#[error("the input does not fit the type")]
struct Misfit;

type Read<T> = Result<T, Misfit>;

impl<'de> Reader<'de> {
    /// Returns a reader of version 1.
    pub fn plain(input: &'de [u8]) -> Self {
        Self { input, counted: false, names: Names::Ignored, outgrown: None }
    }

    /// Returns a reader of version 2.
    pub fn counted(input: &'de [u8]) -> Self {
        Self { input, counted: true, names: Names::Ignored, outgrown: None }
    }

    pub fn with_names(self, names: Names) -> Self {
        Self { names, ..self }
    }

    /// Reads one value, which must take the whole input.
    pub fn read<T: Deserialize<'de>>(
        mut self,
        format: &'static str,
        shape: &'static Shape,
    ) -> Result<T, FormatError> {
        match (T::deserialize(Slot { reader: &mut self, shape }), self.outgrown) {
            (Ok(value), _) if self.input.is_empty() => Ok(value),
            (_, Some(within)) => Err(FormatError::UnknownPart { format, within }),
            (_, None) => Err(FormatError::Garbled { format }),
        }
    }

    #[cold]
    fn has_outgrown(&mut self, name: &'static str) -> Misfit {
        self.outgrown = Some(name);
        Misfit
    }

    #[inline]
    fn scalar<T: Deserialize<'de>>(&mut self) -> Read<T> {
        take(&mut self.input).ok_or(Misfit)
    }

    #[inline]
    fn byte(&mut self) -> Read<u8> {
        self.input.split_off_first().copied().ok_or(Misfit)
    }

    #[inline]
    fn flag(&mut self) -> Read<bool> {
        match self.byte()? {
            byte @ (0 | 1) => Ok(byte == 1),
            _ => Err(Misfit),
        }
    }

    #[inline]
    fn number<T: TryFrom<u64>>(&mut self) -> Read<T> {
        take_number(&mut self.input).ok_or(Misfit)?.try_into().map_err(|_| Misfit)
    }

    #[inline]
    fn bytes(&mut self) -> Read<&'de [u8]> {
        let length = self.number()?;
        self.input.split_off(..length).ok_or(Misfit)
    }

    #[inline]
    fn text(&mut self) -> Read<&'de str> {
        str::from_utf8(self.bytes()?).map_err(|_| Misfit)
    }

    /// Returns the released parts, or fails if today's type has fewer.
    #[inline]
    fn compare(&self, name: &str, released: Parts, today: &[&str]) -> Read<Parts> {
        if let Names::Checked(check) = self.names {
            check(name, released, today);
        }
        if released.len() <= today.len() { Ok(released) } else { Err(Misfit) }
    }
}

/// Decodes one of imbl's collections, whose own decoders allocate whatever length the input claims.
pub fn collect<'de, D: Deserializer<'de>, C>(input: D) -> Result<C, D::Error>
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

/// Reads one value, which has this shape.
struct Slot<'a, 'de> {
    reader: &'a mut Reader<'de>,
    shape: &'static Shape,
}

/// Reads the items of a list, a map or a tuple.
struct Items<'a, 'de> {
    reader: &'a mut Reader<'de>,
    /// The shapes of the items. They repeat for as long as there are items.
    shapes: &'static [&'static Shape],
    index: usize,
    left: usize,
}

/// Reads the fields of a struct.
struct Fields<'a, 'de> {
    reader: &'a mut Reader<'de>,
    /// The fields that the release had. In version 2 there is no released shape, and this is empty.
    released: Parts,
    index: usize,
    /// How many fields the input has.
    present: usize,
    /// While missing fields are read from a zero byte, this keeps the reader's `input` and
    /// `counted`. They are put back when the struct has been read.
    resume: Option<(&'de [u8], bool)>,
}

/// A variant whose tag has been read.
struct Variant<'a, 'de> {
    contents: Slot<'a, 'de>,
    index: u32,
    name: &'static str,
}

impl<'a, 'de> Slot<'a, 'de> {
    /// Reads a list's length, and returns it with the shape of an item.
    #[inline]
    fn list(&mut self) -> Read<(usize, &'static [&'static Shape])> {
        let length = take_length(&mut self.reader.input).ok_or(Misfit)?;
        match self.shape {
            Shape::Any => Ok((length, &[&Shape::Any])),
            Shape::List(item) => Ok((length, std::slice::from_ref(item))),
            _ => Err(Misfit),
        }
    }

    #[inline]
    fn tuple(self, length: usize) -> Read<Items<'a, 'de>> {
        let shapes = match self.shape {
            Shape::Any => &[&Shape::Any],
            Shape::Tuple(shapes) if shapes.len() == length => *shapes,
            _ => return Err(Misfit),
        };
        Ok(Items { reader: self.reader, shapes, index: 0, left: length })
    }

    #[inline]
    fn fields(self, name: &'static str, today: &[&str]) -> Read<Fields<'a, 'de>> {
        let Self { reader, shape } = self;
        let (released, present): (Parts, _) = match shape {
            Shape::Any if reader.counted => (&[], reader.byte()? as usize),
            Shape::Struct(fields) => (reader.compare(name, fields, today)?, fields.len()),
            _ => return Err(Misfit),
        };
        if present > today.len() {
            return Err(reader.has_outgrown(name));
        }
        Ok(Fields { reader, released, index: 0, present, resume: None })
    }

    #[inline]
    fn variant(self, of: &'static str, today: &'static [&'static str]) -> Read<Variant<'a, 'de>> {
        let Self { reader, shape } = self;
        let index: u32 = match (of, shape) {
            (refusal::FORMS, Shape::Verbatim(_)) => 0,
            (refusal::FORMS, _) => 1,
            _ => reader.number()?,
        };
        let (name, shape) = match shape {
            Shape::Any | Shape::Verbatim(_) => {
                (*today.get(index as usize).ok_or_else(|| reader.has_outgrown(of))?, shape)
            }
            Shape::Enum(variants) => {
                let variants = match reader.names {
                    Names::Followed => variants,
                    _ => reader.compare(of, variants, today)?,
                };
                *variants.get(index as usize).ok_or(Misfit)?
            }
            _ => return Err(Misfit),
        };
        Ok(Variant { contents: Slot { reader, shape }, index, name })
    }

    fn bytes(self) -> Read<&'de [u8]> {
        let whole = self.reader.input;
        match self.shape {
            Shape::Any | Shape::Bytes => self.reader.bytes(),
            Shape::Verbatim(inner) => {
                inner.skip(&mut self.reader.input).ok_or(Misfit)?;
                Ok(&whole[..whole.len() - self.reader.input.len()])
            }
            _ => Err(Misfit),
        }
    }

    /// Reads an option's tag, and returns the reader of its contents if it has any.
    #[inline]
    fn inside_option(self) -> Read<Option<Self>> {
        let shape = match self.shape {
            Shape::Any => self.shape,
            Shape::Maybe(inner) => inner,
            _ => return Err(Misfit),
        };
        Ok(self.reader.flag()?.then_some(Slot { shape, ..self }))
    }

    #[inline]
    fn unit(self) -> Read<()> {
        matches!(self.shape, Shape::Any | Shape::Unit).then_some(()).ok_or(Misfit)
    }
}

macro_rules! scalars {
    ($($method:ident $visit:ident $read:ident $($shape:ident)?;)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            match self.shape {
                Shape::Any $(| Shape::$shape)? => visitor.$visit(self.reader.$read()?),
                _ => Err(Misfit),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Slot<'_, 'de> {
    type Error = Misfit;

    scalars! {
        deserialize_bool visit_bool flag Bool;
        deserialize_u8 visit_u8 byte U8;
        deserialize_u16 visit_u16 number U16;
        deserialize_u32 visit_u32 number U32;
        deserialize_u64 visit_u64 number U64;
        deserialize_u128 visit_u128 scalar U128;
        deserialize_i8 visit_i8 scalar;
        deserialize_i16 visit_i16 scalar;
        deserialize_i32 visit_i32 scalar I32;
        deserialize_i64 visit_i64 scalar I64;
        deserialize_f32 visit_f32 scalar;
        deserialize_f64 visit_f64 scalar;
        deserialize_char visit_char scalar;
        deserialize_str visit_borrowed_str text Str;
        deserialize_string visit_borrowed_str text Str;
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn is_human_readable(&self) -> bool {
        false
    }

    /// This always fails, because the bytes do not describe themselves.
    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Read<V::Value> {
        Err(Misfit)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_borrowed_bytes(self.bytes()?)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.inside_option()? {
            Some(inner) => visitor.visit_some(inner),
            None => visitor.visit_none(),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.unit()?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Read<V::Value> {
        self.fields(name, &[])?;
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
        let (left, shapes) = self.list()?;
        visitor.visit_seq(Items { reader: self.reader, shapes, index: 0, left })
    }

    fn deserialize_map<V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
        let (pairs, shapes) = self.list()?;
        visitor.visit_map(Items { left: 2 * pairs, ..Slot { shape: shapes[0], ..self }.tuple(2)? })
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Read<V::Value> {
        visitor.visit_seq(self.tuple(length)?)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Read<V::Value> {
        self.deserialize_tuple(length, visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        visitor.visit_seq(self.fields(name, fields)?)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        visitor.visit_enum(self.variant(name, variants)?)
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Misfit;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        let shape = self.shapes[self.index];
        self.index = if self.index + 1 == self.shapes.len() { 0 } else { self.index + 1 };
        seed.deserialize(Slot { reader: self.reader, shape }).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Misfit;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
        de::SeqAccess::next_element_seed(self, seed)?.ok_or(Misfit)
    }
}

impl<'de> de::SeqAccess<'de> for Fields<'_, 'de> {
    type Error = Misfit;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        if self.index >= self.present {
            self.supply_zero();
        }
        let shape = self.released.get(self.index).map_or(&Shape::Any, |&(_, shape)| shape);
        self.index += 1;
        seed.deserialize(Slot { reader: self.reader, shape }).map(Some)
    }
}

impl Fields<'_, '_> {
    fn supply_zero(&mut self) {
        self.resume.get_or_insert((self.reader.input, self.reader.counted));
        (self.reader.input, self.reader.counted) = (&[0], true);
    }
}

impl Drop for Fields<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(rest) = self.resume {
            (self.reader.input, self.reader.counted) = rest;
        }
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Misfit;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<(S::Value, Self)> {
        let tag: Read<_> = match self.contents.reader.names {
            Names::Followed => seed.deserialize(StrDeserializer::new(self.name)),
            _ => seed.deserialize(U32Deserializer::new(self.index)),
        };
        Ok((tag?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Misfit;

    fn unit_variant(self) -> Read<()> {
        self.contents.unit()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<S::Value> {
        seed.deserialize(self.contents)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Read<V::Value> {
        self.contents.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        self.contents.deserialize_struct(self.name, fields, visitor)
    }
}

impl de::Error for Misfit {
    fn custom<T>(_: T) -> Self {
        Self
    }
}
