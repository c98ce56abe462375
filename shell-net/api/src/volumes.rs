//! Volumes, with what they are charged to and attached to.

use std::collections::BTreeMap;

use berth_core::model::{Name, NodeName};
use berth_core::state;
use berth_core::state::State;
use berth_file::value::SizeText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words::{format_time, node_name, plain_slot, word};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Volume {
    pub id: u64,
    pub namespace: String,
    pub name: String,
    /// The volume is `local`, `per_node` or `shared`.
    pub kind: String,
    pub pool: String,
    pub size_bytes: u64,
    pub nodes: Vec<String>,
    pub single_writer: bool,
    pub source: String,
    pub labels: BTreeMap<String, String>,
    pub charges: Vec<Charge>,
    pub attachments: Vec<Attachment>,
    /// The workloads that name it, or whose images keep their data in it.
    #[serde(default)]
    pub workloads: Vec<String>,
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
    /// The instance's slot. `None` for a standby.
    pub slot: Option<u32>,
    pub epoch: u64,
    pub node: Option<String>,
    pub read_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeRequest {
    /// The pool to take the volume from. Give either this or `class`.
    pub pool: Option<Name>,
    pub class: Option<Name>,
    #[schemars(with = "SizeText")]
    pub size: String,
    #[serde(default)]
    pub nodes: Vec<NodeName>,
    #[serde(default)]
    pub single_writer: bool,
    pub source: Option<String>,
    /// A size for each other pool that the volume takes room in.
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
    /// This is false if the volume was there already.
    pub created: bool,
    #[serde(flatten)]
    pub volume: Volume,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VolumeDeleted {
    pub namespace: String,
    pub name: String,
    /// The volume's source, if no other volume names it. The data is then erased.
    pub reclaimable: Option<String>,
}

impl Volume {
    pub fn new(state: &State, volume: &state::Volume) -> Self {
        let charges = volume.charges.iter().map(|(key, size)| Charge {
            pool: key.name.to_string(),
            node: key.node.and_then(|node| node_name(state, node)),
            size_bytes: size.0,
        });
        let named = state.volumes.attachments(volume.name()).filter_map(|attachment| {
            let grant = state.instances.get(attachment.instance)?.placement(attachment.epoch)?;
            Some((grant, attachment.read_only))
        });
        let owner = volume.workload().and_then(|name| state.workloads.named(&name));
        let slots = owner.into_iter().flat_map(|owner| state.instances.of(owner.id));
        let own = slots.flat_map(|(_, instance)| &instance.placements);
        let own = own.filter(|grant| volume.nodes.contains(&grant.node)).map(|it| (it, false));
        let attachments = named.chain(own).map(|(grant, read_only)| Attachment {
            workload: grant.revision.spec.name.to_string(),
            slot: plain_slot(grant.slot),
            epoch: grant.epoch.0,
            node: node_name(state, grant.node),
            read_only,
        });
        let users = state.volumes.users(volume.name()).map(|(name, _)| name);
        let workloads = users.chain(volume.image_data.as_ref().map(|data| &data.workload));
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
            workloads: workloads.map(ToString::to_string).collect(),
            created_at: format_time(volume.created_at),
        }
    }
}
