//! Namespaces, with their quotas and what they use.

use std::borrow::Cow;
use std::collections::BTreeMap;

use berth_core::model::{Name, QuotaKind};
use berth_core::state::State;
use berth_file::units::{NO_LIMIT, parse_limit};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::error::ApiError;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Namespace {
    pub name: String,
    /// The namespace's limits. Each is null where there is none.
    pub quota: Tally<Option<u64>>,
    pub usage: Tally<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Tally<T> {
    pub cpu_millis: T,
    pub memory_bytes: T,
    pub gpu_thousandths: T,
    pub workloads: T,
    pub volumes: T,
    pub addresses: T,
    pub pool_bytes: BTreeMap<Name, T>,
}

/// The limits to change. One that is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Limits")]
pub struct QuotaLimits {
    pub cpu: Limit,
    pub memory: Limit,
    pub gpus: Limit,
    pub workloads: Limit,
    pub volumes: Limit,
    pub addresses: Limit,
    pub pools: BTreeMap<Name, Limit>,
}

/// A limit as text that [`parse_limit`] reads. JSON may also give a number.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Limit(pub Option<String>);

impl Namespace {
    pub fn find(state: &State, name: &Name) -> Option<Self> {
        let exists =
            state.namespaces.quota(name).is_some() || !state.namespaces.usage(name).is_empty();
        exists.then(|| Self::new(state, name))
    }

    pub fn new(state: &State, name: &Name) -> Self {
        let (mut quota, mut usage) = (Tally::default(), Tally::default());
        for (kind, &limit) in state.namespaces.quota(name).into_iter().flatten() {
            *quota.entry(kind) = Some(limit);
            usage.entry(kind);
        }
        for (kind, used) in state.namespaces.usage(name) {
            *usage.entry(&kind) = used.try_into().unwrap_or(u64::MAX);
            quota.entry(&kind);
        }
        Self { name: name.to_string(), quota, usage }
    }
}

impl<T: Copy + Default> Tally<T> {
    /// Returns each kind with its amount. A namespace's quota and its usage give the same kinds, in
    /// the same order.
    pub fn entries(&self) -> impl Iterator<Item = (QuotaKind, T)> {
        let pools = self.pool_bytes.iter();
        let fixed = [
            (QuotaKind::Cpu, self.cpu_millis),
            (QuotaKind::Memory, self.memory_bytes),
            (QuotaKind::Gpus, self.gpu_thousandths),
            (QuotaKind::Workloads, self.workloads),
            (QuotaKind::Volumes, self.volumes),
            (QuotaKind::Addresses, self.addresses),
        ];
        fixed.into_iter().chain(pools.map(|(name, bytes)| (QuotaKind::Pool(name.clone()), *bytes)))
    }

    fn entry(&mut self, kind: &QuotaKind) -> &mut T {
        match kind {
            QuotaKind::Cpu => &mut self.cpu_millis,
            QuotaKind::Memory => &mut self.memory_bytes,
            QuotaKind::Gpus => &mut self.gpu_thousandths,
            QuotaKind::Workloads => &mut self.workloads,
            QuotaKind::Volumes => &mut self.volumes,
            QuotaKind::Addresses => &mut self.addresses,
            QuotaKind::Pool(name) => self.pool_bytes.entry(name.clone()).or_default(),
        }
    }
}

impl QuotaLimits {
    pub fn parse(&self) -> Result<BTreeMap<QuotaKind, Option<u64>>, ApiError> {
        let pools = self.pools.iter().map(|(name, limit)| (QuotaKind::Pool(name.clone()), limit));
        let fixed = [
            (QuotaKind::Cpu, &self.cpu),
            (QuotaKind::Memory, &self.memory),
            (QuotaKind::Gpus, &self.gpus),
            (QuotaKind::Workloads, &self.workloads),
            (QuotaKind::Volumes, &self.volumes),
            (QuotaKind::Addresses, &self.addresses),
        ];
        let mut parsed = BTreeMap::new();
        for (kind, Limit(text)) in fixed.into_iter().chain(pools) {
            let Some(text) = text else { continue };
            let limit = parse_limit(&kind, text).map_err(|error| {
                let message = format!("the quota on {kind}: {error}. {NO_LIMIT:?} lifts a limit");
                ApiError::invalid_body(message)
            })?;
            parsed.insert(kind, limit);
        }
        Ok(parsed)
    }
}

impl JsonSchema for Limit {
    fn schema_name() -> Cow<'static, str> {
        "Limit".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": format!("A number, an amount with its unit, or {NO_LIMIT:?} to lift it."),
            "type": ["number", "string", "null"],
            "minimum": 0,
        })
    }
}

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::Null => None,
            Value::String(text) => Some(text),
            other => Some(other.to_string()),
        }))
    }
}
