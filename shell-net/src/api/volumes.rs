//! Volumes, with what they are charged to and attached to.

use std::borrow::Cow;
use std::collections::BTreeMap;

use axum::Json;
use berth_core::catalog::{Filter, Page, Paged};
use berth_core::name::{FullName, Name, NodeName};
use berth_core::request::Change;
use berth_core::state::{Outcome, Refusal, State};
use berth_core::volume::{self, NewVolume, PoolChoice, VolumeId, VolumeRefusal};
use berth_file::schema::SizeText;
use berth_file::units::parse_size;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::answer::Encoded;
use super::caller::Caller;
use super::extract::{Body, Freshness, Named, Nothing, Params};
use super::instance_status::plain_slot;
use super::list::{self, List, ListQuery};
use super::status::{node_name, word};
use super::{ApiError, format_time, nodes};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Volume {
    pub id: u64,
    pub namespace: String,
    pub name: String,
    /// `local`, `per_node` or `shared`.
    pub kind: String,
    pub pool: String,
    pub size_bytes: u64,
    pub nodes: Vec<String>,
    pub single_writer: bool,
    pub source: String,
    pub labels: BTreeMap<String, String>,
    pub charges: Vec<Charge>,
    pub attachments: Vec<Attachment>,
    #[schemars(extend("format" = "date-time"))]
    pub created_at: String,
}

