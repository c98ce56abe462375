//! Workload files as JSON Schema, for editors and for the API's document. It knows each key and the
//! shape of its value. Which keys go together, only the parser knows.

mod tables;

use std::borrow::Cow;

use berth_core::model::{Name, NodeName};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

const DURATION: &str = r"^\s*(0|[0-9][0-9.\s]*[a-zA-Zµ][0-9.\sa-zA-Zµ]*)\s*$";
const SIZE: &str = r"^\s*[0-9.]+\s*([kKmMgGtTpPeE][iI]?[bB]?|[bB])\s*$";

#[derive(Clone, Copy)]
enum Shape {
    Text,
    Name,
    NodeName,
    Flag,
    /// From the first to the second.
    Whole(i64, i64),
    /// A number, or text that may have a unit.
    Amount,
    Duration,
    Size,
    Words(&'static [&'static str]),
    List(&'static Shape),
    /// A table with any keys.
    Any(&'static Shape),
    /// A table whose keys are names.
    Named(&'static Shape),
    Table(&'static Table),
    Either(&'static [Shape]),
    /// It is for the client, and never reaches a server.
    Local(&'static Shape),
}

/// Its name, its shape and its description.
type Key = (&'static str, Shape, &'static str);

struct Table {
    name: &'static str,
    required: &'static [&'static str],
    /// It must have one of these, if there are any.
    one_of: &'static [&'static str],
    keys: &'static [&'static [Key]],
}

struct Writer<'a> {
    generator: &'a mut SchemaGenerator,
    /// For a file as it is written, with its variables, and not as it is sent.
    local: bool,
}

/// In draft 7, which editors know best.
pub fn schema() -> Value {
    let mut generator = SchemaSettings::draft07().into_generator();
    let mut root = Writer { generator: &mut generator, local: true }.table(&tables::DOCUMENT);
    root.insert("$schema".to_owned(), json!(generator.settings().meta_schema));
    root.insert("title".to_owned(), "Berth workload file".into());
    root.insert("definitions".to_owned(), generator.take_definitions(true).into());
    generator.transforms_mut().for_each(|transform| transform.transform(&mut root));
    root.into()
}

/// Each stands, in `#[schemars(with)]`, for a value that is parsed later.
macro_rules! stand_ins {
    ($($name:ident: $write:expr;)*) => {$(
        pub enum $name {}

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let write: fn(&mut Writer) -> Schema = $write;
                write(&mut Writer { generator, local: false })
            }
        }
    )*};
}

stand_ins! {
    FileJson: |writer| {
        let mut file = writer.table(&tables::DOCUMENT);
        let web = json!({ "command": ["sleep", "infinity"], "memory": "256MiB", "replicas": 2 });
        file.insert("examples".to_owned(), json!([{ "workload": { "web": web } }]));
        writer.define(tables::DOCUMENT.name, file)
    };
    WorkloadKeys: |writer| writer.table(&tables::WORKLOAD);
    DurationText: |writer| writer.shape(Shape::Duration);
    SizeText: |writer| writer.shape(Shape::Size);
}

impl Writer<'_> {
    fn table(&mut self, table: &Table) -> Schema {
        let mut properties = Map::new();
        for &(key, shape, description) in table.keys.iter().copied().flatten() {
            if self.local || !matches!(shape, Shape::Local(_)) {
                let mut schema = self.shape(shape);
                schema.insert("description".to_owned(), description.into());
                properties.insert(key.to_owned(), schema.into());
            }
        }
        let one_of = table.one_of.iter().filter(|&&key| properties.contains_key(key));
        let one_of = Vec::from_iter(one_of.map(|key| json!({ "required": [key] })));
        let mut schema = json_schema!({
            "type": "object",
            "properties": properties,
            "additionalProperties": false,
        });
        if !table.required.is_empty() {
            schema.insert("required".to_owned(), json!(table.required));
        }
        if !one_of.is_empty() {
            schema.insert("anyOf".to_owned(), one_of.into());
        }
        schema
    }

    fn shape(&mut self, shape: Shape) -> Schema {
        let strict = match shape {
            Shape::Text => return json_schema!({ "type": "string" }),
            Shape::Amount => return json_schema!({ "type": ["number", "string"] }),
            Shape::List(item) => {
                return json_schema!({ "type": "array", "items": self.shape(*item) });
            }
            Shape::Any(value) => {
                return json_schema!({ "type": "object", "additionalProperties": self.shape(*value) });
            }
            Shape::Named(value) => {
                let mut schema = self.shape(Shape::Any(value));
                let name = self.generator.subschema_for::<Name>();
                schema.insert("propertyNames".to_owned(), name.into());
                return schema;
            }
            Shape::Table(table) => {
                let schema = self.table(table);
                return self.define(table.name, schema);
            }
            Shape::Either(shapes) => {
                let each = Vec::from_iter(shapes.iter().map(|&shape| self.shape(shape)));
                return json_schema!({ "anyOf": each });
            }
            Shape::Local(shape) => return self.shape(*shape),
            Shape::Name => self.generator.subschema_for::<Name>(),
            Shape::NodeName => self.generator.subschema_for::<NodeName>(),
            Shape::Words(words) => json_schema!({ "type": "string", "enum": words }),
            Shape::Flag => {
                let quoted = json!({ "type": "string", "enum": ["true", "false"] });
                self.define("Flag", json_schema!({ "anyOf": [{ "type": "boolean" }, quoted] }))
            }
            Shape::Whole(least, most) => json_schema!({
                "type": ["integer", "string"],
                "minimum": least,
                "maximum": most,
                "pattern": "^[-+]?[0-9]+$",
            }),
            Shape::Duration => self.spelled("Duration", DURATION, ["30s", "500ms", "1h30m"]),
            Shape::Size => self.spelled("Size", SIZE, ["512MiB", "1.5GiB", "10GB"]),
        };
        if !self.local {
            return strict;
        }
        let variable = json_schema!({ "type": "string", "pattern": r"\$\{var\.[-_a-zA-Z0-9]+\}" });
        json_schema!({ "anyOf": [strict, self.define("Variable", variable)] })
    }

    fn spelled(&mut self, name: &str, pattern: &str, examples: [&str; 3]) -> Schema {
        self.define(
            name,
            json_schema!({ "type": "string", "pattern": pattern, "examples": examples }),
        )
    }

    /// Returns a reference to it.
    fn define(&mut self, name: &str, schema: Schema) -> Schema {
        self.generator.definitions_mut().insert(name.to_owned(), schema.into());
        Schema::new_ref(format!("#{}/{name}", self.generator.settings().definitions_path))
    }
}
