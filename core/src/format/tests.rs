//! Tests of the two versions of the format, of the version floor's gate, and of the frozen layout.

use std::collections::BTreeSet;

use proptest::prelude::*;
use serde::Deserialize;

use super::shape::take;
use super::*;
use crate::testing::cluster::seeded;

/// Declares a struct that passes for the released `HardState { term, vote, commit }`.
macro_rules! raft_state {
    ($name:ident { $($field:ident: $type:ty),* }) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        struct $name { $($field: $type),* }

        impl Format for $name {
            const NAME: &'static str = "Raft state";
        }
    };
}

raft_state!(Released { term: u64, vote: u64, commit: u64 });
raft_state!(Grown { term: u64, vote: u64, commit: u64, note: Option<u8>, more: Vec<u8> });
raft_state!(Renamed { period: u64, vote: u64, commit: u64 });
raft_state!(Swapped { vote: u64, term: u64, commit: u64 });
raft_state!(Shrunk { term: u64, vote: u64 });
raft_state!(Retyped { term: u32, vote: u64, commit: u64 });
raft_state!(Demanding { term: u64, vote: u64, commit: u64, pair: (u8, u8) });

/// The released `Item`, without the contents of a `Line`, and with one more variant.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Item {
    Accepted,
    Line,
    End,
    Paused { seconds: u32 },
}

impl Format for Item {
    const NAME: &'static str = "item of a stream";
}

const RELEASED: Released = Released { term: 3, vote: 0, commit: 300 };

fn grown(note: Option<u8>, more: &[u8]) -> Grown {
    Grown { term: 3, vote: 0, commit: 300, note, more: more.to_vec() }
}

#[test]
fn version_2_counts_a_structs_fields_and_leaves_out_the_last_that_are_zero() {
    let bytes = |value: Grown| value.encode_at(Level::Two).unwrap();
    assert_eq!(bytes(Grown::default()), [2, 0][..]);
    assert_eq!(bytes(grown(None, &[])), [2, 3, 3, 0, 0xac, 2][..]);
    assert_eq!(bytes(grown(Some(0), &[])), [2, 4, 3, 0, 0xac, 2, 1, 0][..]);
    assert_eq!(bytes(grown(None, &[7])), [2, 5, 3, 0, 0xac, 2, 0, 1, 7][..]);
    assert_eq!(Item::Paused { seconds: 9 }.encode(), [2, 3, 1, 9][..]);
}

#[test]
fn a_value_that_uses_no_new_field_has_the_bytes_that_it_had_in_both_versions() {
    for level in Level::ALL {
        let before = RELEASED.encode_at(level).unwrap();
        assert_eq!(grown(None, &[]).encode_at(level).unwrap(), before);
        assert_eq!(Grown::decode(&before), Ok(grown(None, &[])));
    }
}

#[test]
fn the_floor_refuses_a_new_field_variant_or_format_by_name() {
    #[derive(Serialize, Deserialize)]
    struct Novel;

    impl Format for Novel {
        const NAME: &'static str = "novelty";
    }

    let beyond = |part| Err(BeyondFloor { part, floor: Level::One });
    assert_eq!(Level::One.admit(&grown(Some(0), &[])), beyond("note"));
    assert_eq!(Level::One.admit(&grown(None, &[1])), beyond("more"));
    assert_eq!(Level::One.admit(&Item::Paused { seconds: 0 }), beyond("Paused"));
    assert_eq!(Level::One.admit(&Novel), beyond("novelty"));
    assert_eq!(Level::One.admit(&Item::End), Ok(()));
    assert!(beyond("note").unwrap_err().to_string().contains("`berth node floor --raise`"));
}

#[test]
fn a_value_for_a_reader_with_no_floor_is_written_at_the_oldest_level_that_has_it() {
    assert_eq!(grown(None, &[]).encode_oldest().0, Level::One);
    let (level, bytes) = grown(Some(1), &[]).encode_oldest();
    assert_eq!((level, Grown::decode(&bytes)), (Level::Two, Ok(grown(Some(1), &[]))));
}

#[test]
fn a_reader_refuses_by_name_what_it_does_not_know() {
    let (format, newer) = (Released::NAME, grown(Some(1), &[]).encode());
    let unknown = |format, within| FormatError::UnknownPart { format, within };
    assert_eq!(Released::decode(&newer), Err(unknown(format, "Released")));
    assert_eq!(Item::decode(&[2, 4]), Err(unknown(Item::NAME, "Item")));
    assert_eq!(Item::decode(&[2, 3, 2, 9, 1]), Err(unknown(Item::NAME, "Paused")));
    let version = |found, known| Err(FormatError::UnknownVersion { format, found, known });
    assert_eq!(Grown::decode_at(&newer, Level::One), version(2, 1));
    assert_eq!(Grown::decode(&[3, 0]), version(3, 2));
    assert_eq!(Item::decode(&[1, 3, 9]), Err(FormatError::Garbled { format: Item::NAME }));
}

