//! The pools and GPUs that an operator declares, each as `KEY=VALUE` fields with commas between.

use std::collections::BTreeMap;
use std::fmt::Display;

use berth_core::model::{Gpu, MAX_GPUS, Name, Pool};
use berth_file::units::{parse_memory, parse_size};

struct Fields<'a>(BTreeMap<&'a str, &'a str>);

pub(super) fn parse_pool(text: &str) -> Result<(Name, Pool), String> {
    let fields = Fields::parse(text, &["name", "class", "size", "path"])?;
    let name: Name = fields.needed("name", str::parse)?;
    let class = fields.get("class", str::parse)?.unwrap_or_else(|| name.clone());
    let path = fields.get("path", plain)?.unwrap_or_default();
    Ok((name, Pool { class, size: fields.needed("size", parse_size)?, path }))
}

/// Reads one `--gpu`, which declares as many devices as its `count` says.
pub(super) fn parse_gpus(text: &str) -> Result<Devices, String> {
    let fields = Fields::parse(text, &["model", "memory", "count", "vendor"])?;
    let count = |text: &str| {
        let count = text.parse().ok().filter(|count| (1..=MAX_GPUS).contains(count));
        count.ok_or(format!("write a whole number from 1 to {MAX_GPUS}"))
    };
    let gpu = Gpu {
        vendor: fields.get("vendor", plain)?.unwrap_or_else(|| "nvidia".to_owned()),
        model: fields.needed("model", plain)?,
        memory: fields.needed("memory", parse_memory)?,
    };
    Ok(Devices(vec![gpu; fields.get("count", count)?.unwrap_or(1)]))
}

#[derive(Clone)]
pub(super) struct Devices(pub Vec<Gpu>);

impl<'a> Fields<'a> {
    fn parse(text: &'a str, keys: &[&str]) -> Result<Self, String> {
        let (mut fields, known) = (BTreeMap::new(), keys.join(", "));
        for field in text.split(',') {
            let (key, value) = field
                .split_once('=')
                .ok_or_else(|| format!("write KEY=VALUE, with commas between, for {known}"))?;
            let key = key.trim();
            if !keys.contains(&key) {
                return Err(format!("unknown key {key:?}: the keys are {known}"));
            }
            if fields.insert(key, value.trim()).is_some() {
                return Err(format!("`{key}` is given twice"));
            }
        }
        Ok(Self(fields))
    }

    fn get<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, String> {
        let parsed = self.0.get(key).map(|value| parse(value)).transpose();
        parsed.map_err(|error| format!("in `{key}`, {error}"))
    }

    fn needed<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T, String> {
        self.get(key, parse)?.ok_or_else(|| format!("`{key}` is missing"))
    }
}

fn plain(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty() && !text.contains(char::is_control);
    valid.then(|| text.to_owned()).ok_or("write some text, with no control characters")
}
