//! A list that is read page by page shows nothing twice, and misses nothing that was there throughout.

use std::collections::BTreeSet;

use berth_core::model::spec::Spec;
use berth_core::state::State;

use super::require;
use crate::rule::Judgement;
use crate::scenario::{List, Listing, table_of};
use crate::world::{Checker, Walk, World};

pub(super) struct Lists;

impl Checker for Lists {
    fn listed(&mut self, _: &World, Walk { text, listing, pages }: &Walk) -> Judgement {
        let (mut shown, mut lasting) = (BTreeSet::new(), items(&pages[0].1, listing));
        for (ids, state) in pages {
            let there = items(state, listing);
            require!(ids.len() <= listing.limit.get(), "`{text}` gets a page of {}", ids.len());
            for id in ids {
                require!(there.contains(id), "`{text}` shows {id}, which it did not ask for");
                require!(shown.insert(*id), "`{text}` shows {id} twice");
            }
            lasting.retain(|id| there.contains(id));
        }
        require!(lasting.is_subset(&shown), "`{text}` shows {shown:?} of {lasting:?}");
        Ok(())
    }
}

fn items(state: &State, listing: &Listing) -> BTreeSet<u64> {
    let passes =
        |spec: &Spec| listing.except.as_ref().is_none_or(|it| it.as_str() != table_of(spec));
    match listing.of {
        List::Workloads => {
            state.workloads.iter().filter(|it| passes(it.spec())).map(|it| it.id.0).collect()
        }
        List::Reservations => {
            let all = state.reservations.iter();
            all.filter(|it| it.group.specs.iter().any(passes)).map(|it| it.id.0).collect()
        }
        List::Nodes => state.members.remaining().map(|it| it.id.0).collect(),
        List::Volumes => state.volumes.iter().map(|it| it.id.0).collect(),
        List::Hostnames => state.routing.hostnames().map(|it| it.id).collect(),
        List::IpLeases => state.routing.ip_leases().map(|it| it.id).collect(),
    }
}
