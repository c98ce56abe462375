//! The schema, held against the parser.

use std::fs;

use serde_json::json;

use super::*;

struct Validator(boon::Schemas, boon::SchemaIndex);

impl Validator {
    fn new() -> Self {
        let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
        compiler.add_resource("urn:berth:file", schema()).unwrap();
        let root = compiler.compile("urn:berth:file", &mut schemas).unwrap();
        Self(schemas, root)
    }

    fn check(&self, document: &Value) -> Result<(), String> {
        self.0.validate(document, self.1).map_err(|error| format!("{error:#}"))
    }

    fn check_text(&self, text: &str) -> Result<(), String> {
        self.check(&toml::from_str(text).unwrap())
    }
}

/// A value of a document, with the part of the schema that is for it.
struct Place<'a> {
    pointer: String,
    schema: &'a Value,
}

/// Every table of `value` that has fixed keys.
fn tables<'a>(root: &'a Value, place: Place<'a>, value: &Value, found: &mut Vec<Place<'a>>) {
    let Place { pointer, schema } = &place;
    let same = |schema| Place { pointer: pointer.clone(), schema };
    let child = |key: &str, schema| Place { pointer: format!("{pointer}/{key}"), schema };
    let target = schema["$ref"].as_str().map(|target| root.pointer(&target[1..]).unwrap());
    let parts = ["allOf", "anyOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    parts.chain(target).for_each(|part| tables(root, same(part), value, found));
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        if let Some(items) = schema.get("items") {
            tables(root, child(&index.to_string(), items), item, found);
        }
    }
    for (key, item) in value.as_object().into_iter().flatten() {
        if let Some(own) = schema["properties"].get(key).or(schema.get("additionalProperties")) {
            tables(root, child(key, own), item, found);
        }
    }
    if value.is_object() && schema.get("properties").is_some() {
        found.push(place);
    }
}

/// For each table of the schema, a valid document that has one, and where.
fn samples(root: &Value) -> Vec<(Value, Place<'_>)> {
    let mut samples: Vec<(Value, Place)> = Vec::new();
    let defined = root["definitions"].as_object().unwrap().values();
    let all = 1 + defined.filter(|one| one.get("properties").is_some()).count();
    let written = [FULL, PLACED].map(|text| toml::from_str(text).unwrap());
    for document in written.into_iter().chain(round_trip::documents()) {
        let mut found = Vec::new();
        tables(root, Place { pointer: String::new(), schema: root }, &document, &mut found);
        for place in found {
            if !samples.iter().any(|(_, seen)| std::ptr::eq(seen.schema, place.schema)) {
                samples.push((document.clone(), place));
            }
        }
        if samples.len() == all {
            return samples;
        }
    }
    panic!("a table of the schema is in no document");
}

#[test]
fn each_table_has_the_keys_that_the_parser_lists_and_requires_only_what_it_does() {
    let (root, validator) = (schema(), Validator::new());
    for (document, Place { pointer, schema }) in samples(&root) {
        let edited = |edit: &dyn Fn(&mut serde_json::Map<String, Value>)| {
            let mut document = document.clone();
            edit(document.pointer_mut(&pointer).unwrap().as_object_mut().unwrap());
            assert!(validator.check(&document).is_err(), "{document}");
            to_group(&document).unwrap_err().cause
        };
        let cause = edited(&|table| _ = table.insert("?".to_owned(), json!(1)));
        let listed = cause.strip_prefix("unknown key: the keys here are ").unwrap().split(", ");
        let described = schema["properties"].as_object().unwrap().keys().map(String::as_str);
        assert_eq!(BTreeSet::from_iter(described), listed.collect(), "{pointer}");
        for key in schema["required"].as_array().into_iter().flatten() {
            edited(&|table| _ = table.remove(key.as_str().unwrap()));
        }
    }
}

#[test]
fn whatever_value_the_parser_takes_for_a_key_the_schema_takes() {
    let values = json!([
        true, "false", 1, 80, -1, "7", 0.5, "a", "a.b", "A b", "/a", "90 seconds", "1m 30s",
        "1.5m", "512 mib", "1.5Gi", "500m", "ha", "start", "no", "stop", "keep", "delete", "off",
        "none", [], ["a"], ["a.b"], ["error", "timeout", 503], {}, { "a": "b" }, { "A": "1" },
        { "a": 1, "b": true }, { "a": {} },
    ]);
    let (root, validator) = (schema(), Validator::new());
    for (document, Place { pointer, schema }) in samples(&root) {
        for key in schema["properties"].as_object().unwrap().keys() {
            for value in values.as_array().unwrap() {
                let mut document = document.clone();
                document.pointer_mut(&pointer).unwrap()[key] = value.clone();
                if to_group(&document).is_ok() {
                    assert_eq!(validator.check(&document), Ok(()), "{pointer}/{key} = {value}");
                }
            }
        }
    }
}

#[test]
fn any_spec_is_valid_as_it_is_spelled() {
    let validator = Validator::new();
    for document in round_trip::documents() {
        assert_eq!(validator.check(&document), Ok(()), "{document}");
    }
}

#[test]
fn every_example_of_the_manual_is_valid() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let (mut paths, mut examples) = (vec![root.join("docs"), root.join("README.md")], Vec::new());
    while let Some(path) = paths.pop() {
        let text = || fs::read_to_string(&path).unwrap();
        match path.extension().and_then(|ending| ending.to_str()) {
            Some("toml") => examples.push(text()),
            Some("md") => examples.extend(
                (text().split("```toml\n").skip(1))
                    .map(|block| block.split("```").next().unwrap().to_owned()),
            ),
            _ => {
                paths.extend(fs::read_dir(&path).into_iter().flatten().map(|it| it.unwrap().path()))
            }
        }
    }
    // A scenario of the simulator is another kind of file.
    examples.retain(|text| text.contains("[workload.") && !text.contains("[cluster]"));
    assert!(examples.len() > 10);
    let validator = Validator::new();
    for text in examples {
        assert_eq!(validator.check_text(&text), Ok(()), "{text}");
    }
}

#[test]
fn an_editor_marks_a_mistake_and_not_a_variable() {
    let validator = Validator::new();
    for (key, bad) in [
        ("memory", "512"),
        ("memory", "'512 bananas'"),
        ("stop_timeout", "'10'"),
        ("replicas", "10001"),
        ("replicas", "'three'"),
        ("on_disconnect", "'halt'"),
        ("trust_lease", "'yes'"),
        ("stage", "'No Name'"),
        ("env.PORT", "80"),
    ] {
        let line = |value| format!("{MINIMAL}{key} = {value}");
        assert!(read(line(bad)).is_err() && validator.check_text(&line(bad)).is_err(), "{key}");
        assert_eq!(validator.check_text(&line("'${var.a}'")), Ok(()), "{key}");
    }
}