/// What a volume takes of one pool.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Charge {
    pub pool: String,
    pub node: Option<String>,
    pub size_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attachment {
    pub workload: String,
    /// `None` for a standby.
    pub slot: Option<u32>,
    pub epoch: u64,
    pub node: Option<String>,
    pub read_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeRequest {
    /// Exactly one of this and `class`.
    pub pool: Option<Name>,
    pub class: Option<Name>,
    #[schemars(with = "SizeText")]
    pub size: String,
    #[serde(default)]
    pub nodes: Vec<NodeName>,
    #[serde(default)]
    pub single_writer: bool,
    pub source: Option<String>,
    /// A size for each other pool that it takes room in.
    #[serde(default)]
    pub charges: BTreeMap<Name, String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSize {
    #[schemars(with = "SizeText")]
    pub size: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ensured {
    /// False if it was there already.
    pub created: bool,
    #[serde(flatten)]
    pub volume: Volume,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VolumeDeleted {
    pub namespace: String,
    pub name: String,
    /// Its source, if no other volume names that. The data is then erased.
    pub reclaimable: Option<String>,
}

/// The only list that takes a `source`.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct VolumeQuery(ListQuery);

pub(super) async fn list(
    caller: Caller,
    Params(VolumeQuery(mut query)): Params<VolumeQuery>,
) -> Result<Encoded<List<Volume>>, ApiError> {
    let source = query.source.take();
    list::answer(
        &caller,
        &query,
        move |state, filter, page| match source {
            Some(source) => of_source(state, &source, filter, page),
            None => state.list_volumes(filter, page),
        },
        Volume::new,
    )
    .await
}

/// By name, or else by id within the namespace.
pub(super) async fn show(
    caller: Caller,
    Named(name): Named,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<Volume>, ApiError> {
    let state = caller.read(stale).await?;
    let id = name.name.as_str().parse().ok().map(VolumeId);
    let by_id = id.and_then(|id| state.volume_by_id(id));
    let found = state.volume(&name).or(by_id.filter(|it| it.name().namespace == name.namespace));
    Ok(Json(Volume::new(&state, found.ok_or_else(|| missing(name))?)))
}

pub(super) async fn ensure(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    Body(request): Body<VolumeRequest>,
) -> Result<Json<Ensured>, ApiError> {
    let new = request.parse(name.clone(), &*caller.read(false).await?)?;
    let (outcome, state) = caller.change(Change::CreateVolume(Box::new(new))).await?;
    let Outcome::Volume { id, created } = outcome else {
        return Err(ApiError::wrong_outcome());
    };
    let volume = state.volume_by_id(id).ok_or_else(|| missing(name))?;
    Ok(Json(Ensured { created, volume: Volume::new(&state, volume) }))
}

pub(super) async fn resize(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    Body(NewSize { size }): Body<NewSize>,
) -> Result<Json<Volume>, ApiError> {
    let size = parse_size(&size).map_err(ApiError::invalid_body)?;
    let (_, state) = caller.change(Change::GrowVolume(name.clone(), size)).await?;
    Ok(Json(Volume::new(&state, state.volume(&name).ok_or_else(|| missing(name))?)))
}

pub(super) async fn delete(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
) -> Result<Json<VolumeDeleted>, ApiError> {
    let (outcome, _) = caller.change(Change::DeleteVolume(name.clone())).await?;
    let Outcome::VolumeDeleted { reclaimable } = outcome else {
        return Err(ApiError::wrong_outcome());
    };
    let (namespace, name) = (name.namespace.to_string(), name.name.to_string());
    Ok(Json(VolumeDeleted { namespace, name, reclaimable }))
}

impl Volume {
    pub(super) fn new(state: &State, volume: &volume::Volume) -> Self {
        let charges = volume.charges.iter().map(|(key, size)| Charge {
            pool: key.name.to_string(),
            node: key.node.and_then(|node| node_name(state, node)),
            size_bytes: size.0,
        });
        let attachments = state.attachments(volume.name()).filter_map(|attachment| {
            let grant = state.instance(attachment.instance)?.placement(attachment.epoch)?;
            Some(Attachment {
                workload: grant.revision.spec.name.to_string(),
                slot: plain_slot(attachment.instance.slot),
                epoch: attachment.epoch.0,
                node: node_name(state, grant.node),
                read_only: attachment.read_only,
            })
        });
        Self {
            id: volume.id.0,
            namespace: volume.name().namespace.to_string(),
            name: volume.name().name.to_string(),
            kind: word(volume.kind()),
            pool: volume.pool.to_string(),
            size_bytes: volume.request.size.0,
            nodes: volume.nodes.iter().filter_map(|&node| node_name(state, node)).collect(),
            single_writer: volume.request.single_writer,
            source: volume.source.clone(),
            labels: volume.request.labels.clone(),
            charges: charges.collect(),
            attachments: attachments.collect(),
            created_at: format_time(volume.created_at),
        }
    }
}

impl JsonSchema for VolumeQuery {
    fn schema_name() -> Cow<'static, str> {
        "VolumeQuery".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut query = ListQuery::json_schema(generator);
        query.ensure_object()["properties"]["source"] = String::json_schema(generator).into();
        query
    }
}

impl VolumeRequest {
    fn parse(self, name: FullName, state: &State) -> Result<NewVolume, ApiError> {
        let pool = match (self.pool, self.class) {
            (Some(pool), None) => PoolChoice::Named(pool),
            (None, Some(class)) => PoolChoice::Class(class),
            _ => return Err(ApiError::invalid_body("give either `pool` or `class`")),
        };
        let size = |text| parse_size(text).map_err(ApiError::invalid_body);
        let charges = self.charges.iter().map(|(pool, text)| Ok((pool.clone(), size(text)?)));
        let named = self.nodes.iter().map(|node| Ok(nodes::find(state, node)?.name.clone()));
        // The same nodes in another order are the same request.
        let mut nodes = named.collect::<Result<Vec<_>, ApiError>>()?;
        nodes.sort();
        nodes.dedup();
        Ok(NewVolume {
            name,
            pool,
            size: size(&self.size)?,
            also_charges: charges.collect::<Result<_, ApiError>>()?,
            nodes,
            single_writer: self.single_writer,
            source: self.source,
            labels: self.labels,
        })
    }
}

fn missing(name: FullName) -> Refusal {
    VolumeRefusal::VolumeNotFound(name).into()
}

fn of_source<'a>(
    state: &'a State,
    source: &str,
    filter: &Filter,
    page: Page,
) -> Paged<'a, volume::Volume> {
    let mut passing = state.volumes_of_source(source).filter(|volume| {
        page.after.is_none_or(|after| volume.id.0 < after) && filter.passes(*volume)
    });
    let items: Vec<_> = passing.by_ref().take(page.limit).collect();
    Paged { next: passing.next().and(items.last()).map(|last| last.id.0), items }
}
