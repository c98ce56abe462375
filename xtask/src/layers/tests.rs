use std::io;
use std::path::Path;

use super::rules::{Graph, Layers, against_layers, circles, hidden_imports, scattered_state};
use super::source::Source;

const LOW_THEN_HIGH: Layers = &[&["low"], &["high"]];
const UPWARD: &str = "src/low.rs:1: low imports high, which is not below it";

fn try_read(files: &[(&str, &str)]) -> anyhow::Result<Source> {
    let read = |path: &Path| {
        let found = files.iter().find(|(name, _)| Path::new("src").join(name) == path);
        found.map(|(_, text)| (*text).to_owned()).ok_or(io::ErrorKind::NotFound.into())
    };
    Source::read(Path::new("src/lib.rs"), &read)
}

fn read(files: &[(&str, &str)]) -> Source {
    try_read(files).unwrap()
}

/// The faults of a crate in which `high` imports `low`, and `low` has this text.
fn faults_of_low(text: &str) -> Vec<String> {
    let root =
        "mod high; mod low; pub use high::{Thing, Other as Renamed}; use std::fmt; struct Own;";
    let high = "use crate::low::Base; #[macro_export] macro_rules! shout { () => {} }";
    let source = read(&[("lib.rs", root), ("high/mod.rs", high), ("low.rs", text)]);
    [against_layers(&source.modules, LOW_THEN_HIGH), hidden_imports(&source)].concat()
}

#[test]
fn an_upward_import_is_found_however_it_is_spelled() {
    for text in [
        "use crate::high::Thing;",
        "use crate::{low::Base, high::{self, Thing}};",
        "use super::high as other;",
        "use self::super::high::*;",
        "mod inner { use super::super::high::Thing; }",
        "mod inner { use super::{super::high::Thing}; }",
        "fn f() { use crate::high::Thing; }",
        "fn f() { crate::high::g(); }",
        "fn f(_: Vec<Option<super::high::Thing>>) {}",
        "fn f() { let crate::high::Thing { .. } = g(); }",
        "impl crate::high::Trait for Base {}",
        "fn f() { <Base as crate::high::Trait>::g(); }",
        "fn f() { assert!(matches!(g(), Some(crate::high::Thing::<u8>::One))); }",
        "macro_rules! m { ($name:ident) => { $crate::high::$name() } }",
        "m! { use crate::{low::Base, high::Thing}; }",
        "struct S { #[serde(with = \"crate::high::codec\")] field: u8 }",
        "use crate::Thing;",
        "use crate::Renamed;",
        "fn f() { crate::shout!(); }",
        "#[cfg(not(test))] use crate::high::Thing;",
        "#[cfg(any(test, feature = \"testing\"))] use crate::high::Thing;",
        "#[cfg(test)] mod tests {} use crate::high::Thing;",
        "struct S { #[cfg(test)] one: u8, two: crate::high::Thing }",
    ] {
        assert_eq!(faults_of_low(text), [UPWARD], "{text}");
    }
}

#[test]
fn what_only_looks_like_an_upward_import_is_none() {
    for text in [
        "/// See [`crate::high::Thing`].\npub(crate) struct Base;",
        "fn f() { println!(\"crate::high::Thing\"); }",
        "mod high { pub struct Thing; } use self::high::Thing; mod inner { use super::high; }",
        "mod inner { use super::*; }",
        "use elsewhere::high::Thing;",
        "use crate::{Own, fmt, low::Base};",
    ] {
        assert_eq!(faults_of_low(text), [""; 0], "{text}");
    }
}

#[test]
fn code_for_tests_may_import_upward() {
    for text in [
        "#[cfg(test)] use crate::high::Thing;",
        "#[cfg(test)] mod tests { use crate::*; fn f() { crate::high::g(); } }",
        "#[cfg(all(test, unix))] fn f(_: crate::high::Thing) {}",
        "#[test] fn f() { crate::high::g(); }",
        "impl Base { #[cfg(test)] fn f(_: crate::high::Thing) {} }",
    ] {
        assert_eq!(faults_of_low(text), [""; 0], "{text}");
    }
}

#[test]
fn a_glob_through_the_root_is_refused() {
    let hides =
        |place| [format!("{place}: a glob through the crate's root hides what is imported")];
    assert_eq!(faults_of_low("use super::*;"), hides("src/low.rs:1"));
    let source = read(&[("lib.rs", "mod a {}\npub use a::*;\nuse std::io::*;")]);
    assert_eq!(hidden_imports(&source), hides("src/lib.rs:2"));
}

#[test]
fn a_circle_is_named_with_its_imports_and_without_its_bystanders() {
    let faults = |last: &str| {
        let source = read(&[
            ("lib.rs", "mod a; mod b; mod c; mod user { use crate::a; } mod base {}"),
            ("a.rs", "use crate::{b, base};"),
            ("b.rs", "mod deep;"),
            ("b/deep.rs", "\nuse crate::c;"),
            ("c.rs", "#[path = \"elsewhere.rs\"] mod deep;"),
            ("elsewhere.rs", last),
        ]);
        circles(&source.modules)
    };
    assert_eq!(faults("use crate::base;"), [""; 0]);
    let expected = "a, b, c import each other in a circle:\n  src/a.rs:1: a imports b\n  \
        src/b/deep.rs:2: b imports c\n  src/elsewhere.rs:1: c imports a";
    assert_eq!(faults("use crate::a;"), [expected]);
}

#[test]
fn parts_of_one_layer_may_not_import_each_other() {
    let mut crates =
        Graph { parts: ["host", "ingress"].map(String::from).into(), ..Graph::default() };
    crates.add_import("host", "ingress", "host/Cargo.toml".to_owned());
    assert_eq!(against_layers(&crates, &[&["ingress"], &["host"]]), [""; 0]);
    assert_eq!(
        against_layers(&crates, &[&["ingress", "host"]]),
        ["host/Cargo.toml: host imports ingress, which is not below it"]
    );
}

#[test]
fn the_layers_name_exactly_the_modules_that_exist() {
    let source = read(&[("lib.rs", "mod low {} mod stray {} #[cfg(test)] mod tests {}")]);
    assert_eq!(
        against_layers(&source.modules, LOW_THEN_HIGH),
        ["stray is in no layer", "high is in a layer, and does not exist"]
    );
}

#[test]
fn impl_state_is_counted_by_file() {
    let source = read(&[
        ("lib.rs", "mod a; mod b; mod c;"),
        ("a.rs", "impl State {} impl State {}"),
        ("b.rs", "#[cfg(test)] impl crate::a::State {}"),
        ("c.rs", "impl Default for State {} impl OtherState {}"),
    ]);
    assert_eq!(scattered_state(&source, 2), None);
    assert_eq!(
        scattered_state(&source, 1).unwrap(),
        "`impl State` is in 2 files, and may be in 1:\n  src/a.rs\n  src/b.rs"
    );
}

#[test]
fn a_file_that_cannot_be_read_or_parsed_is_an_error() {
    let error = |files: &[_]| try_read(files).err().unwrap().to_string();
    assert_eq!(error(&[("lib.rs", "mod a;")]), "cannot read src/a/mod.rs");
    assert!(error(&[("lib.rs", "mod a;"), ("a.rs", "\nuse ;")]).starts_with("src/a.rs:2: "));
}
