//! Checks of today's types against what the release wrote, which is in `fixtures/formats`. Each
//! format has a test that calls them, beside its type.

use super::read::{Names, Reader};
use super::shape::{Parts, Shape};
use super::{Format, Level, Typed, digest_of_meaning, v1};

/// Checks that every released value of the format reads as today's type, is written back to the
/// same bytes, and loses nothing in version 2. It also checks that the type has not lost, moved or
/// retyped a field or a variant.
pub fn check<T: Format>() {
    values(T::NAME).iter().for_each(|bytes| check_value::<T>(bytes, || ()));
}

/// Does what [`check`] does, for one value. `prepare` runs before each reading of the value.
pub fn check_value<T: Format>(released: &[u8], prepare: impl Fn()) {
    let name = T::NAME;
    let shape = v1::format(name).expect("the release had a format of this name");
    prepare();
    let reader = Reader::plain(&released[1..]).with_names(Names::Checked(assert_only_extended));
    let Ok(value) = reader.read::<T>(name, shape) else {
        panic!("a part of the {name} has another type, or a new field cannot be zero: {released:?}")
    };
    assert_eq!(value.encode_oldest(), (Level::One, released.to_vec().into()), "{name}");
    let (grown, meaning) = (value.encode_at(Level::Two).expect(name), digest_of_meaning(&value));
    drop(value);

    prepare();
    let again = T::decode(&grown).expect(name);
    assert_eq!(again.encode_at(Level::Two).as_ref(), Ok(&grown), "{name}");
    assert_eq!(digest_of_meaning(&again), meaning, "{name}");
    // Only a refusal cannot return to version 1, since version 2 keeps just its code and its text.
    match again.encode_at(Level::One) {
        Ok(bytes) => assert_eq!(bytes, released, "{name}"),
        Err(_) => assert!(["log entry", "snapshot"].contains(&name), "{name}"),
    }
}

/// Each line of the format's file.
pub fn lines(format: &str) -> Vec<String> {
    let path = format!("formats/{}.txt", format.to_lowercase().replace(' ', "-"));
    let text = String::from_utf8(read(&path)).expect("it is text");
    assert!(!text.is_empty(), "{path} is empty");
    text.lines().map(str::to_owned).collect()
}

/// The bytes that each line of the format's file starts with.
pub fn values(format: &str) -> Vec<Vec<u8>> {
    let bytes = |line: String| {
        let digits = line.split(' ').next().unwrap_or_default();
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).expect("it is hexadecimal");
        (0..digits.len()).step_by(2).map(byte).collect()
    };
    lines(format).into_iter().map(bytes).collect()
}

/// Each released refusal, with the code, the kind and the text that it had.
pub fn refusals() -> Vec<(Typed, [String; 3])> {
    let columns = |line: String| {
        let columns: Vec<_> = line.splitn(4, ' ').skip(1).map(str::to_owned).collect();
        columns.try_into().expect("it has four columns")
    };
    let typed = values("refusal").into_iter().map(|bytes| Typed(bytes.into()));
    typed.zip(lines("refusal").into_iter().map(columns)).collect()
}

/// A file under `fixtures/`.
#[expect(clippy::disallowed_methods, reason = "only tests call it")]
pub fn read(path: &str) -> Vec<u8> {
    std::fs::read(locate(path)).unwrap_or_else(|error| panic!("fixtures/{path}: {error}"))
}

/// The names in a directory under `fixtures/`.
#[expect(clippy::disallowed_methods, reason = "only tests call it")]
pub fn list(path: &str) -> Vec<String> {
    let entries = std::fs::read_dir(locate(path)).expect(path);
    let names = entries.map(|entry| entry.expect(path).file_name().to_string_lossy().into_owned());
    names.filter(|name| name != "README.md").collect()
}

fn locate(path: &str) -> String {
    format!("{}/../fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A field or a variant may be renamed, but one that has kept its name must have kept its place.
fn assert_only_extended(name: &str, released: Parts, today: &[&str]) {
    assert!(released.len() <= today.len(), "{name} has lost a field or a variant");
    for (place, (part, _)) in released.iter().enumerate() {
        let now = today.iter().position(|kept| kept == part).unwrap_or(place);
        assert_eq!(now, place, "`{part}` has moved in {name}: what is new goes last");
    }
    for (hashed, shape) in v1::HASHED {
        if matches!(shape, Shape::Struct(it) | Shape::Enum(it) if std::ptr::eq(*it, released)) {
            assert_eq!(name, *hashed, "digests find it by name: use `#[serde(rename)]`");
        }
    }
}
