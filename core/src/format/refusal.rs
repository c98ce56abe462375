//! A refusal as it is stored. Version 2 stores its code and its text, so that the enums of refusals
//! can change. Version 1 stores the value of the enum that it released, which is kept here as
//! bytes.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::ser::SerializeTupleStruct;
use serde::{Deserialize, Serialize, Serializer};

use super::read::{Names, Reader};
use super::shape::Shape;
use super::v1;
use super::write::Writer;

/// A type of this name is a refusal. The writer and the reader then take only the form of their
/// version, with no tag.
pub(super) const FORMS: &str = "$refusal";
pub(super) const TYPED_ONLY: &[&Shape] = &[&Shape::Verbatim(&Shape::Any), &Shape::Omitted];
pub(super) const TOLD_ONLY: &[&Shape] = &[&Shape::Omitted, &Shape::Any];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalKind {
    /// The request is wrong whatever the state.
    Invalid,
    NotFound,
    /// The request is at odds with the state as it is now.
    Conflict,
    Unauthorized,
    Forbidden,
}

/// What a client is told, which is the form of version 2.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Told {
    /// A stable snake_case word for scripts.
    pub code: String,
    pub kind: RefusalKind,
    #[serde(serialize_with = "super::prose")]
    pub text: String,
}

/// A refusal in the form of version 1: the bytes of the released enum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Typed(pub(super) Bytes);

/// A stored refusal as decoding finds it, in the form of one version or the other.
#[derive(Deserialize)]
#[serde(rename = "$refusal")]
pub enum RefusalForm {
    Typed(Typed),
    Told(Told),
}

impl Typed {
    /// Returns `None` unless version 1 has a refusal of this name, with these contents.
    pub fn of(refusal: &impl Serialize) -> Option<Self> {
        Writer::plain().by_name().write(refusal, v1::REFUSALS).ok().map(|bytes| Self(bytes.into()))
    }

    /// Returns `None` if today's enum no longer has a refusal of this name, with these contents.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        Reader::plain(&self.0).with_names(Names::Followed).read("refusal", v1::REFUSALS).ok()
    }

    /// The code and the kind are those of the release. The text is that of today's enum `T`, or
    /// the words of the code if that no longer has the refusal.
    pub fn told<T: DeserializeOwned + ToString>(&self) -> Told {
        let (code, kind) = v1::classify(&self.0);
        let text =
            self.read::<T>().map_or_else(|| code.replace('_', " "), |refusal| refusal.to_string());
        Told { code: code.to_owned(), kind, text }
    }
}

impl RefusalForm {
    /// Offers both forms, of which the writer keeps that of its version. With no `typed`, version 1
    /// cannot express the refusal.
    pub fn serialize<S: Serializer>(
        typed: Option<&Typed>,
        told: &Told,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        let mut forms = to.serialize_tuple_struct(FORMS, 2)?;
        match typed {
            Some(typed) => forms.serialize_field(typed)?,
            None => forms.serialize_field(&())?,
        }
        forms.serialize_field(told)?;
        forms.end()
    }
}
