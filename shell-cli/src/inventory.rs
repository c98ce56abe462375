//! `berth inventory`: what the cluster has, and what it has promised.

use berth_core::namespace::QuotaKind;
use berth_net::api::inventory::{Amounts, Balance, Class, Gpu, Inventory};

use crate::global::short_name;
use crate::list::{Freshness, unread};
use crate::output::{bytes, coloured, printable, table};
use crate::{Failure, Global, pool};

pub(crate) const RESOURCES: [Resource; 4] = [
    Resource { name: "cpu", of: |all| all.cpu_millis, show: cores },
    Resource { name: "memory", of: |all| all.memory_bytes, show: bytes },
    Resource { name: "disk", of: |all| all.disk_bytes, show: bytes },
    Resource { name: "gpus", of: |all| all.gpu_thousandths, show: cores },
];

/// Show what is allocatable, pending and active: on each node, for each reservation and in total
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth inventory\n  berth inventory --json")]
pub(crate) struct Args {
    #[command(flatten)]
    freshness: Freshness,
}

pub(crate) struct Resource {
    pub name: &'static str,
    pub of: fn(Amounts) -> u64,
    show: fn(u64) -> String,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let inventory = global.client()?.inventory(args.freshness.stale).await.map_err(unread)?;
    global.show_or(&inventory, tables, "There are no workers and no pools.")
}

impl Resource {
    pub fn show(&self, amounts: Amounts) -> String {
        (self.show)((self.of)(amounts))
    }

    pub fn is_in(&self, amounts: Amounts) -> bool {
        (self.of)(amounts) > 0
    }
}

/// Thousandths of a core or a device, as a decimal, so that a column has one unit.
fn cores(thousandths: u64) -> String {
    QuotaKind::Gpus.amount(thousandths.into())
}

fn tables(inventory: &Inventory) -> String {
    let class = |class: &Class| {
        let Class { name, size_bytes, used_bytes } = class.clone();
        [name, bytes(size_bytes), bytes(used_bytes), bytes(size_bytes.saturating_sub(used_bytes))]
    };
    let tables = [
        balances(inventory),
        gpus(inventory),
        reservations(inventory),
        pool::overview(&inventory.pools),
        table(["CLASS", "SIZE", "USED", "FREE"], inventory.classes.iter().map(class)),
    ];
    let tables: Vec<_> = tables.into_iter().filter(|table| !table.is_empty()).collect();
    tables.join("\n\n")
}

fn balances(inventory: &Inventory) -> String {
    let nodes = inventory.nodes.iter().map(|node| (&*node.name, &*node.status, node.balance));
    let mut rows = Vec::new();
    for (name, status, balance) in nodes.chain([("(total)", "", inventory.total)]) {
        let Balance { allocatable, pending, active, free } = balance;
        let status = if status.is_empty() { String::new() } else { coloured(status) };
        let amounts = [allocatable, pending, active, free];
        for resource in RESOURCES.iter().filter(|it| amounts.iter().any(|&all| it.is_in(all))) {
            let [allocatable, pending, active, free] = amounts.map(|all| resource.show(all));
            let (name, kind) = (name.to_owned(), resource.name.to_owned());
            rows.push([name, status.clone(), kind, allocatable, pending, active, free]);
        }
    }
    table(["NODE", "STATUS", "RESOURCE", "ALLOCATABLE", "PENDING", "ACTIVE", "FREE"], rows)
}

fn gpus(inventory: &Inventory) -> String {
    let row = |node: &str, device: String, gpu: &Gpu| {
        [
            node.to_owned(),
            device,
            printable(&gpu.vendor),
            printable(&gpu.model),
            bytes(gpu.memory_bytes),
            cores(gpu.allocatable_thousandths),
            cores(gpu.pending_thousandths),
            cores(gpu.active_thousandths),
        ]
    };
    let devices = inventory.nodes.iter().flat_map(|node| {
        node.gpus.iter().enumerate().map(|(number, gpu)| row(&node.name, number.to_string(), gpu))
    });
    let totals = inventory.gpu_models.iter().map(|model| row("(total)", String::new(), &model.sum));
    let header = ["NODE", "GPU", "VENDOR", "MODEL", "MEMORY", "ALLOCATABLE", "PENDING", "ACTIVE"];
    table(header, devices.chain(totals))
}

fn reservations(inventory: &Inventory) -> String {
    let rows = inventory.reservations.iter().flat_map(|held| {
        let total = (held.nodes.len() > 1).then_some(("(total)", held.pending));
        let nodes = held.nodes.iter().map(|(node, amounts)| (node.as_str(), *amounts));
        nodes.chain(total).map(|(node, amounts)| {
            let [cpu, memory, disk, gpus] = RESOURCES
                .map(|it| if it.is_in(amounts) { it.show(amounts) } else { String::new() });
            [short_name(&held.namespace, &held.name), node.to_owned(), cpu, memory, disk, gpus]
        })
    });
    table(["RESERVATION", "NODE", "CPU", "MEMORY", "DISK", "GPUS"], rows)
}
