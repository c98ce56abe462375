//! Version 1: the layout of every format as Berth 0.1.0 wrote it, with the names that it used. It
//! is frozen. Today's types may only extend it, which the tests of `fixtures/formats` check.

#[rustfmt::skip]
mod keeper;
#[rustfmt::skip]
mod log;
#[rustfmt::skip]
mod refusals;
#[rustfmt::skip]
mod snapshot;
#[rustfmt::skip]
mod spec;
#[rustfmt::skip]
mod wire;

use self::{keeper::*, log::*, refusals::*, snapshot::*, spec::*, wire::*};

use super::RefusalKind;
use super::shape::Shape::{self, *};

/// Every released format, by its `Format::NAME`. The last three are stored or hashed with no
/// version byte.
pub(super) const FORMATS: &[(&str, &Shape)] = &[
    ("answer to a join", &ADMISSION),
    ("berth backfill step", &STATEMENT),
    ("berth census", &CENSUS),
    ("frame", &BODY),
    ("input of an exec", &INPUT),
    ("item of a stream", &ITEM),
    ("log entry", &ENTRY),
    ("notice from the keeper", &NOTICE),
    ("order to the keeper", &ORDER),
    ("output of an exec", &OUTPUT),
    ("Raft state", &HARD_STATE),
    ("record of a resource", &LAUNCH),
    ("report from an init", &CHANNEL_REPORT),
    ("request for a stream", &OPENING),
    ("request for an exec", &REQUEST),
    ("request to join", &APPLICATION),
    ("request to the keeper", &KNOCK),
    ("run of stored log entries", &List(&Tuple(&[&U64, &LOG_ENTRY]))),
    ("snapshot", &SNAPSHOT),
    ("state of a keeper", &SUCCESSION_ESTATE),
    ("store", &Struct(&[])),
    ("terms of a driver", &CHANNEL_TERMS),
    ("change", &CHANGE),
    ("vault", &VAULT),
    ("join token", &PRINTED_JOIN_TOKEN),
];

/// The types whose digests and sizes nodes compare, by the names of the types.
pub(super) const HASHED: &[(&str, &Shape)] = &[
    ("Census", &CENSUS),
    ("Change", &CHANGE),
    ("FenceAgent", &FENCE_AGENT),
    ("Finding", &FINDING),
    ("FullName", &FULL_NAME),
    ("Group", &GROUP),
    ("NewVolume", &NEW_VOLUME),
    ("Profile", &PROFILE),
    ("RosterNode", &ROSTER_NODE),
    ("Search", &SEARCH),
    ("Spec", &SPEC),
    ("Statement", &STATEMENT),
];

pub(super) const REFUSALS: &Shape = &REFUSAL;

/// Returns the released shape of a format, or `None` for a format that came later.
pub(super) const fn format(name: &str) -> Option<&'static Shape> {
    let mut formats = FORMATS;
    while let [(known, shape), rest @ ..] = formats {
        // `==` on strings cannot run at compile time.
        if known.eq_ignore_ascii_case(name) {
            return Some(shape);
        }
        formats = rest;
    }
    None
}

pub(super) fn hashed(name: &str) -> Option<&'static Shape> {
    HASHED.iter().find(|(known, _)| *known == name).map(|&(_, shape)| shape)
}

/// The code and the kind of a refusal, whose bytes must fit [`REFUSALS`].
pub(super) fn classify(refusal: &[u8]) -> (&'static str, RefusalKind) {
    CLASSES[refusal[0] as usize][refusal.get(1).map_or(0, |&tag| tag as usize)]
}