#[test]
fn a_digest_is_the_released_one_until_a_new_field_is_used_and_then_follows_it() {
    #[derive(Serialize)]
    #[serde(rename = "FullName")]
    struct GrownName {
        namespace: &'static str,
        name: &'static str,
        first: Option<u8>,
        second: Option<u8>,
    }

    let of = |first, second| (7u8, [GrownName { namespace: "a", name: "b", first, second }]);
    let released = postcard::to_stdvec(&(7u8, "a", "b")).unwrap();
    assert_eq!(canonical(&of(None, None)), released);
    assert_eq!([4, 5].map(|bytes| fits_within(&of(None, None), bytes)), [false, true]);
    let all = [of(None, None), of(Some(1), None), of(None, Some(1)), of(Some(2), None)];
    assert_eq!(all.iter().map(digest).collect::<BTreeSet<_>>().len(), all.len());
}

#[test]
fn the_check_of_a_released_format_allows_only_renaming_and_extending() {
    fixtures::check::<Grown>();
    fixtures::check::<Renamed>();
    let checks = [
        fixtures::check::<Swapped> as fn(),
        fixtures::check::<Shrunk>,
        fixtures::check::<Retyped>,
        fixtures::check::<Demanding>,
    ];
    for (number, check) in checks.into_iter().enumerate() {
        assert!(std::panic::catch_unwind(check).is_err(), "{number}");
    }
}

#[test]
fn a_refusal_that_todays_enum_has_moved_or_lost_keeps_its_code_and_its_kind() {
    #[derive(Serialize, Deserialize, strum::Display)]
    enum Refusal {
        Novel,
        #[strum(to_string = "too late")]
        Overtaken,
    }

    for (typed, [code, kind, _]) in fixtures::refusals() {
        let told = typed.told::<Refusal>();
        let text = if code == "overtaken" { "too late".to_owned() } else { code.replace('_', " ") };
        assert_eq!([told.code, format!("{:?}", told.kind), told.text], [code, kind, text]);
    }
    assert_eq!(Typed::of(&Refusal::Overtaken), Some(Typed(vec![0].into())));
    assert_eq!(Typed::of(&Refusal::Novel), None);
}

/// One choice that a value can make: a variant, or whether an option or a list is empty. It is
/// identified by the struct or the enum that has it, and the path from there.
type Choice = (*const (), Vec<usize>);

/// Notes the choices that the input makes, or with no input every choice that the shape has.
fn choices(shape: &Shape, at: &Choice, input: &mut Option<&[u8]>, found: &mut BTreeSet<Choice>) {
    let below =
        |owner, step| (owner, [if owner == at.0 { &at.1[..] } else { &[] }, &[step]].concat());
    let mut number = || input.as_mut().map(|input| take::<usize>(input).unwrap());
    match shape {
        Shape::Maybe(item) | Shape::List(item) => {
            let length = number();
            let ways = length.map_or(0..=1, |length| length.min(1)..=length.min(1));
            found.extend(ways.map(|way| below(at.0, way)));
            (0..length.unwrap_or(1)).for_each(|_| choices(item, &below(at.0, 1), input, found));
        }
        Shape::Enum(variants) => {
            for tag in number().map_or(0..variants.len(), |tag| tag..tag + 1) {
                let variant = below(variants.as_ptr().cast(), tag);
                choices(variants[tag].1, &variant, input, found);
                found.insert(variant);
            }
        }
        Shape::Struct(fields) => {
            for (place, (_, field)) in fields.iter().enumerate() {
                choices(field, &below(fields.as_ptr().cast(), place), input, found);
            }
        }
        Shape::Tuple(items) => {
            for (place, item) in items.iter().enumerate() {
                choices(item, &below(at.0, place), input, found);
            }
        }
        Shape::Verbatim(inner) => choices(inner, at, input, found),
        scalar => input.iter_mut().for_each(|input| scalar.skip(input).unwrap()),
    }
}

#[test]
fn the_fixtures_of_each_format_make_every_choice_that_its_frozen_layout_has() {
    let formats = v1::FORMATS.iter().copied().chain([("refusal", v1::REFUSALS)]);
    assert_eq!(fixtures::list("formats").len(), formats.clone().count());
    // A join token's fixtures are as it is printed, and it has one list of addresses to choose in.
    for (name, shape) in formats.filter(|(name, _)| *name != "join token") {
        let (root, [mut all, mut made]) = ((std::ptr::null(), Vec::new()), <[_; 2]>::default());
        choices(shape, &root, &mut None, &mut all);
        for bytes in fixtures::values(name) {
            let start = usize::from(!["change", "refusal", "vault"].contains(&name));
            choices(shape, &root, &mut Some(&bytes[start..]), &mut made);
        }
        assert_eq!((name, made.len()), (name, all.len()));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_grown_struct_survives_version_2(
        fields in any::<(u64, bool, Option<u8>)>(),
        more in prop::collection::vec(0..2u8, 0..3),
    ) {
        let (term, voted, note) = fields;
        let value = Grown { term, vote: voted.into(), commit: 0, note, more };
        prop_assert_eq!(Grown::decode(&value.encode_at(Level::Two).unwrap()), Ok(value));
    }
}
