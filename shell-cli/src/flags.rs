//! The flags that several commands share, and their parsers.

use std::collections::BTreeMap;
use std::fmt::Display;

use berth_api::list::{ListQuery, NamespaceQuery, parse_shards};
use berth_core::model::Name;
use berth_core::state::LabelTest;

use crate::failure::Failure;
use crate::global::Global;

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Only those that pass every test: KEY=VALUE, KEY!=VALUE, KEY or !KEY
    #[arg(short, long, value_name = "TESTS", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| text.trim().parse::<LabelTest>().map(|_| text.to_owned()))]
    label: Vec<String>,
    /// Only those whose id hashes to this shard or range, of 0-16383
    #[arg(long, value_name = "N|A-B")]
    #[arg(value_parser = |text: &str| parse_shards(text).map(|_| text.to_owned()))]
    shard: Option<String>,
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Freshness {
    /// Show one server's own view, which needs no quorum and may be behind
    #[arg(long)]
    pub stale: bool,
}

impl Selection {
    pub fn query(self, global: &Global, stale: bool) -> ListQuery {
        ListQuery {
            namespace: global.namespace.clone(),
            label: (!self.label.is_empty()).then(|| self.label.join(",")),
            shard: self.shard,
            stale,
            ..ListQuery::default()
        }
    }
}

impl Freshness {
    pub fn query(self, global: &Global) -> NamespaceQuery {
        NamespaceQuery { namespace: global.namespace.clone(), stale: self.stale }
    }
}

pub(crate) fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    let key = key.trim();
    if key.is_empty() || text.contains(char::is_control) {
        return Err("a label needs a key, and may have no control characters");
    }
    Ok((key.to_owned(), value.trim().to_owned()))
}

/// Splits `POOL=SIZE`, and leaves the size as text.
pub(crate) fn parse_pool_and(text: &str) -> Result<(Name, String), String> {
    let (pool, size) = text.split_once('=').ok_or("write POOL=SIZE, as in fast=10GiB")?;
    Ok((pool.trim().parse().map_err(|error| format!("{error}"))?, size.to_owned()))
}

/// Collects the values of a flag that may be repeated, and refuses a key that is given twice.
pub(crate) fn by_key<K: Ord + Display, V>(
    flag: &str,
    pairs: impl IntoIterator<Item = (K, V)>,
) -> Result<BTreeMap<K, V>, Failure> {
    let mut map = BTreeMap::new();
    for (key, value) in pairs {
        if map.contains_key(&key) {
            return Err(Failure::usage(format!("{flag} gives {key} twice")));
        }
        map.insert(key, value);
    }
    Ok(map)
}
