//! The planner: a pure choice of node for each instance that needs one. The state machine checks
//! every choice again, by the same rules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Account, Ledger, PlacementRefusal};
use crate::membership::{Member, NodeId};
use crate::monitor::{Hint, Instance};
use crate::name::{FullName, Name};
use crate::state::{Refusal, State};
use crate::workload::Spec;

/// The node for one slot of one of a group's workloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// An index into the group's specs.
    pub spec: u32,
    pub slot: u32,
    pub node: NodeId,
}

/// Plans the instances of one workload after another, counting those already planned.
pub(crate) struct Planner<'a> {
    state: &'a State,
    ledger: Ledger,
    /// The workload being planned, and how many of its instances each node has.
    siblings: Option<(FullName, BTreeMap<NodeId, u32>)>,
}

impl<'a> Planner<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, ledger: state.ledger.clone(), siblings: None }
    }

    pub fn place(
        &mut self,
        namespace: &Name,
        spec: &Spec,
        slot: u32,
        instance: &Instance,
    ) -> Result<NodeId, PlacementRefusal> {
        let workload = spec.full_name(namespace);
        let mut siblings = match self.siblings.take() {
            Some((name, siblings)) if name == workload => siblings,
            _ => self.count_siblings(&workload),
        };
        let charge = |node| instance.charge_to_reserve(node, spec.template.demand);
        let fits = |member: &&Member| {
            let account = self.ledger.account(member.id);
            account.shortage(&charge(member.id), member.profile.capacity).is_none()
        };
        let rank = |member: &&Member| {
            let stays = instance.current().is_some_and(|grant| grant.node == member.id)
                || instance.hint == Some(Hint::Return(member.id));
            let failed = matches!(instance.hint, Some(Hint::Avoid(node, _)) if node == member.id);
            let preference = spec.nodes.iter().position(|name| *name == member.name);
            let load = self.ledger.account(member.id).used().share_of(member.profile.capacity);
            (failed, !stays, preference, siblings.get(&member.id).copied(), load)
        };
        let Some(best) = self.candidates(spec).filter(fits).min_by_key(rank) else {
            return Err(self.explain(workload, spec, slot, instance));
        };
        self.ledger.charge(best.id, &charge(best.id));
        *siblings.entry(best.id).or_default() += 1;
        self.siblings = Some((workload, siblings));
        Ok(best.id)
    }

    fn candidates(&self, spec: &Spec) -> impl Iterator<Item = &'a Member> {
        self.state.members().filter(|member| is_candidate(member, spec))
    }

    fn count_siblings(&self, name: &FullName) -> BTreeMap<NodeId, u32> {
        let mut counts = BTreeMap::new();
        let workload = self.state.workload(name).into_iter();
        for (_, instance) in workload.flat_map(|workload| self.state.instances_of(workload.id)) {
            if let Some(placement) = instance.hold().or(instance.current()) {
                *counts.entry(placement.node).or_default() += 1;
            }
        }
        counts
    }

    fn explain(
        &self,
        workload: FullName,
        spec: &Spec,
        slot: u32,
        instance: &Instance,
    ) -> PlacementRefusal {
        let demand = spec.template.demand;
        let when_empty =
            self.state.members().filter(|m| m.roles.worker && spec.allows(m)).map(|member| {
                let shortage = Account::default()
                    .shortage(&Account::reserving(demand), member.profile.capacity);
                (member.name.clone(), shortage)
            });
        let now = self.candidates(spec).map(|member| {
            let charge = instance.charge_to_reserve(member.id, demand);
            (
                member.name.clone(),
                self.ledger.account(member.id).shortage(&charge, member.profile.capacity),
            )
        });
        let gap = |(_, shortage): &(_, super::Shortage)| {
            (!shortage.is_none(), shortage.amounts.share_of(demand))
        };
        match (when_empty.min_by_key(gap), now.min_by_key(gap)) {
            (Some((node, shortage)), _) if !shortage.is_none() => {
                PlacementRefusal::NeverFits { workload, node, shortage }
            }
            (_, Some((node, shortage))) => {
                PlacementRefusal::Full { workload, slot, node, shortage }
            }
            (_, None) => PlacementRefusal::NoWorker { workload },
        }
    }
}

fn is_candidate(member: &Member, spec: &Spec) -> bool {
    member.roles.worker && member.live_lease().is_some() && spec.allows(member)
}

impl State {
    /// Whether `node` may still take `charge` for an instance of `spec`.
    pub(crate) fn check_place(
        &self,
        node: NodeId,
        spec: &Spec,
        charge: &Account,
    ) -> Result<(), Refusal> {
        let member = self.member(node).ok_or(Refusal::Overtaken)?;
        Refusal::unless(is_candidate(member, spec))?;
        Refusal::unless(self.account(node).shortage(charge, member.profile.capacity).is_none())
    }
}
