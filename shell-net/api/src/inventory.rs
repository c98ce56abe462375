//! The ledger as users see it: what the workers may promise, and what they have promised to whom.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use berth_core::model;
use berth_core::model::WHOLE_GPU;
use berth_core::rules::membership;
use berth_core::rules::membership::NodeStatus;
use berth_core::state::{Account, Member, Reservation, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pools::Pool;
use crate::words::{node_name, word};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Inventory {
    /// The sum of `nodes`.
    pub total: Balance,
    pub gpu_models: Vec<GpuModel>,
    /// The nodes that are workers.
    pub nodes: Vec<NodeInventory>,
    pub reservations: Vec<ReservedRoom>,
    pub pools: Vec<Pool>,
    pub classes: Vec<Class>,
    pub version: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Amounts {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub gpu_thousandths: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Balance {
    pub allocatable: Amounts,
    /// What reservations have, and instances that have yet to be granted.
    pub pending: Amounts,
    /// What granted instances have, until they have exited.
    pub active: Amounts,
    /// What new instances could have, which is nothing on a node that is not ready.
    pub free: Amounts,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeInventory {
    pub name: String,
    pub status: String,
    #[serde(flatten)]
    pub balance: Balance,
    pub gpus: Vec<Gpu>,
}

/// One device. A node lists them in the order of their numbers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    pub vendor: String,
    pub model: String,
    pub memory_bytes: u64,
    pub allocatable_thousandths: u64,
    pub pending_thousandths: u64,
    pub active_thousandths: u64,
}

/// The devices of one vendor, model and memory, with their thousandths added up.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GpuModel {
    pub devices: u64,
    #[serde(flatten)]
    pub sum: Gpu,
}

/// A user's reservation. All that it holds is pending.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Held")]
pub struct ReservedRoom {
    pub id: u64,
    pub namespace: String,
    pub name: String,
    pub pending: Amounts,
    pub nodes: BTreeMap<String, Amounts>,
}

/// The pools of one class, added up.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Class {
    pub name: String,
    pub size_bytes: u64,
    pub used_bytes: u64,
}

impl Inventory {
    pub fn new(state: &State) -> Self {
        let workers = state.members.iter().filter(|member| member.roles.worker);
        let mut nodes: Vec<_> = workers.map(|member| NodeInventory::new(state, member)).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let mut total = Balance::default();
        for NodeInventory { balance, .. } in &nodes {
            total.allocatable += balance.allocatable;
            total.pending += balance.pending;
            total.active += balance.active;
            total.free += balance.free;
        }
        let pools = Pool::all(state);
        Self {
            total,
            gpu_models: gpu_models(&nodes),
            nodes,
            reservations: state
                .reservations
                .iter()
                .map(|held| ReservedRoom::new(state, held))
                .collect(),
            classes: classes(&pools),
            pools,
            version: state.version().0,
        }
    }
}

impl Amounts {
    pub(crate) fn new(amounts: model::Amounts, gpu_thousandths: u64) -> Self {
        let model::Amounts { cpu, memory, disk } = amounts;
        Self { cpu_millis: cpu.0, memory_bytes: memory.0, disk_bytes: disk.0, gpu_thousandths }
    }

    pub(crate) fn with_devices(amounts: model::Amounts, gpus: &[model::Gpu]) -> Self {
        Self::new(amounts, gpus.len() as u64 * u64::from(WHOLE_GPU))
    }

    pub(crate) fn allocatable(member: &Member) -> Self {
        match member.roles.worker {
            true => Self::with_devices(member.profile.allocatable(), &member.profile.gpus),
            false => Self::default(),
        }
    }

    pub(crate) fn pending(account: &Account) -> Self {
        Self::new(account.pending, account.pending_gpus.total())
    }

    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_millis: combine(self.cpu_millis, other.cpu_millis),
            memory_bytes: combine(self.memory_bytes, other.memory_bytes),
            disk_bytes: combine(self.disk_bytes, other.disk_bytes),
            gpu_thousandths: combine(self.gpu_thousandths, other.gpu_thousandths),
        }
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(other, u64::saturating_add);
    }
}

impl NodeInventory {
    fn new(state: &State, member: &Member) -> Self {
        let (account, status) =
            (state.ledger.account(member.id), membership::node_status(state, member));
        let allocatable = Amounts::allocatable(member);
        let pending = Amounts::pending(&account);
        let active = Amounts::new(account.active, account.active_gpus.total());
        let left = allocatable.zip(pending, u64::saturating_sub).zip(active, u64::saturating_sub);
        let free = if status == NodeStatus::Ready { left } else { Amounts::default() };
        Self {
            name: member.name.to_string(),
            status: word(status),
            balance: Balance { allocatable, pending, active, free },
            gpus: Gpu::all_of(member, &account),
        }
    }
}

impl Gpu {
    pub(crate) fn all_of(member: &Member, account: &Account) -> Vec<Self> {
        let shares = account.pending_gpus.0.into_iter().zip(account.active_gpus.0);
        let describe = |(gpu, (pending, active)): (&model::Gpu, (u16, u16))| Self {
            vendor: gpu.vendor.clone(),
            model: gpu.model.clone(),
            memory_bytes: gpu.memory.0,
            allocatable_thousandths: if member.roles.worker { WHOLE_GPU.into() } else { 0 },
            pending_thousandths: pending.into(),
            active_thousandths: active.into(),
        };
        member.profile.gpus.iter().zip(shares).map(describe).collect()
    }
}

impl ReservedRoom {
    pub fn new(state: &State, reservation: &Reservation) -> Self {
        let (mut pending, mut nodes) = (Amounts::default(), BTreeMap::<_, Amounts>::new());
        for place in &reservation.places {
            let amounts = Amounts::pending(&reservation.account(place));
            pending += amounts;
            *nodes.entry(node_name(state, place.seat.node).unwrap_or_default()).or_default() +=
                amounts;
        }
        Self {
            id: reservation.id.0,
            namespace: reservation.name.namespace.to_string(),
            name: reservation.name.name.to_string(),
            pending,
            nodes,
        }
    }
}

fn gpu_models(nodes: &[NodeInventory]) -> Vec<GpuModel> {
    let mut models = BTreeMap::new();
    for gpu in nodes.iter().flat_map(|node| &node.gpus) {
        let add = |GpuModel { devices, sum }: &mut GpuModel| {
            *devices += 1;
            sum.allocatable_thousandths += gpu.allocatable_thousandths;
            sum.pending_thousandths += gpu.pending_thousandths;
            sum.active_thousandths += gpu.active_thousandths;
        };
        let entry = models.entry((&gpu.vendor, &gpu.model, gpu.memory_bytes)).and_modify(add);
        entry.or_insert_with(|| GpuModel { devices: 1, sum: gpu.clone() });
    }
    models.into_values().collect()
}

fn classes(pools: &[Pool]) -> Vec<Class> {
    let mut classes = BTreeMap::new();
    for pool in pools {
        let empty = || Class { name: pool.class.clone(), ..Class::default() };
        let class = classes.entry(&pool.class).or_insert_with(empty);
        class.size_bytes = class.size_bytes.saturating_add(pool.size_bytes);
        class.used_bytes = class.used_bytes.saturating_add(pool.used_bytes);
    }
    classes.into_values().collect()
}
