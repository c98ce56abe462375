//! Amounts and durations. Each is written in a spelling that reads back exactly.

use std::time::Duration;

use berth_core::model::{ByteCount, InvalidAmount, MilliCpu, WHOLE_GPU};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::decode::decode_plain;
use crate::units::{format_duration, parse_cpu, parse_duration, parse_memory, parse_size};

scalar! {
    /// A duration with its units.
    DurationText(Duration) as "Duration";
    read: |value| amount(value, parse_duration);
    write: |span| format_duration(*span).into();
    schema: |_| json_schema!({
        "type": "string",
        "pattern": r"^\s*(0|[0-9][0-9.\s]*[a-zA-Zµ][0-9.\sa-zA-Zµ]*)\s*$",
        "examples": ["30s", "500ms", "1h30m"],
    });
}

scalar! {
    /// A number of bytes, above zero, with its unit.
    SizeText(ByteCount) as "Size";
    read: |value| amount(value, parse_size);
    write: size;
    schema: |_| json_schema!({
        "type": "string",
        "pattern": r"^\s*[0-9.]+\s*([kKmMgGtTpPeE][iI]?[bB]?|[bB])\s*$",
        "examples": ["512MiB", "1.5GiB", "10GB"],
    });
}

scalar! {
    /// A size that errors call an amount of memory.
    Memory(ByteCount);
    read: |value| amount(value, parse_memory);
    write: size;
    schema: |generator| generator.subschema_for::<SizeText>();
}

scalar! {
    Cpu(MilliCpu);
    read: |value| amount(value, parse_cpu);
    write: |cpu| if cpu.0 % 1000 == 0 { json!(cpu.0 / 1000) } else { json!(cpu.to_string()) };
    schema: number_or_text;
}

scalar! {
    /// Whole GPUs or a share of one, held in thousandths.
    GpuCount(u32);
    read: |value| amount(value, parse_gpus);
    write: |&thousandths| match thousandths % u32::from(WHOLE_GPU) {
        0 => json!(thousandths / u32::from(WHOLE_GPU)),
        _ => json!(f64::from(thousandths) / f64::from(WHOLE_GPU)),
    };
    schema: number_or_text;
}

/// A number reaches `parse` as text, which decides whether it needs a unit.
fn amount<T, E: ToString>(value: &Value, parse: fn(&str) -> Result<T, E>) -> Result<T, String> {
    let text = value.as_number().map_or_else(|| decode_plain(value), |n| Ok(n.to_string()))?;
    parse(&text).map_err(|error| error.to_string())
}

/// The core checks the range, and a number out of `u32`'s is cut to one out of it.
fn parse_gpus(text: &str) -> Result<u32, InvalidAmount> {
    let count: f64 = text.trim().parse().map_err(|_| InvalidAmount::Gpus)?;
    let thousandths = count * f64::from(WHOLE_GPU);
    let whole = (thousandths - thousandths.round()).abs() < 1e-6;
    whole.then_some(thousandths.round() as u32).ok_or(InvalidAmount::Gpus)
}

/// In the largest unit of which it is a whole number.
fn size(&ByteCount(bytes): &ByteCount) -> Value {
    let units = ["K", "M", "G", "T"].into_iter().zip(1..).flat_map(|(prefix, power)| {
        [(1000u64.pow(power), format!("{prefix}B")), (1024u64.pow(power), format!("{prefix}iB"))]
    });
    let whole = units.filter(|(unit, _)| bytes > 0 && bytes % unit == 0).last();
    let (unit, name) = whole.unwrap_or((1, "B".to_owned()));
    format!("{}{name}", bytes / unit).into()
}

fn number_or_text(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": ["number", "string"] })
}
