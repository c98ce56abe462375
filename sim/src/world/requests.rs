//! The change that a client asks for, for each operation of a scenario.

use berth_core::membership::Settings;
use berth_core::monitor::Switch;
use berth_core::namespace::QuotaKind;
use berth_core::request::Change;
use berth_core::reservation::Reserve;
use berth_core::volume::{NewVolume, Pool, PoolChoice};
use berth_core::workload::{LifeChange, Topology};

use crate::scenario::{Operation, Scenario, full_name, mebibytes, namespace, pool_name};

impl Scenario {
    /// `None` for a read.
    pub(super) fn change(&self, operation: &Operation) -> Option<Change> {
        let life = |name, change| Change::Life(full_name(name), change);
        Some(match operation {
            Operation::Read(_) | Operation::Plan(_) => return None,
            Operation::Apply(tables) => Change::Apply(self.group(tables)),
            Operation::Queue(tables) => Change::ApplyOrQueue(self.group(tables)),
            Operation::Create(tables) => Change::Create(self.group(tables)),
            Operation::Scale { workload, replicas } => {
                let mut group = self.group(std::slice::from_ref(workload));
                group.specs[0].topology = Topology::replicas(*replicas);
                Change::Apply(group)
            }
            Operation::Delete(name) => Change::Delete(full_name(name)),
            Operation::Start(name) => life(name, LifeChange::Start),
            Operation::Stop(name) => life(name, LifeChange::Stop),
            Operation::Touch(name) => life(name, LifeChange::Touch),
            Operation::Extend { name, by } => life(name, LifeChange::Extend(by.0)),
            Operation::Switch { name, slot, to } => {
                Change::Switch(Switch { workload: full_name(name), slot: *slot, to: to.clone() })
            }
            Operation::Giveback(name) => Change::Giveback(full_name(name)),
            Operation::Drain(node) => Change::Drain(node.clone()),
            Operation::Undrain(node) => Change::Undrain(node.clone()),
            Operation::Reserve { name, workloads, ttl, nodes } => Change::Reserve(Reserve {
                name: name.clone(),
                group: self.group(workloads),
                ttl: ttl.0,
                nodes: nodes.clone(),
            }),
            Operation::Renew { name, ttl } => {
                Change::RenewReservation { name: full_name(name), ttl: ttl.map(|ttl| ttl.0) }
            }
            Operation::Promote(name) => Change::PromoteReservation(full_name(name)),
            Operation::Cancel(name) => Change::CancelReservation(full_name(name)),
            Operation::Configure { lease } => {
                Change::Configure(Settings { lease: lease.0, ..self.cluster.settings() })
            }
            Operation::Quota { cpu_millis, gpu_thousandths, workloads, volumes } => {
                let limits = [
                    (QuotaKind::Cpu, *cpu_millis),
                    (QuotaKind::Gpus, *gpu_thousandths),
                    (QuotaKind::Workloads, *workloads),
                    (QuotaKind::Volumes, *volumes),
                ];
                Change::PutNamespace(namespace(), limits.into())
            }
            Operation::SharedPool { size_mib } => Change::PutPool(
                pool_name(true),
                Pool { class: pool_name(true), size: mebibytes(*size_mib) },
            ),
            Operation::CreateVolume { name, size_mib, shared, single_writer, nodes } => {
                let plain = NewVolume::new(
                    full_name(name),
                    PoolChoice::Named(pool_name(*shared)),
                    mebibytes(*size_mib),
                );
                Change::CreateVolume(Box::new(NewVolume {
                    single_writer: *single_writer,
                    nodes: nodes.clone(),
                    ..plain
                }))
            }
            Operation::DeleteVolume(name) => Change::DeleteVolume(full_name(name)),
        })
    }
}
