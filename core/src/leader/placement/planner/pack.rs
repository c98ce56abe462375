//! The `pack` policy: the place that leaves the least capacity unusable. Nodes are grouped by
//! state, and a state is scored once for each shape, for as long as the typical mix stands.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ByNode;
use super::stranding::{Ask, Device, NodeState, Stranding};
use crate::model::{Amounts, Gpu, NodeId, Seat};
use crate::rules::placement::{Fit, Want};
use crate::state::{Account, DemandShape, Member, Room, State};

/// Of the states with no idle GPU, how many of the tightest in CPU are compared.
const TIGHTEST_COMPARED: usize = 32;
/// Scores are kept for this many shapes.
const MAX_SCORED_SHAPES: usize = 1024;

#[derive(Default)]
pub(super) struct Pack {
    states: ByNode<NodeState>,
    /// The nodes with no idle GPU, by free CPU.
    plain: BTreeSet<(Amounts, NodeId)>,
    with_idle_gpu: BTreeMap<NodeState, Class>,
    kinds: Vec<Gpu>,
    /// The mix and the number of kinds that the scores were made for.
    basis: (Arc<Vec<(DemandShape, u64)>>, usize),
    stranding: Stranding,
    /// Each shape's place in `Class::scores`.
    shapes: BTreeMap<DemandShape, usize>,
}

#[derive(Default)]
struct Class {
    nodes: BTreeSet<NodeId>,
    /// For each shape, the rise in stranded GPU once that is known. `Some(None)` means that the
    /// shape does not fit.
    scores: Vec<Option<Option<i64>>>,
    stranded: Option<i64>,
}

impl Pack {
    pub fn refresh(&mut self, node: NodeId, state: &State) {
        self.forget(node);
        let Some(member) = state.members.get(node).filter(|member| member.takes_instances()) else {
            return;
        };
        let new = self.state_of(
            member,
            state.ledger.account(node).room(&member.profile, &Account::default()),
        );
        match new.devices.is_empty() {
            true => self.plain.insert((new.free, node)),
            false => self.with_idle_gpu.entry(new.clone()).or_default().nodes.insert(node),
        };
        self.states.insert(node, new);
    }

    pub fn choose(
        &mut self,
        state: &State,
        want: Want,
        mut takes: impl FnMut(NodeId) -> bool,
    ) -> Option<Seat> {
        let template = &want.spec.template;
        // An instance with no GPU strands none on a node that has none idle.
        if template.gpu.is_none()
            && let Some(node) = self.tightest(template.demand, &mut takes)
        {
            return Some(Seat::on(node));
        }
        let shape = DemandShape::of(template);
        let (column, ask) = (self.column(&shape, state), Ask::new(&shape, &self.kinds));
        let mut best = None;
        for (before, class) in
            self.with_idle_gpu.iter_mut().filter(|(before, _)| ask.amounts.fits_in(before.free))
        {
            let Some(score) = class.score(column, before, &ask, &self.stranding) else {
                continue;
            };
            if best.is_some_and(|((least, _, _), _)| score > least) {
                continue;
            }
            let rank = (score, before.idle(), before.free);
            if best.is_none_or(|(best, _)| rank <= best) {
                let candidate =
                    class.nodes.iter().copied().find(|&node| takes(node)).map(|node| (rank, node));
                best = [best, candidate].into_iter().flatten().min();
            }
        }
        let (_, node) = best?;
        self.best_devices(state.members.get(node)?, state, want)
    }

    fn forget(&mut self, node: NodeId) {
        let Some(old) = self.states.remove(&node) else {
            return;
        };
        let was_last = |class: &mut Class| class.nodes.remove(&node) && class.nodes.is_empty();
        if old.devices.is_empty() {
            self.plain.remove(&(old.free, node));
        } else if self.with_idle_gpu.get_mut(&old).is_some_and(was_last) {
            self.with_idle_gpu.remove(&old);
        }
    }

    /// The node with no idle GPU that `demand` fits most tightly. A node is measured by what it has
    /// most of, counted in copies of `demand`.
    fn tightest(&self, demand: Amounts, mut takes: impl FnMut(NodeId) -> bool) -> Option<NodeId> {
        let mut rest = self.plain.range((demand, NodeId(0))..);
        let taking = std::iter::from_fn(|| {
            let &(free, node) = rest.find(|&&(free, node)| demand.fits_in(free) && takes(node))?;
            // One node stands for all that are in its state.
            if rest.clone().next().is_some_and(|&(next, _)| next == free) {
                rest = self.plain.range((free, NodeId(u64::MAX))..);
            }
            Some((free, node))
        });
        taking
            .take(TIGHTEST_COMPARED)
            .min_by_key(|(free, _)| free.share_of(demand))
            .map(|(_, node)| node)
    }

    fn best_devices(&mut self, member: &Member, state: &State, want: Want) -> Option<Seat> {
        let fit = Fit::new(state, member, want);
        let share = want.spec.template.gpu.as_ref().map_or(0, |gpu| gpu.share());
        let gpus = fit.gpu_choices().into_iter().min_by_key(|gpus| {
            let mut room = fit.room();
            room.amounts = room.amounts.beyond(want.spec.template.demand);
            gpus.iter().for_each(|device| room.gpus.0[device] -= share);
            let after = self.state_of(member, room);
            self.stranding.of(&after)
        })?;
        Some(Seat { node: member.id, gpus })
    }

    /// Where the shape's scores are kept. All scores are dropped if their basis has changed.
    fn column(&mut self, shape: &DemandShape, state: &State) -> usize {
        let (typical, kinds) = (state.mix.typical(), self.kinds.len());
        let same_mix = Arc::ptr_eq(&self.basis.0, typical) || self.basis.0 == *typical;
        if !same_mix || self.basis.1 != kinds || self.shapes.len() >= MAX_SCORED_SHAPES {
            self.stranding = Stranding::new(typical, &self.kinds);
            self.shapes.clear();
            self.with_idle_gpu
                .values_mut()
                .for_each(|class| (class.scores, class.stranded) = (Vec::new(), None));
        }
        self.basis = (typical.clone(), kinds);
        let next = self.shapes.len();
        *self.shapes.entry(shape.clone()).or_insert(next)
    }

    fn state_of(&mut self, member: &Member, room: Room) -> NodeState {
        // Busy devices have their kinds registered too, since a slot may take over its own.
        let devices = member.profile.gpus.iter().zip(room.gpus.0);
        let mut devices: Vec<_> =
            devices.map(|(gpu, free)| Device { kind: self.kind(gpu), free }).collect();
        devices.retain(|device| device.free > 0);
        devices.sort_unstable();
        NodeState { free: room.amounts, devices }
    }

    fn kind(&mut self, gpu: &Gpu) -> usize {
        self.kinds.iter().position(|kind| kind == gpu).unwrap_or_else(|| {
            self.kinds.push(gpu.clone());
            self.kinds.len() - 1
        })
    }
}

impl Class {
    fn score(
        &mut self,
        column: usize,
        before: &NodeState,
        ask: &Ask,
        stranding: &Stranding,
    ) -> Option<i64> {
        if self.scores.len() <= column {
            self.scores.resize(column + 1, None);
        }
        *self.scores[column].get_or_insert_with(|| {
            let least = before.after(ask).iter().map(|after| stranding.of(after)).min()?;
            Some(least - *self.stranded.get_or_insert_with(|| stranding.of(before)))
        })
    }
}
