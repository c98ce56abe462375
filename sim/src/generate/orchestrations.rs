//! Drawing what operators ask of the instance monitor. Each request suits the workload that it
//! names, and most find it idle, since a refusal would test little.

use berth_core::model::Name;
use rand::Rng;

use super::Draw;
use super::operations::name;
use crate::scenario::{Action, Command, Event, Operation as Op, Span, Workload};

/// Draws a request for the named workload, and another that may undo it later.
type Kind = fn(&mut Draw, Name) -> (Op, Option<Op>);

const FOR_ALL: &[Kind] = &[
    |draw, it| (draw.revise(&it), None),
    |draw, it| (draw.revise(&it), Some(Op::Rollback(it))),
    |draw, it| (draw.revise(&it), Some(draw.revise(&it))),
    |draw, it| {
        let stop = draw.pick(&[Op::Stop, Op::StopFamily, Op::Interrupt])(it.clone());
        (stop, Some(draw.pick(&[Op::Start, Op::StartFamily])(it)))
    },
    |draw, it| (Op::Freeze(it.clone()), Some(draw.pick(&[Op::Unfreeze, Op::Start])(it))),
    |_, name| {
        (Op::FreezeSlot { name: name.clone(), slot: 0 }, Some(Op::UnfreezeSlot { name, slot: 0 }))
    },
    |draw, _| {
        let node = draw.node_name();
        (Op::FreezeNode(node.clone()), Some(Op::UnfreezeNode(node)))
    },
    |draw, _| {
        let node = draw.node_name();
        (Op::Drain(node.clone()), Some(Op::Undrain(node)))
    },
    |draw, it| (draw.pick(&[Op::Start, Op::Clear])(it), None),
    |draw, it| (draw.pick(&[Op::Delete, Op::Purge])(it.clone()), Some(draw.revise(&it))),
];

const FOR_SERVICES: &[Kind] = &[
    |draw, it| (draw.pick(&[Op::Restart, Op::ForceRestart])(it), None),
    |draw, it| (draw.switch(&it, false), Some(Op::Giveback(it))),
    |draw, it| (draw.switch(&it, false), None),
];

const FOR_REPLICAS: &[Kind] = &[
    |draw, workload| (Op::Scale { workload, replicas: draw.pick(&[1, 2, 3, 5]) }, None),
    |draw, it| (draw.revise(&it), Some(Op::Scale { workload: it, replicas: draw.pick(&[2, 4]) })),
];

const FOR_HOOKS: &[Kind] = &[
    |_, it| (Op::Unprovision(it.clone()), Some(Op::Provision(it))),
    |draw, it| (draw.pick(&[Op::Provision, Op::Resize])(it), None),
    |draw, it| (draw.switch(&it, true), None),
];

impl Draw {
    pub(super) fn orchestrations(&mut self, workload: &str) {
        let table = self.scenario.workloads[&name(&format!("{workload}1"))].clone();
        let (mix, pace) = (self.mix(&kinds(&table)), self.pick(&[2000, 6000, 15_000]));
        let mut at = self.rng.random_range(500..5000);
        while at < self.length_millis {
            let (request, sequel) = self.pick(&mix)(self, name(workload));
            self.step(Span::millis(at), Action::Operation(request));
            if self.chance(12) {
                at += self.rng.random_range(0..1500);
                self.step(Span::millis(at), Action::Operation(Op::Abort(name(workload))));
            }
            if self.chance(25) {
                at += self.rng.random_range(0..2000);
                self.step(Span::millis(at), Action::Event(Event::CrashInstance(name(workload))));
            }
            if let Some(sequel) = sequel.filter(|_| self.chance(75)) {
                at += self.rng.random_range(0..pace);
                self.step(Span::millis(at), Action::Operation(sequel));
            }
            at += self.rng.random_range(0..pace);
        }
    }

    fn revise(&mut self, workload: &Name) -> Op {
        Op::Apply(vec![self.version_of(workload.as_str())])
    }

    fn switch(&mut self, name: &Name, live: bool) -> Op {
        let to = self.chance(40).then(|| self.node_name());
        Op::Switch { name: name.clone(), slot: Some(0), to, live }
    }
}

fn kinds(table: &Workload) -> Vec<Kind> {
    let migrates = table.resource.values().any(|one| one.hooks.contains(&Command::Migrate));
    let groups = [
        (FOR_ALL, true),
        (FOR_SERVICES, table.runs_for.is_none()),
        (FOR_REPLICAS, table.replicas.is_some()),
        (FOR_HOOKS, migrates),
    ];
    groups.into_iter().filter(|&(_, suits)| suits).flat_map(|(kinds, _)| kinds).copied().collect()
}
