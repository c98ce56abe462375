//! Pools of storage: every node's own, and the shared ones that an operator declares here.

use axum::Json;
use berth_core::name::Name;
use berth_core::request::Change;
use berth_core::state::State;
use berth_core::volume::{self, PoolEdit, PoolKey};
use berth_file::schema::SizeText;
use berth_file::units::parse_size;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::caller::{Caller, off_thread};
use super::extract::{Body, Freshness, Nothing, Params, Segment};
use super::list::List;
use super::status::node_name;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pool {
    pub name: String,
    pub class: String,
    /// `None` for a shared pool.
    pub node: Option<String>,
    pub path: String,
    pub size_bytes: u64,
    pub used_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SharedPool {
    #[schemars(with = "SizeText")]
    pub size: String,
    /// If it is left out: the class that the pool has, or else its name.
    pub class: Option<Name>,
    /// Where every node has it mounted. If it is left out: the path that it has, or else
    /// `/mnt/NAME`.
    pub path: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    pub name: String,
}

pub(super) async fn list(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<List<Pool>>, ApiError> {
    let state = caller.read(stale).await?;
    off_thread(move || Ok(Json(List::whole(&state, Pool::all(&state))))).await
}

pub(super) async fn put(
    caller: Caller,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
    Body(SharedPool { size, class, path }): Body<SharedPool>,
) -> Result<Json<Pool>, ApiError> {
    let size = parse_size(&size).map_err(ApiError::invalid_body)?;
    let edit = Change::PutPool(name.clone(), PoolEdit { class, size, path });
    let (_, state) = caller.change(edit).await?;
    let pool = state.shared_pool(&name).ok_or_else(ApiError::superseded)?;
    Ok(Json(Pool::new(&state, &PoolKey { name, node: None }, pool)))
}

pub(super) async fn delete(
    caller: Caller,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
) -> Result<Json<Removed>, ApiError> {
    caller.change(Change::DeletePool(name.clone())).await?;
    Ok(Json(Removed { name: name.to_string() }))
}

impl Pool {
    /// By name, and then by node.
    pub(super) fn all(state: &State) -> Vec<Self> {
        let mut all: Vec<_> =
            state.pools().map(|(key, pool)| Self::new(state, &key, pool)).collect();
        all.sort_by(|a, b| (&a.name, &a.node).cmp(&(&b.name, &b.node)));
        all
    }

    fn new(state: &State, key: &PoolKey, pool: &volume::Pool) -> Self {
        Self {
            name: key.name.to_string(),
            class: pool.class.to_string(),
            node: key.node.and_then(|node| node_name(state, node)),
            path: pool.path.clone(),
            size_bytes: pool.size.0,
            used_bytes: state.pool_used(key).0,
        }
    }
}
